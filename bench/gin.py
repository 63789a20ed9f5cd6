"""The Postgres full-text search baseline, configured as its manual advises, with the same access
rule.
"""

NAME = "Postgres GIN"
WHOLE_WORDS_NAME = "GIN, whole words only"

_AUTHORIZED_MATCHES = """
    FROM gin_messages m
    JOIN channels c ON c.id = m.channel_id AND c.deleted_at IS NULL
    WHERE m.words @@ to_tsquery('english', %(q)s) AND m.deleted_at IS NULL
      AND m.channel_id IN (SELECT channel_id FROM members WHERE user_id = %(actor)s)
      AND NOT EXISTS (
          SELECT FROM blocks b WHERE b.user_id = %(actor)s AND b.blocked_id = m.author_id
      )
"""
_RANK = "ts_rank(m.words, to_tsquery('english', %(q)s))"
# ts_headline is expensive, so it runs only on the returned rows.
_RESULT_COLUMNS = """
    id, ts_headline('english', body, to_tsquery('english', %(q)s),
                    'StartSel=<mark>, StopSel=</mark>'),
    channel_id, created_at, (SELECT name FROM users WHERE id = author_id)
"""
_SEARCH = f"""
SELECT {_RESULT_COLUMNS}
FROM (
    SELECT m.id, m.body, m.channel_id, m.author_id, m.created_at {_AUTHORIZED_MATCHES}
    ORDER BY {_RANK} DESC, m.id DESC
    LIMIT 20
) page
"""
_COUNTS = """
    (SELECT count(*) FROM counted),
    (SELECT json_agg(facet) FROM (
        SELECT channel_id, count(*) FROM counted GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 20
    ) facet),
    (SELECT json_agg(facet) FROM (
        SELECT author_id, count(*) FROM counted GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 20
    ) facet)
"""
# A page must rank every match, but the counts stop at a limit. One scan that stores narrow rows is
# faster for few matches, and a second scan that stops early can be faster for many.
_COUNTS_IN_ONE_SCAN = f"""
WITH matches AS MATERIALIZED (
    SELECT m.ctid AS row_id, m.id, m.channel_id, m.author_id, {_RANK} AS rank {_AUTHORIZED_MATCHES}
), counted AS NOT MATERIALIZED (SELECT channel_id, author_id FROM matches LIMIT %(row_limit)s)
SELECT {_COUNTS}, (SELECT json_agg(result) FROM (
    SELECT {_RESULT_COLUMNS}
    FROM (SELECT row_id FROM matches ORDER BY rank DESC, id DESC LIMIT 20) page,
    LATERAL (SELECT * FROM gin_messages WHERE ctid = page.row_id OFFSET 0) message
) result)
"""
_COUNTS_IN_TWO_SCANS = f"""
WITH counted AS MATERIALIZED (
    SELECT m.channel_id, m.author_id {_AUTHORIZED_MATCHES} LIMIT %(row_limit)s
)
SELECT {_COUNTS}, (SELECT json_agg(result) FROM ({_SEARCH}) result)
"""
_SEARCH_BY_AUTHOR = _SEARCH.replace("ORDER BY", "AND m.author_id = %(author)s ORDER BY")


class Gin:
    def __init__(self, connection):
        self._connection = connection
        # A separate table, so that neither system pays for the other's columns.
        connection.execute("CREATE TABLE gin_messages AS SELECT * FROM messages")

    def backfill(self):
        self._connection.execute(
            "ALTER TABLE gin_messages ADD words tsvector "
            "GENERATED ALWAYS AS (to_tsvector('english', body)) STORED;"
            "CREATE INDEX ON gin_messages USING gin (words)"
        )

    def prepare_searches(self):
        self._connection.execute("CREATE INDEX ON gin_messages (channel_id)")
        self._connection.execute("VACUUM ANALYZE")
        self._connection.execute("CHECKPOINT")
        self._connection.execute("SET jit = off; SET plan_cache_mode = force_custom_plan")

    def search(self, q, actor, suffix=""):
        parameters = {"q": " & ".join(q.split()) + suffix, "actor": actor}
        return len(self._connection.execute(_SEARCH, parameters, prepare=True).fetchall())

    def search_as_you_type(self, q, actor):
        """Match the last word as a prefix, as Sightline does. Typos are not matched."""
        return self.search(q, actor, suffix=":*")

    def search_with_counts(self, q, actor, max_count, suffix=":*", shares_scan=True):
        """Fetch a page and two facets in one statement, and return the total, up to `max_count`."""
        statement = _COUNTS_IN_ONE_SCAN if shares_scan else _COUNTS_IN_TWO_SCANS
        # One more row shows whether the total is exact.
        parameters = {
            "q": " & ".join(q.split()) + suffix,
            "actor": actor,
            "row_limit": max_count + 1,
        }
        total, *_ = self._connection.execute(statement, parameters, prepare=True).fetchone()
        return min(total, max_count)

    def search_any_kind(self, query, actor):
        words = query.text.strip('"').split()
        suffix = "" if query.whole_words else ":*"
        q = " <-> ".join(words) if query.is_phrase else " & ".join(words) + suffix
        statement = _SEARCH if query.author is None else _SEARCH_BY_AUTHOR
        parameters = {"q": q, "actor": actor, "author": query.author}
        return len(self._connection.execute(statement, parameters, prepare=True).fetchall())


def is_searchable(connection, word):
    """Return False if `word` is a stop word, which Postgres drops from a query."""
    return connection.execute("SELECT ts_lexize('english_stem', %s) <> '{}'", [word]).fetchone()[0]
