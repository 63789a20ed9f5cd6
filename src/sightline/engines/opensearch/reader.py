"""Searches one index, through any node and on any copy of its shards."""

from collections.abc import Collection
from functools import partial
from typing import NamedTuple, assert_never

import orjson
from xxhash import xxh3_64_hexdigest

from sightline.config.settings import Limits
from sightline.deadline import Deadline
from sightline.engines.boosted_tiers import join_tier, split_tier
from sightline.engines.opensearch import dsl, fields
from sightline.engines.opensearch.checkpoints import build_outdated_error, fetch_commit_sequence
from sightline.engines.opensearch.client import OpenSearch, encode_ndjson
from sightline.engines.opensearch.query_builder import (
    MAX_CLAUSE_COUNT,
    QueryBuilder,
    build_scope_filter,
)
from sightline.engines.opensearch.responses import Json, OpenSearchError
from sightline.engines.pagination import fetch_page
from sightline.engines.plan import QueryPlan, Sort, TermPlan, build_query_plan
from sightline.engines.protocols import IndexSchema, SortKey, TextCandidate, TextQuery
from sightline.engines.query_weights import ClauseFrequencies, QueryWeights
from sightline.engines.statistics_cache import CommitSequenceCache, FrequencyCache

_MATCH_DOCUMENTS = {"term": {fields.ALL.stems: fields.LENGTH_TOKEN}}  # excludes the checkpoints
_SORT_BY_TIME = [{"time": "desc"}, {"tiebreak": "desc"}]
_SORT_BY_TIME_ASCENDING = [{"time": "asc"}, {"tiebreak": "asc"}]
_SORT_BY_SCORE = [{"_score": "desc"}, *_SORT_BY_TIME]
_KEYS_PER_REQUEST = 10_000


class _Hit(NamedTuple):
    key: str
    score: float
    time: int
    tiebreak: int
    text_hash: int
    position: str
    boost: float

    @classmethod
    def from_json(cls, hit: Json) -> "_Hit":
        *leading, time, tiebreak = hit["sort"]
        first = leading[0] if leading else 0.0
        score, position = (0.0, first) if isinstance(first, str) else (first, "")
        values = hit["fields"]
        text_hash = values["text_hash"][0] + fields.HASH_OFFSET
        [boost] = values.get(fields.BOOST, [1.0])
        return cls(values["key"][0], score, time, tiebreak, text_hash, position, boost)

    def to_candidate(self, rank: int) -> TextCandidate:
        key, score, time, tiebreak, text_hash, position, boost = self
        sort_key = SortKey(0, score, time, tiebreak, text_hash, rank, position, boost)
        return TextCandidate(key, split_tier(sort_key))


