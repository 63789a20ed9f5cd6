"""Searches one index's table, together with any newer entries that a trigger has written."""

from collections.abc import Collection, Iterator, Mapping
from functools import partial
from math import exp, log
from typing import NamedTuple, assert_never

from sightline.engines.boosted_tiers import join_tier, split_tier
from sightline.engines.plan import Lookup, QueryPlan, Sort, build_query_plan
from sightline.engines.postgres_fts.query_builder import QueryBuilder
from sightline.engines.postgres_fts.stems import StemCache
from sightline.engines.postgres_fts.table import (
    SQL,
    FtsTable,
    begin_transaction,
    parse_statement,
    to_signed,
    to_unsigned,
)
from sightline.engines.postgres_fts.term_queries import BoundParameters
from sightline.engines.protocols import (
    INCONSISTENT_HASH,
    IndexSchema,
    SortKey,
    TextCandidate,
    TextQuery,
)
from sightline.engines.query_weights import ClauseFrequencies, QueryWeights
from sightline.engines.statistics_cache import CommitSequenceCache, FrequencyCache
from sightline.postgres.statement import Statement, format_array
from sightline.postgres.transaction import Row, Transaction

_SCORE_SCALE, _LOGARITHM_SCALE = 1_000_000, 1_000_000_000


class _ScoreScale(NamedTuple):
    """Converts scores to integers in SQL, so that a cursor stores them exactly."""

    is_logarithmic: bool  # for boosted scores, which span many orders of magnitude

    def build_sql(self, score_sql: str) -> str:
        if self.is_logarithmic:
            return f"({_LOGARITHM_SCALE}::float8 * ln({score_sql}))::int8"
        return f"(1 + {_SCORE_SCALE}::float8 * ({score_sql}))::int8"

    def encode_score(self, score: float) -> int:
        return round(log(score) * _LOGARITHM_SCALE if self.is_logarithmic else score * _SCORE_SCALE)

    def decode_score(self, scaled_score: int) -> float:
        if self.is_logarithmic:
            return exp(scaled_score / _LOGARITHM_SCALE)
        return scaled_score / _SCORE_SCALE


class _HitRow(NamedTuple):
    key: str
    scaled_score: int
    time: int
    tiebreak: int
    signed_text_hash: int
    position: str
    boost: float

    def to_candidate(self, scale: _ScoreScale, rank: int) -> TextCandidate:
        key, scaled_score, time, tiebreak, signed_text_hash, position, boost = self
        score, text_hash = scale.decode_score(scaled_score), to_unsigned(signed_text_hash)
        sort_key = SortKey(0, score, time, tiebreak, text_hash, rank, position, boost)
        return TextCandidate(key, split_tier(sort_key))


