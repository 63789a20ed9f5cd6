"""ParadeDB's pg_search, as one Top N scan with the user's channels pushed into the index.

As with the search servers, the rest of the access rule rechecks 22 results, here in the same
statement. A prefix or typo match has a constant score, and is not highlighted.
"""

from bench.queries import restrict_to_whole_words

ENGLISH_TOKENIZER = "pdb.unicode_words('stemmer=english', 'stopwords_language=english')"

_SEARCH = """
SELECT m.id, snippet, channel_id, created_at, (SELECT name FROM users WHERE id = author_id)
FROM (
    SELECT id, channel_id, author_id, created_at, deleted_at, pdb.score(id) AS score,
           pdb.snippet(body, start_tag => '<mark>', end_tag => '</mark>') AS snippet
    FROM messages
    WHERE {conditions} AND channel_id @@@ pdb.term_set(
        ARRAY(SELECT channel_id FROM members WHERE user_id = %(actor)s)
    )
    ORDER BY pdb.score(id) DESC
    LIMIT 22
) m
WHERE deleted_at IS NULL
  AND (SELECT deleted_at IS NULL FROM channels WHERE id = channel_id)
  AND author_id NOT IN (SELECT blocked_id FROM blocks WHERE user_id = %(actor)s)
ORDER BY score DESC
LIMIT 20
"""
# The word lengths that allow one typo and two, as in the other systems.
_TYPO_LENGTHS = (5, 9)


class PgSearch:
    NAME = "pg_search"

    def __init__(self, connection):
        self._connection = connection

    def backfill(self):
        self._connection.execute(
            "CREATE INDEX ON messages USING bm25 "
            f"(id, (body::{ENGLISH_TOKENIZER}), channel_id, author_id) WITH (key_field = 'id')"
        )

    def prepare_searches(self):
        """Return the search functions by name."""
        # Starting a parallel worker takes longer than most of these searches.
        self._connection.execute(
            "SET max_parallel_workers_per_gather = 0; SET plan_cache_mode = force_generic_plan"
        )
        return {
            self.NAME: self.count_hits,
            f"{self.NAME}, whole words only": restrict_to_whole_words(self.count_hits),
        }

    def count_hits(self, query, actor):
        words = query.text.strip('"').split()
        conditions = _build_match_condition(query, words)
        if query.author is not None:
            conditions += " AND author_id @@@ pdb.term(%(author)s::int)"
        parameters = {"text": " ".join(words), "actor": actor, "author": query.author}
        parameters |= {f"word{index}": word for index, word in enumerate(words)}
        statement = _SEARCH.format(conditions=conditions)
        return len(self._connection.execute(statement, parameters, prepare=True).fetchall())


def _build_match_condition(query, words):
    if query.is_phrase:
        return "body ### %(text)s::text"
    if query.whole_words:
        return f"body {'&&&' if query.requires_all_words else '|||'} %(text)s::text"
    conditions = []
    for index, word in enumerate(words):
        parameter = f"%(word{index})s::text"
        alternatives = [f"pdb.match({parameter})"]
        if distance := sum(len(word) >= length for length in _TYPO_LENGTHS):
            alternatives.append(f"pdb.match({parameter}, distance => {distance})")
        if index == len(words) - 1:
            alternatives.append(f"pdb.fuzzy_term({parameter}, distance => 0, prefix => true)")
        conditions.append(f"({' OR '.join(f'body @@@ {q}' for q in alternatives)})")
    return f"({(' AND ' if query.requires_all_words else ' OR ').join(conditions)})"
