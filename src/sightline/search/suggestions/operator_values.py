"""Suggests values for the operator with which a query ends."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from sightline.config.surface import IndexDeclaration, Operator
from sightline.deadline import Deadline
from sightline.search.operators import FIELD_OPERATOR, PREDICATE_OPERATOR, find_name, find_target
from sightline.search.request import Request
from sightline.search.searcher import Searcher
from sightline.search.suggestions.fragments import ValueFragment
from sightline.search.surface_search import SurfaceSearch

# Each value that is tested costs a search.
MAX_TESTED_VALUES = 100


class ValueSuggester:
    """Completes `fragment`. `build_request` returns the request for a query text."""

    def __init__(
        self, searcher: Searcher, build_request: Callable[[str], Request], fragment: ValueFragment
    ) -> None:
        self.degraded: list[str] = []
        self._searcher = searcher
        self._build_request = build_request
        self._fragment = fragment
        self._name = fragment.name.lower()

    def iter_queries(self) -> Iterator[str]:
        """Yield the query for each value that a document has among the user's results.

        A declared query may return values that only hidden documents have. So a value is suggested
        only after a search has found it, even if the operator is negated.
        """
        fragment, limits = self._fragment, self._searcher.limits
        deadline = Deadline(limits.search_seconds)
        for leading, value in self._list_values()[:MAX_TESTED_VALUES]:
            if deadline.is_expired:
                self.degraded.append("incomplete")
                return
            query = fragment.replace_value(leading, value, fragment.negated)
            if len(query) > limits.query_characters or leading + value == fragment.value:
                continue
            request = self._build_request(query)
            # The syntax cannot express every value, such as one that has a quote and a space.
            is_parsed = [item.value for item in request.operations[-1:]] == [leading + value]
            if is_parsed and self._is_useful(request):
                yield query

    def _list_values(self) -> list[tuple[str, str]]:
        """Return the distinct values of every surface, each with the typed text that it follows."""
        request = self._build_request("")
        names, surfaces = [], []
        for surface in request.surfaces:
            if operator := self._find_operator(surface):
                names += [*operator.predicates, *operator.sorts]
                if operator.suggest:
                    surfaces.append(surface)
            if self._name == PREDICATE_OPERATOR:
                names += surface.predicates
            elif self._name == FIELD_OPERATOR and surface.title:
                names.append("title")
        typed = self._fragment.value.lower()
        values = [("", name) for name in names if name.lower().startswith(typed)]
        if surfaces:
            request = replace(request, surfaces=tuple(surfaces))
            value_lists, reasons = self._searcher.map_surfaces(
                request, self._fetch_values, prefetches=False
            )
            self.degraded += reasons
            values += [value for value_list in value_lists for value in value_list]
        return list(dict.fromkeys(values))

    def _find_operator(self, surface: IndexDeclaration) -> Operator | None:
        name = find_name(self._name, surface.operators)
        return surface.operators[name] if name else None

    def _fetch_values(self, search: SurfaceSearch) -> list[tuple[str, str]]:
        operator = self._find_operator(search.declaration)
        assert operator and operator.suggest
        return [
            (leading, value)
            for leading, prefix in self._fragment.iter_prefixes()
            for value in search.fetch_operator_values(operator.suggest, prefix, MAX_TESTED_VALUES)
        ]

    def _is_useful(self, request: Request) -> bool:
        """Return whether the last operation of `request` is new, and both it and `request` match.

        The operation is tested alone among those with its name, which could match in its place.
        """
        *earlier, last = request.operations
        if any((item.name, item.value) == (last.name, last.value) for item in earlier):
            return False
        positive = last._replace(negated=False)
        operations = [*(item for item in earlier if item.name != last.name), positive]
        if operations != request.operations:
            # A negation also searches the surfaces that lack the operator.
            surfaces = tuple(s for s in request.surfaces if find_target(s, positive))
            if not self._has_result(replace(request, operations=operations, surfaces=surfaces)):
                return False
        return self._has_result(request)

    def _has_result(self, request: Request) -> bool:
        page = self._searcher.search(replace(request, limit=1, semantic_ratio=0, typos=False), None)
        self.degraded += page.degraded
        return bool(page.results)