class PostgresFtsReader:
    def __init__(self, table: FtsTable, index_schema: IndexSchema, stems: StemCache) -> None:
        self._table = table
        self._stems = stems
        self._index_schema = index_schema
        self._commit_sequence = CommitSequenceCache(self._fetch_commit_sequence)
        self._frequencies = FrequencyCache[str]()
        self._scale = _ScoreScale(index_schema.has_boost)
        self._boost_sql = "e.boost::float8" if index_schema.has_boost else "1::float8"
        self._average_length: float | None = None  # as of the last refresh

    def refresh(self, min_commit_sequence: int) -> None:
        if not self._commit_sequence.has_commit(min_commit_sequence):
            raise self._table.build_missing_error()

    def search(self, query: TextQuery, after: SortKey | None, limit: int) -> list[TextCandidate]:
        plan = build_query_plan(self._index_schema, query)
        builder = QueryBuilder(self._index_schema, plan, self._fetch_stems(plan))
        with begin_transaction(self._table.context, is_search=True) as tx:
            parameters = builder.parameters
            if self._index_schema.uses_trigger_indexing:
                parameters.update(self._table.get_version_parameters(tx))
            match plan.sort:
                case Sort.NEWEST | Sort.OLDEST | Sort.DECLARED:
                    score_sql = None
                case Sort.MATCH_WEIGHT | Sort.BM25:
                    score_sql = self._scale.build_sql(self._build_score(tx, plan, builder))
                    after = after and self._rescore_anchor(
                        tx, parameters, score_sql, join_tier(after)
                    )
                case _:
                    assert_never(plan.sort)
            sql = self._build_page_sql(plan, builder, score_sql, after, limit)
            if parameters.may_use_generic_plan:
                rows = tx.fetch_rows(parse_statement(sql), **parameters)
            else:
                rows = _fetch_unprepared(tx, Statement(sql), parameters)
        hits = enumerate(map(_HitRow._make, rows), after.rank + 1 if after else 1)
        return [hit.to_candidate(self._scale, rank) for rank, hit in hits]

    def get_content_hashes(self, keys: Collection[str]) -> dict[str, int]:
        """Report a key as inconsistent while it has a trigger entry, so the worker writes it."""
        parameters = {"keys": format_array(keys), "limit": len(keys)}
        statement = self._table.build_statement("get_content_hashes")
        with begin_transaction(self._table.context) as tx:
            trigger_keys = self._list_trigger_keys(tx, "key = ANY(:keys::text[])", parameters)
            hashes: dict[str, int] = dict(_fetch_unprepared(tx, statement, parameters))
        return hashes | dict.fromkeys(trigger_keys, INCONSISTENT_HASH)

    def list_keys(self, after: str | None, limit: int) -> list[str]:
        parameters = {"after": after or "", "is_first_page": after is None, "limit": limit}
        condition = "key >= :after AND (key > :after OR :is_first_page)"
        statement = self._table.build_statement("list_keys", condition=condition)
        with begin_transaction(self._table.context) as tx:
            trigger_keys = self._list_trigger_keys(tx, condition, parameters)
            keys = [key for (key,) in _fetch_unprepared(tx, statement, parameters)]
        return sorted({*trigger_keys, *keys})[:limit]

    def _list_trigger_keys(
        self, tx: Transaction, condition: str, parameters: dict[str, object]
    ) -> list[str]:
        """Return the keys that satisfy the SQL `condition` and have a trigger entry."""
        if not self._index_schema.uses_trigger_indexing:
            return []
        statement = self._table.build_statement("list_trigger_keys", condition=condition)
        parameters = parameters | self._table.get_version_parameters(tx)
        return [key for (key,) in _fetch_unprepared(tx, statement, parameters)]

    def _fetch_stems(self, plan: QueryPlan) -> dict[str, list[str]]:
        """Return Postgres's stems, in each of the index's languages, for the words of `plan`."""
        terms = [*plan.excluded_terms, *plan.iter_terms()]
        words = {word for term in terms for word in term.get_words(Lookup.STEM)}
        stems = self._stems.fetch_stems(words, self._index_schema.stem_languages, is_search=True)
        return {word: [by_word[word] for by_word in stems] for word in words}

    def _fetch_commit_sequence(self) -> int:
        """Return the commit sequence, or -1 if the index is missing."""
        with begin_transaction(self._table.context, is_search=True) as tx:
            state = self._table.fetch_state(tx)
        self._average_length = state.average_length if state else None
        return state.commit_sequence if state else -1

    def _build_score(self, tx: Transaction, plan: QueryPlan, builder: QueryBuilder) -> str:
        """Return the SQL of the score.

        Counting a word reads all its entries, so it is done only if IDF decides between documents
        that have different words.
        """
        frequencies = None
        if plan.has_optional_clause:
            frequencies = self._frequencies.get_frequencies(
                builder.build_frequency_tsqueries(), partial(self._count_matches, tx)
            )
        average_length = self._average_length
        if average_length is None:
            if (state := self._table.fetch_state(tx)) is None:
                raise self._table.build_missing_error()
            average_length = state.average_length
        return builder.build_score(QueryWeights(plan, frequencies), average_length)

    def _count_matches(self, tx: Transaction, tsqueries: list[str]) -> ClauseFrequencies:
        statement = self._table.build_statement("count_matches")
        rows = tx.fetch_rows(statement, name=self._table.name, tsqueries=format_array(tsqueries))
        if not rows:
            raise self._table.build_missing_error()
        return ClauseFrequencies(*rows[0])

    def _rescore_anchor(
        self, tx: Transaction, parameters: BoundParameters, score_sql: str, anchor: SortKey
    ) -> SortKey:
        """Return `anchor` with its document's current score, unless that was edited or deleted.

        This is the rule of `pagination.find_resume_index`, applied to keyset pagination.
        """
        is_anchor = " AND ".join(
            f"e.{column} = {parameters.bind(value, 'int8')}"
            for column, value in (
                ("time", anchor.time),
                ("tiebreak", anchor.tiebreak),
                ("text_hash", to_signed(anchor.text_hash)),
            )
        )
        columns = f"{score_sql}, {self._boost_sql}"
        selects = [f"SELECT {columns} FROM {s} AND {is_anchor}" for s in self._iter_sources()]
        rows = _fetch_unprepared(tx, Statement(" UNION ALL ".join(selects)), parameters)
        scores = [self._scale.decode_score(score) for score, boost in rows if boost == anchor.boost]
        return anchor._replace(score=scores[0]) if scores else anchor

    def _build_page_sql(
        self,
        plan: QueryPlan,
        builder: QueryBuilder,
        score_sql: str | None,
        after: SortKey | None,
        limit: int,
    ) -> str:
        """Return the SQL for a page of `_HitRow`. `score_sql` is None unless the sort is scored."""
        condition, bind = builder.build_condition(), builder.parameters.bind
        sort_columns, position_sql = ["time", "tiebreak"], "''"
        values = [bind(after.time, "int8"), bind(after.tiebreak, "int8")] if after else []
        if score_sql:
            sort_columns.insert(0, "score")
            values[:0] = [bind(self._scale.encode_score(after.score), "int8")] if after else []
        elif plan.sort is Sort.DECLARED:
            position_sql = f"split_part(e.positions, ' ', {plan.sort_index + 1})"
            sort_columns.insert(0, "sort_position")
            values[:0] = [bind(after.position, "text")] if after else []
        operator, direction = (">", "ASC") if plan.sort is Sort.OLDEST else ("<", "DESC")
        keyset = (
            f"({', '.join(sort_columns)}) {operator} ({', '.join(values)})" if after else "true"
        )
        order_by = ", ".join(f"{column} {direction}" for column in sort_columns)
        columns = (
            f"key, {score_sql or 0} AS score, time, tiebreak, text_hash, "
            f"{position_sql}::text AS sort_position, {self._boost_sql} AS boost"
        )
        # OFFSET 0 stops the planner from inlining the score, which would compute it twice.
        fence = "OFFSET 0" if score_sql else ""
        union = " UNION ALL ".join(
            f"(SELECT * FROM (SELECT {columns} FROM {source} AND {condition} {fence}) scored "
            f"WHERE {keyset} ORDER BY {order_by} LIMIT {limit})"
            for source in self._iter_sources()
        )
        return f"SELECT * FROM ({union}) hits ORDER BY {order_by} LIMIT {limit}"

    def _iter_sources(self) -> Iterator[str]:
        """Yield `table e WHERE ...` for each table with current entries. No key is in both."""
        if not self._index_schema.uses_trigger_indexing:
            yield f"{self._table.qualified_name} e WHERE true"
            return
        latest = f"({SQL['get_latest_trigger_entry'].template})"
        yield f"{self._table.qualified_name} e WHERE {latest} IS NULL"
        yield (
            f"sightline.fts_fresh e WHERE e.surface = :surface AND e.id = {latest} AND NOT EXISTS ("
            "SELECT FROM sightline.tombstone t WHERE t.surface = e.surface AND t.key = e.erased_as)"
        )


def _fetch_unprepared(
    tx: Transaction, statement: Statement, parameters: Mapping[str, object]
) -> list[Row]:
    """Run `statement` as a stream, which is never prepared: no plan suits every word frequency."""
    return list(tx.stream_rows(statement, **parameters))
