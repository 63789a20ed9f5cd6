"""The models, errors and security schemes of the OpenAPI document."""

from collections.abc import Collection
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, create_model
from pydantic.alias_generators import to_camel

from sightline.search.results import Citation, Facet, FacetValue, Page, Result, Total
from sightline.search.suggestions.results import Suggestion, Suggestions
from sightline.synonyms.model import build_json_schema
from sightline.synonyms.store import MAX_TENANT_CHARACTERS, PublishResult
from sightline.web.errors import PROBLEM_MEDIA_TYPE

TOKEN_REQUIRED: dict[str, Any] = {"security": [{"bearer": []}]}
TOKEN_OPTIONAL: dict[str, Any] = {"security": [{"bearer": []}, {}]}
TENANT_PARAMETER = {
    "name": "tenant",
    "in": "query",
    "description": "The tenant that owns the dictionary. Omit it for the platform's.",
    "schema": {"type": "string", "minLength": 1, "maxLength": MAX_TENANT_CHARACTERS},
}
DEGRADED_DESCRIPTION = (
    "Reasons why the results may be incomplete, stale or in a worse order: `backfill`, `outdated`, "
    "`incomplete`, `counts`, `semantic`, `reranking`, `freshness`, `standby`, or the name of an "
    "omitted surface."
)
_FIELD_DESCRIPTIONS = {
    "title": "Plain text, not HTML.",
    "safe_snippet": "Escaped HTML whose only tag is `<mark>`.",
    "safe_title": "The title in the form of `safeSnippet`. Only if it has a match.",
    "citation": "Only on a surface with `chunks`.",
    "partial": "True if the result lacks a word of the query, other than a stop word. Else absent.",
    "full_text": "Plain text, not HTML.",
    "degraded": DEGRADED_DESCRIPTION,
    "total": "Only with `total=true`.",
    "relation": "`gte` if counting stopped early, so that `value` is a lower bound.",
    "by_type": "The count of each surface, if several were searched.",
    "facets": "Only with `facets`.",
    "label": "The value's name, if the facet declares labels. Plain text, not HTML.",
    "min": "The least value, if the filter is a number, date or time.",
    "max": "The greatest value, if there is a `min`.",
    "exhaustive": "False if counting stopped early.",
    "text": "The whole query. Plain text, not HTML.",
    "changed": "False if this content was already current.",
}
_OPTIONAL_FIELDS = {
    "safe_title",
    "citation",
    "partial",
    "total",
    "by_type",
    "facets",
    "label",
    "min",
    "max",
}
_STATUS_DESCRIPTIONS = {
    401: "The token is missing or invalid.",
    403: "The token lacks the permission.",
    404: "The resource does not exist, or the user may not see it.",
    409: "The current version is not `expectedVersion`.",
    422: "The request is invalid.",
    429: "Too many requests.",
    503: "Postgres or the index is unavailable.",
}


def _derive_model(
    name: str,
    result_type: type,
    description: str,
    omit: Collection[str] = (),
    optional: Collection[str] = _OPTIONAL_FIELDS,
    **types: Any,
) -> type[BaseModel]:
    """Return a pydantic model of the JSON form of `result_type`, with camelCase field names.

    The fields in `omit` are excluded, those in `optional` may be absent, and `types` overrides or
    adds field types. A type with a `fields` dict allows extra properties, which `to_json` inlines.
    """
    field_types = get_type_hints(result_type) | types
    has_extra_fields = field_types.pop("fields", None) is not None
    fields: dict[str, Any] = {
        field: (
            field_type,
            Field(
                None if field in optional else ...,
                description=_FIELD_DESCRIPTIONS.get(field),
            ),
        )
        for field, field_type in field_types.items()
        if field not in omit
    }
    config = ConfigDict(alias_generator=to_camel, extra="allow" if has_extra_fields else None)
    return create_model(name, __doc__=description, __config__=config, **fields)


_RESULT_DESCRIPTION = "One document. The surface's `show` columns are added under their own names."
CitationModel: Any = _derive_model("Citation", Citation, "The result's position in long content.")
ResultModel: Any = _derive_model(
    "Result", Result, _RESULT_DESCRIPTION, omit={"full_text"}, citation=CitationModel | None
)
ResourceModel = _derive_model(
    "Resource",
    Result,
    _RESULT_DESCRIPTION,
    omit={"partial", "safe_title"},
    citation=CitationModel | None,
    full_text=str,
)
TotalModel: Any = _derive_model("Total", Total, "The number of results that the user may see.")
FacetValueModel: Any = _derive_model(
    "FacetValue", FacetValue, "A filter value, and the number of results that have it."
)
FacetModel: Any = _derive_model(
    "Facet", Facet, "A filter's most frequent values.", values=list[FacetValueModel]
)
PageModel: Any = _derive_model(
    "Page",
    Page,
    "One page of results.",
    results=list[ResultModel],
    has_more=bool,
    total=TotalModel,
    facets=dict[str, FacetModel],
)
PagesModel = create_model("Pages", __doc__="A page for each search.", pages=(list[PageModel], ...))
SuggestionModel: Any = _derive_model("Suggestion", Suggestion, "A query that has a result.")
SuggestionsModel = _derive_model(
    "Suggestions",
    Suggestions,
    "Completions or corrections of a query, best first.",
    optional={"degraded"},
    suggestions=list[SuggestionModel],
)
PublishResultModel = _derive_model("Published", PublishResult, "The current dictionary version.")


class Problem(BaseModel):
    """An error, in the format of RFC 9457."""

    title: str
    status: int
    code: str
    detail: str
    hint: str | None


def describe_errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Return FastAPI's `responses` argument for the HTTP error `statuses`."""
    content = {PROBLEM_MEDIA_TYPE: {"schema": Problem.model_json_schema()}}
    return {
        status: {"description": _STATUS_DESCRIPTIONS[status], "content": content}
        for status in statuses
    }


def describe_security(document: dict[str, Any], *, uses_tokens: bool) -> None:
    """Add the bearer scheme to `document` if `uses_tokens`; otherwise remove all requirements."""
    if uses_tokens:
        bearer = {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"}
        document["components"]["securitySchemes"] = {"bearer": bearer}
        return
    # The scheme behind the application's `identify` is unknown.
    for operations in document["paths"].values():
        for operation in operations.values():
            operation.pop("security", None)


def describe_dictionary_body() -> dict[str, Any]:
    """Return the `requestBody` of the route that publishes a dictionary."""
    # The GET route's response has already made the referenced models components.
    variants = build_json_schema("#/components/schemas/{model}")["oneOf"]
    return {"required": True, "content": {"application/json": {"schema": {"oneOf": variants}}}}


def describe_query_parameters(schemas: dict[str, dict[str, Any]]) -> list[dict[str, Any]]:
    """Return an operation's `parameters`, from the JSON Schema of each by its name."""
    return [
        {"name": name, "in": "query", "description": schema["description"], "schema": schema}
        for name, schema in schemas.items()
    ]
