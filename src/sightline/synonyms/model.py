"""The pydantic model of a synonym file, which validates it and generates its JSON Schema."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag, TypeAdapter

MAX_ENTRIES = 10_000
MAX_ENTRY_TERMS = 50
MAX_TERM_CHARACTERS = 200

Term = Annotated[str, Field(min_length=1, max_length=MAX_TERM_CHARACTERS, pattern=r"^[^\u0000]*$")]
Terms = Annotated[list[Term], Field(max_length=MAX_ENTRY_TERMS, fail_fast=True)]
Mutual = Annotated[Terms, Field(min_length=2, description="Each term also finds the others.")]


# A discriminator yields one validation error instead of one per union member.
def _get_json_type(value: object) -> str:
    return "object" if isinstance(value, dict) else "list" if isinstance(value, list) else "text"


class OneWay(BaseModel):
    """`from` also finds each term of `to`, but they do not find it."""

    model_config = ConfigDict(extra="forbid", strict=True)

    source_term: Term = Field(alias="from")
    to: Annotated[
        Annotated[Terms, Field(min_length=1), Tag("list")] | Annotated[Term, Tag("text")],
        Discriminator(_get_json_type),
    ]


Entry = Annotated[
    Annotated[Mutual, Tag("list")] | Annotated[OneWay, Tag("object")], Discriminator(_get_json_type)
]
Entries = Annotated[list[Entry], Field(max_length=MAX_ENTRIES, fail_fast=True)]


class ShownDictionary(BaseModel):
    """A dictionary as it is shown. When it is published again, only `entries` counts."""

    model_config = ConfigDict(extra="forbid", strict=True)

    tenant: str | None = None
    version: int | None = None
    published_at: str | None = Field(None, alias="publishedAt", title="Published at")
    failure: str | None = None
    entries: Entries


FILE_ADAPTER: TypeAdapter[list[Entry] | ShownDictionary] = TypeAdapter(
    Annotated[
        Annotated[Entries, Tag("list")] | Annotated[ShownDictionary, Tag("object")],
        Discriminator(_get_json_type),
    ]
)


def build_json_schema(ref_template: str = "#/$defs/{model}") -> dict[str, Any]:
    """Return the JSON Schema of a synonym file, with references formatted by `ref_template`."""
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Sightline synonym dictionary",
        "description": "Publishing also checks the words of each term, and the size of the whole.",
        **FILE_ADAPTER.json_schema(ref_template=ref_template),
    }