class OpenSearchReader:
    def __init__(
        self, client: OpenSearch, name: str, index_schema: IndexSchema, limits: Limits
    ) -> None:
        self._client = client
        self._name = name
        self._alias = fields.get_alias(name)
        self._index_schema = index_schema
        self._search_timeout = limits.search_seconds
        self._audit_timeout = limits.worker_seconds
        self._commit_sequence = CommitSequenceCache(
            partial(fetch_commit_sequence, client, self._alias, limits.search_seconds)
        )
        self._frequencies = FrequencyCache[bytes]()

    def refresh(self, min_commit_sequence: int) -> None:
        if not self._commit_sequence.has_commit(min_commit_sequence):
            raise build_outdated_error(self._name, min_commit_sequence)

    def search(self, query: TextQuery, after: SortKey | None, limit: int) -> list[TextCandidate]:
        deadline = Deadline(self._search_timeout)
        plan = build_query_plan(self._index_schema, query)
        try:
            return self._search_plan(plan, after, limit, deadline, expands_typos=True)
        except OpenSearchError as error:
            if not error.exceeds_clause_limit:
                raise
        return self._search_plan(plan, after, limit, deadline, expands_typos=False)

    def get_content_hashes(self, keys: Collection[str]) -> dict[str, int]:
        ids, hashes = list(map(fields.compute_document_id, keys)), {}
        for start in range(0, len(ids), _KEYS_PER_REQUEST):
            batch = ids[start : start + _KEYS_PER_REQUEST]
            body = {"query": {"ids": {"values": batch}}, "size": len(batch)}
            deadline = Deadline(self._audit_timeout)
            for hit in self._fetch_doc_values(body, ["key", "content_hash"], deadline):
                hashes[hit["fields"]["key"][0]] = hit["fields"]["content_hash"][0]
        return hashes

    def list_keys(self, after: str | None, limit: int) -> list[str]:
        body: Json = {"query": _MATCH_DOCUMENTS, "size": limit, "sort": ["key"]}
        if after is not None:
            body["search_after"] = [after]
        hits = self._fetch_doc_values(body, [], Deadline(self._audit_timeout))
        return [hit["sort"][0] for hit in hits]

    def _search_plan(
        self,
        plan: QueryPlan,
        after: SortKey | None,
        limit: int,
        deadline: Deadline,
        expands_typos: bool,
    ) -> list[TextCandidate]:
        builder = QueryBuilder(self._index_schema, plan, expands_typos)
        if dsl.count_clauses(builder.build_unscored_query()) > MAX_CLAUSE_COUNT:
            tenant_plan = self._drop_other_tenants(plan, deadline)
            builder = QueryBuilder(self._index_schema, tenant_plan, expands_typos)
        match plan.sort:
            case Sort.NEWEST | Sort.OLDEST | Sort.DECLARED:
                body = {"query": builder.build_unscored_query(), "sort": _build_field_sort(plan)}
                return self._search_after(body, after, limit, deadline)
            case Sort.MATCH_WEIGHT | Sort.BM25:
                # Deleted documents count in the statistics until a merge, which each shard copy
                # runs on its own schedule. So one query always goes to the same copies.
                preference = xxh3_64_hexdigest(repr(plan.clauses).encode())
                parameters = {"search_type": "dfs_query_then_fetch", "preference": preference}
                # The IDF of a single clause would scale every score alike.
                frequencies = (
                    self._fetch_frequencies(builder, deadline) if plan.clauses[1:] else None
                )
                scored_query = builder.build_scored_query(QueryWeights(plan, frequencies))
                return self._search_from_top(scored_query, parameters, after, limit, deadline)
            case _:
                assert_never(plan.sort)

    def _search_after(
        self, body: Json, after: SortKey | None, limit: int, deadline: Deadline
    ) -> list[TextCandidate]:
        """Return a page by `search_after`, since no other document affects a hit's sort values."""
        if after:
            values = [after.position, after.time, after.tiebreak]
            body = body | {"search_after": values[-len(body["sort"]) :]}
        hits = self._fetch_hits(body, limit, deadline)
        return [
            hit.to_candidate(rank) for rank, hit in enumerate(hits, after.rank + 1 if after else 1)
        ]

    def _search_from_top(
        self, query: Json, parameters: Json, after: SortKey | None, limit: int, deadline: Deadline
    ) -> list[TextCandidate]:
        """Return a page by fetching from the first hit, since scores depend on the statistics."""

        def fetch_top(count: int) -> tuple[list[_Hit], bool]:
            body = {"query": query, "sort": _SORT_BY_SCORE}
            hits = self._fetch_hits(body, count, deadline, **parameters)
            return hits, len(hits) < count

        hits, offset = fetch_page(fetch_top, after and join_tier(after), limit)
        return [hit.to_candidate(rank) for rank, hit in enumerate(hits, offset + 1)]

    def _fetch_frequencies(self, builder: QueryBuilder, deadline: Deadline) -> ClauseFrequencies:
        queries = list(map(orjson.dumps, builder.build_frequency_queries()))
        return self._frequencies.get_frequencies(queries, partial(self._count_matches, deadline))

    def _count_matches(self, deadline: Deadline, encoded_queries: list[bytes]) -> ClauseFrequencies:
        queries = [_MATCH_DOCUMENTS, *map(orjson.Fragment, encoded_queries)]
        searches = ({"query": query, "size": 0, "track_total_hits": True} for query in queries)
        body = encode_ndjson(line for search in searches for line in ({}, search))
        response = self._client.msearch(index=self._alias, body=body, request_timeout=deadline)
        document_count, *frequencies = (r["hits"]["total"]["value"] for r in response["responses"])
        return ClauseFrequencies(document_count, frequencies)

    def _drop_other_tenants(self, plan: QueryPlan, deadline: Deadline) -> QueryPlan:
        """Return `plan` without the synonyms of tenants that have no document in its scope.

        Otherwise those synonyms could push every user's query over the clause limit.
        """
        filters = [term.tenant_filter for term in plan.iter_terms() if term.tenant_filter]
        if not filters:
            return plan
        tenants = sorted({fields.truncate_term(value) for f in filters for value in f.values})
        field = fields.get_filter_field(filters[0].field_index)
        aggregation = {"terms": {"field": field, "include": tenants, "size": len(tenants)}}
        scope_filter = build_scope_filter(plan.filter.scope)
        body = {"query": scope_filter, "size": 0, "aggs": {"tenants": aggregation}}
        response = self._send_search(body, deadline)
        in_scope = {bucket["key"] for bucket in response["aggregations"]["tenants"]["buckets"]}

        def can_match(term: TermPlan) -> bool:
            return term.tenant_filter is None or not in_scope.isdisjoint(
                map(fields.truncate_term, term.tenant_filter.values)
            )

        clauses = [c._replace(terms=tuple(filter(can_match, c.terms))) for c in plan.clauses]
        return plan._replace(clauses=clauses)

    def _fetch_hits(
        self, body: Json, limit: int, deadline: Deadline, **parameters: str
    ) -> list[_Hit]:
        body = body | {"size": limit}
        field_names = ["key", "text_hash"] + [fields.BOOST] * self._index_schema.has_boost
        hits = self._fetch_doc_values(body, field_names, deadline, **parameters)
        return list(map(_Hit.from_json, hits))

    def _fetch_doc_values(
        self, body: Json, field_names: list[str], deadline: Deadline, **parameters: str
    ) -> list[Json]:
        """Return the hits of the search `body`, with only their sort values and `field_names`."""
        options = {
            "docvalue_fields": field_names,
            "stored_fields": "_none_",
            "track_total_hits": False,
        }
        response = self._send_search(body | options, deadline, **parameters)
        return list(response["hits"]["hits"])

    def _send_search(self, body: Json, deadline: Deadline, **parameters: str) -> Json:
        response: Json = self._client.search(
            index=self._alias,
            body=body,
            params=parameters,
            allow_partial_search_results=False,
            request_timeout=deadline,
        )
        return response


def _build_field_sort(plan: QueryPlan) -> list[dict[str, str]]:
    """Return the `sort` of a request for `plan`, which is not by relevance."""
    if plan.sort is Sort.DECLARED:
        return [{fields.get_position_field(plan.sort_index): "desc"}, *_SORT_BY_TIME]
    return _SORT_BY_TIME_ASCENDING if plan.sort is Sort.OLDEST else _SORT_BY_TIME
