"""Implements the MCP tools: the same calls as the HTTP routes, with results shaped for a model."""

import html
import re
from functools import partial
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from pydantic.alias_generators import to_snake

from sightline.app import Sightline
from sightline.errors import BadRequest, quote_value, suggest_name
from sightline.search.results import Result
from sightline.web.auth import Authenticator, Caller
from sightline.web.mcp import schemas

# `Sightline.search` validates the contents of these. It accepts a scalar for a list and a number
# for an id, and suggests the nearest name.
_RELAXED_SCHEMAS: dict[str, dict[str, Any]] = {
    **{name: {"type": ["array", "string"]} for name in ("types", "facets", "predicates")},
    "filters": {"type": "object"},
}
_MARK_TAG = re.compile("</?mark>")


class UnknownTool(BadRequest):
    """A call names no tool. MCP makes that a protocol error, unlike a tool's own failure."""


class Tools:
    """The tools `search`, `fetch`, `list_surfaces` and `suggest` of `app`."""

    def __init__(self, app: Sightline, authenticator: Authenticator) -> None:
        self._app = app
        self._authenticator = authenticator

    def list_tools(self, caller: Caller) -> list[dict[str, Any]]:
        """Return the tool definitions, naming only surfaces that `caller` may know of."""
        return schemas.describe_tools(self._authenticator.get_registry(caller), self._app.limits)

    async def call_tool(
        self, caller: Caller, name: str, arguments: dict[str, Any]
    ) -> dict[str, Any]:
        """Rate-limit `caller`, validate `arguments`, and return the result of the tool `name`."""
        self._authenticator.apply_rate_limit(caller)
        input_schemas = {tool["name"]: tool["inputSchema"] for tool in self.list_tools(caller)}
        if name not in input_schemas:
            hint = suggest_name(name, input_schemas)
            raise UnknownTool(f"unknown tool {quote_value(name)}.", hint)
        options = _parse_arguments(arguments, input_schemas[name])
        if name == "search":
            if "within" in options:
                options["types"], options["within"] = _split_document_id(options["within"])
            call, types = partial(self._search, caller, **options), options.get("types")
        elif name == "suggest":
            call, types = partial(self._suggest, caller, **options), options.get("types")
        elif name == "fetch":
            types, key = _split_document_id(options.pop("id"))
            call = partial(self._fetch, caller, types, key, **options)
        else:
            return self._authenticator.describe_surfaces(caller)
        return await self._app.search_executor.run_search(call, caller.client_key, types)

    def _search(self, caller: Caller, query: str = "", **options: Any) -> dict[str, Any]:
        """Return a page whose snippets are plain text."""
        page = self._app.search(query, **caller.user_arguments, **options)
        results = [
            _serialize_document(result, html.unescape(_MARK_TAG.sub("", result.safe_snippet)))
            | ({"citation": result.citation.to_json()} if result.citation else {})
            | ({"partial": True} if result.partial else {})
            for result in page.results
        ]
        return page.to_json() | {"results": results}

    def _suggest(self, caller: Caller, query: str, **options: Any) -> dict[str, Any]:
        return self._app.suggest(query, **caller.user_arguments, **options).to_json()

    def _fetch(
        self,
        caller: Caller,
        surface: str,
        key: str,
        around: str | None = None,
        offset: int = 0,
        length: int = schemas.DEFAULT_LENGTH,
    ) -> dict[str, Any]:
        """Return `length` characters of a document, from `offset` or centered on `around`."""
        result = self._app.open(surface, key, **caller.user_arguments)
        text = result.full_text or ""
        if offset > len(text):
            raise BadRequest(
                f"offset {quote_value(offset)} is past the end of the text, at {len(text)}."
            )
        start = offset if around is None else _find_window_start(around, text, offset, length)
        end = start + length
        return _serialize_document(result, text[start:end]) | {
            "offset": start,
            "nextOffset": end if end < len(text) else None,
            "totalCharacters": len(text),
        }


def _parse_arguments(arguments: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
    """Validate `arguments` against `schema`, and return the non-null ones in snake_case."""
    arguments = {name: value for name, value in arguments.items() if value is not None}
    properties: dict[str, Any] = {
        name: _RELAXED_SCHEMAS.get(name, subschema)
        for name, subschema in schema["properties"].items()
    }
    validator = Draft202012Validator(schema | {"properties": properties})
    # The validator's own messages would repeat a value of any length.
    if error := best_match(validator.iter_errors(arguments)):
        if error.validator == "additionalProperties":
            name = next(name for name in arguments if name not in properties)
            hint = suggest_name(name, properties)
            raise BadRequest(f"unknown argument {quote_value(name)}.", hint)
        if error.validator == "required":
            raise BadRequest(f"{error.message}.")
        constraint = f"{error.validator} = {error.validator_value!r}"
        raise BadRequest(
            f"{error.path[0]} is {quote_value(error.instance)}; expected {constraint}."
        )
    # JSON Schema counts 1.0 as an integer.
    return {
        to_snake(name): int(value) if properties[name]["type"] == "integer" else value
        for name, value in arguments.items()
    }


def _split_document_id(document_id: str) -> tuple[str, str]:
    """Split "surface:key" at its first colon."""
    surface, colon, key = document_id.partition(":")
    if not colon:
        hint = "Use a result's id, such as 'message:42'."
        raise BadRequest(f"{quote_value(document_id)} is not an id.", hint)
    return surface, key


def _serialize_document(result: Result, text: str) -> dict[str, Any]:
    return {
        "id": f"{result.resource_type}:{result.id}",
        "resourceType": result.resource_type,
        "title": result.title or f"{result.resource_type} {result.id}",
        "text": text,
        "url": result.url,
        "createdAt": result.to_json()["createdAt"],
        "metadata": result.fields,
    }


def _find_window_start(phrase: str, text: str, offset: int, length: int) -> int:
    """Return the start of `length` characters centered on the first `phrase` after `offset`."""
    phrase = phrase.strip("… \n").replace("\n", " ")
    phrase_offset = text.replace("\n", " ").find(phrase, offset)
    if phrase_offset < 0:
        hint = "Copy a result's text exactly. If the document has changed, search again."
        raise BadRequest(f"around is {quote_value(phrase)}, which is not in the text.", hint)
    margin = max(0, length - len(phrase)) // 2
    return max(0, min(phrase_offset - margin, len(text) - length))
