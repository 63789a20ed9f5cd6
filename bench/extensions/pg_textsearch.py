"""Timescale's pg_textsearch, as one ordered index scan with the access rule as its post-filter.

It matches whole words only. It has no typo matching, and with the prefix operator `:*` it
retokenizes every row that the user may see whenever fewer rows match than fill a page.
"""

_SEARCH = """
SELECT id, ts_headline('english', body, to_tsquery('english', %(q)s),
                       'StartSel=<mark>, StopSel=</mark>'),
       channel_id, created_at, (SELECT name FROM users WHERE id = author_id)
FROM (
    SELECT * FROM messages
    WHERE deleted_at IS NULL {conditions}
      -- IS TRUE makes this a hash look-up inside the scan, instead of a join above it.
      AND (channel_id IN (SELECT channel_id FROM members WHERE user_id = %(actor)s)) IS TRUE
      AND channel_id NOT IN (SELECT id FROM channels WHERE deleted_at IS NOT NULL)
      AND author_id NOT IN (SELECT blocked_id FROM blocks WHERE user_id = %(actor)s)
    ORDER BY body <@> to_bm25query(%(text)s, 'messages_bm25')
    LIMIT 20
) page
"""


class PgTextsearch:
    NAME = "pg_textsearch"

    def __init__(self, connection):
        self._connection = connection

    def backfill(self):
        self._connection.execute(
            "CREATE INDEX messages_bm25 ON messages USING bm25 (body) "
            "WITH (text_config = 'english')"
        )

    def prepare_searches(self):
        """Return the search functions by name."""
        self._connection.execute("CREATE INDEX ON channels (id) WHERE deleted_at IS NOT NULL")
        # A scan of the table would tokenize and score each row.
        self._connection.execute(
            "SET enable_seqscan = off; SET plan_cache_mode = force_generic_plan"
        )
        return {f"{self.NAME}, whole words only": self.count_hits}

    def count_hits(self, query, actor):
        words = query.text.strip('"').split()
        operator = " <-> " if query.is_phrase else " & " if query.requires_all_words else " | "
        conditions = ""
        if len(words) > 1 and operator != " | ":  # the ordered scan alone matches any word
            conditions += " AND body @@ to_tsquery('english', %(q)s)"
        if query.author is not None:
            conditions += " AND author_id = %(author)s"
        parameters = {
            "q": operator.join(words),
            "text": " ".join(words),
            "actor": actor,
            "author": query.author,
        }
        statement = _SEARCH.format(conditions=conditions)
        return len(self._connection.execute(statement, parameters, prepare=True).fetchall())
