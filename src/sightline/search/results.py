"""What a search returns. There is no score, which would reveal hidden documents."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from pydantic_core import to_jsonable_python

# JavaScript rounds a larger JSON number, which would then be another filter value.
_MAX_SAFE_INTEGER = 2**53 - 1

JsonScalar = str | int | float | bool


@dataclass(frozen=True, slots=True)
class Citation:
    """The location of a result in long content."""

    heading: str | None = None
    start_seconds: float | None = None
    end_seconds: float | None = None
    page: int | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            "heading": self.heading,
            "startSeconds": self.start_seconds,
            "endSeconds": self.end_seconds,
            "page": self.page,
        }


@dataclass(slots=True)  # A frozen one takes five times as long to construct.
class Result:
    """One document that the user may read, built from its live row.

    Attributes:
        safe_snippet: Escaped HTML whose only tag is `<mark>`.
        fields: The surface's `show` columns.
        full_text: Set only when a result is opened.
        citation: Set only on a surface with `chunks`.
        partial: Whether it lacks a word of the query, other than a stop word.
        safe_title: The title in the form of `safe_snippet`, if it has a match.
    """

    resource_type: str
    id: str
    title: str | None
    safe_snippet: str
    created_at: datetime | None
    url: str | None
    fields: dict[str, Any]
    full_text: str | None = None
    citation: Citation | None = None
    partial: bool = False
    safe_title: str | None = None

    def to_json(self) -> dict[str, Any]:
        body: dict[str, Any] = {
            "resourceType": self.resource_type,
            "id": self.id,
            "title": self.title,
            "safeSnippet": self.safe_snippet,
            "createdAt": self.created_at and to_jsonable_python(self.created_at),
            "url": self.url,
        }
        if self.safe_title is not None:
            body["safeTitle"] = self.safe_title
        if self.partial:
            body["partial"] = True
        body |= self.fields  # A `show` column may be named "partial".
        if self.full_text is not None:
            body["fullText"] = self.full_text
        if self.citation is not None:
            body["citation"] = self.citation.to_json()
        return body


@dataclass(frozen=True, slots=True)
class Total:
    """The number of results. With the relation "gte", there may be more than `value`."""

    value: int
    relation: Literal["eq", "gte"] = "eq"
    by_type: dict[str, int] = field(default_factory=dict)  # if several surfaces were searched

    def to_json(self) -> dict[str, Any]:
        body = {"value": self.value, "relation": self.relation}
        return body | {"byType": self.by_type} if self.by_type else body


@dataclass(frozen=True, slots=True)
class FacetValue:
    """A filter value, and the number of results that have it."""

    value: JsonScalar
    count: int
    label: str | None = None  # from the surface's `facet_labels`

    def to_json(self) -> dict[str, Any]:
        body = {"value": _quote_unsafe_integer(self.value), "count": self.count}
        return body if self.label is None else body | {"label": self.label}


@dataclass(frozen=True, slots=True)
class Facet:
    """A filter's most frequent values among the results, and its bounds if it is ordered.

    Unless it is `exhaustive`, only a part of the results was counted.
    """

    values: list[FacetValue] = field(default_factory=list)
    min: JsonScalar | None = None
    max: JsonScalar | None = None
    exhaustive: bool = True

    def to_json(self) -> dict[str, Any]:
        values = [value.to_json() for value in self.values]
        bounds = {
            name: _quote_unsafe_integer(bound)
            for name, bound in (("min", self.min), ("max", self.max))
            if bound is not None
        }
        return {"values": values, **bounds, "exhaustive": self.exhaustive}


@dataclass(frozen=True, slots=True)
class Page:
    """One page of results.

    Pass `next_cursor` as `cursor` for the next page. `degraded` lists the reasons for which results
    may be missing or outdated. `total` and `facets` are None unless they were requested.
    """

    results: list[Result] = field(default_factory=list)
    next_cursor: str | None = None
    degraded: list[str] = field(default_factory=list)
    total: Total | None = None
    facets: dict[str, Facet] | None = None

    @property
    def has_more(self) -> bool:
        return self.next_cursor is not None

    def to_json(self) -> dict[str, Any]:
        body: dict[str, Any] = {
            "results": [result.to_json() for result in self.results],
            "nextCursor": self.next_cursor,
            "hasMore": self.has_more,
            "degraded": self.degraded,
        }
        if self.total is not None:
            body["total"] = self.total.to_json()
        if self.facets is not None:
            body["facets"] = {name: facet.to_json() for name, facet in self.facets.items()}
        return body


def _quote_unsafe_integer(value: JsonScalar) -> JsonScalar:
    return str(value) if isinstance(value, int) and abs(value) > _MAX_SAFE_INTEGER else value
