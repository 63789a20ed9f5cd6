"""Run Postgres full-text search with the prefix, rank and spelling options of its manual."""

from functools import cache, partial
from itertools import product

_CONFIGURATIONS = ("english", "simple")
_RANKS = ("ts_rank", "ts_rank_cd")
_NORMALIZATIONS = {0: "", 1: " over log length", 2: " over length"}
_SUGGESTIONS = 3

_SEARCH = """
SELECT id FROM recall_messages
WHERE {configuration} @@ to_tsquery('{configuration}', %(q)s)
ORDER BY {rank}({configuration}, to_tsquery('{configuration}', %(q)s), {normalization}) DESC,
         created_at DESC, id
LIMIT %(limit)s
"""
_SIMILAR = """
SELECT word FROM recall_words WHERE word %% %(word)s AND word <> %(word)s
ORDER BY similarity(word, %(word)s) DESC, ndoc DESC, word
LIMIT %(limit)s
"""


def find_stop_words(connection, vocabulary):
    rows = connection.execute(
        "SELECT word FROM unnest(%s::text[]) word WHERE ts_lexize('english_stem', word) = '{}'",
        [list(vocabulary)],
    )
    return {word for (word,) in rows}


def iter_setups(connection, limit):
    """Yield each configuration as a name and a function from a query to message ids."""
    _create_indexes(connection)

    @cache
    def build_alternatives(word):
        similar = connection.execute(_SIMILAR, {"word": word, "limit": _SUGGESTIONS})
        return "".join(f" | {other}" for (other,) in similar)

    def search(sql, q):
        def run_query(terms):
            rows = connection.execute(sql, {"q": " & ".join(terms), "limit": limit})
            return [id for (id,) in rows]

        terms = f"{q}:*".split()
        ids = run_query(terms)
        if len(ids) < limit:  # alternatives only fill the page, so they displace no hit
            ids += run_query(f"({t}{build_alternatives(t.removesuffix(':*'))})" for t in terms)
        return list(dict.fromkeys(ids))[:limit]

    for configuration, rank, normalization in product(_CONFIGURATIONS, _RANKS, _NORMALIZATIONS):
        sql = _SEARCH.format(configuration=configuration, rank=rank, normalization=normalization)
        yield f"`{configuration}`, `{rank}`{_NORMALIZATIONS[normalization]}", partial(search, sql)


def _create_indexes(connection):
    vectors = ", ".join(f"to_tsvector('{name}', body) AS {name}" for name in _CONFIGURATIONS)
    connection.execute(
        f"CREATE TABLE recall_messages AS SELECT id, created_at, {vectors} FROM messages"
    )
    for name in _CONFIGURATIONS:
        connection.execute(f"CREATE INDEX ON recall_messages USING gin ({name})")
    # As under "Text Search Integration" in pg_trgm's manual.
    connection.execute(
        "CREATE EXTENSION pg_trgm;"
        "CREATE TABLE recall_words AS SELECT word, ndoc "
        "FROM ts_stat('SELECT simple FROM recall_messages') WHERE word ~ '^[a-z]+$';"
        "CREATE INDEX ON recall_words USING gin (word gin_trgm_ops)"
    )
    connection.execute("VACUUM ANALYZE recall_messages, recall_words")
    connection.execute(
        "SET jit = off; SET plan_cache_mode = force_custom_plan; SET enable_seqscan = off;"
        "SET max_parallel_workers_per_gather = 0"
    )
