"""Finds the query clause that excludes a document which the user may read."""

from collections.abc import Iterator
from dataclasses import replace

from sightline.admin.explain.explanation import Reason
from sightline.analysis.query import BooleanQuery, Clause, ClauseRole, Term
from sightline.deadline import Deadline
from sightline.engines.protocols import FilterCondition, Filters, KeyCondition, Scope, list_values
from sightline.errors import quote_value
from sightline.indexing.source_reader import SourceRow
from sightline.search.surface_search import SurfaceSearch

_BATCH_SIZE = 1000


class DocumentMatcher:
    """Tests query clauses against one indexed document, for at most `timeout` seconds in total.

    Each query is restricted to the document's key. An engine ignores that if equal keys can differ
    in text, so it is also restricted to the document's scopes, filter values and timestamp, and its
    hits are paged through until the document appears.
    """

    def __init__(self, surface_search: SurfaceSearch, row: SourceRow, timeout: float) -> None:
        surface, query = surface_search.surface, surface_search.query
        self._reader = surface.text_reader
        self._key = row.key
        self._deadline = Deadline(timeout)
        first_values = [list_values(filter_value)[:1] for filter_value in row.filter_values]
        scope_count = len(query.scope.access_paths)
        filter_names = [name for name, _ in surface.index.definition.filters]
        conditions = [
            FilterCondition(name, values)
            for name, values in zip(filter_names, first_values[scope_count:], strict=True)
            if values
        ]
        timestamp = row.timestamp
        before, after = (None, None) if timestamp is None else (timestamp + 1, timestamp - 1)
        self._query = replace(
            query,
            scope=Scope(tuple(first_values[:scope_count])),
            filters=Filters(conditions, before, after, key_conditions=[KeyCondition([row.key])]),
        )

    def find_reasons(self) -> Iterator[Reason]:
        """Yield a reason for each excluded term that the document has, and for missed clauses."""
        boolean_query = self._query.boolean_query
        for term in boolean_query.excluded:
            if self._is_missed_by(BooleanQuery(excluded=[term])):
                yield Reason("no_match", f"It has {_format_term(term)}, which the query excludes.")
        if boolean_query.clauses and self._is_missed_by(boolean_query._replace(excluded=())):
            missed_clauses = ", ".join(
                " or ".join(_format_term(term) for term in clause.terms if not term.is_synonym)
                for clause in boolean_query.clauses
                if clause.role is not ClauseRole.STOP_WORD
                and self._is_missed_by(BooleanQuery([Clause(clause.terms)]))
            )
            yield Reason("no_match", f"It does not match {missed_clauses or 'the query'}.")

    def is_missed(self, is_title_only: bool = False) -> bool:
        """Return whether the whole query misses the document or, if `is_title_only`, its title."""
        return self._is_missed_by(self._query.boolean_query, is_title_only)

    def _is_missed_by(self, boolean_query: BooleanQuery, is_title_only: bool = False) -> bool:
        """Return whether `boolean_query` misses the document. False if the deadline expires."""
        filters = self._query.filters._replace(is_title_only=is_title_only)
        query = replace(self._query, boolean_query=boolean_query, filters=filters)
        after = None
        while not self._deadline.is_expired:
            candidates = self._reader.search(query, after, _BATCH_SIZE)
            if any(candidate.key == self._key for candidate in candidates):
                return False
            if len(candidates) < _BATCH_SIZE:
                return True
            after = candidates[-1].sort_key
        return False


def _format_term(term: Term) -> str:
    return quote_value(" ".join(term.tokens))
