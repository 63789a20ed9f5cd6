"""Builds the `IndexDeclaration` of a model, in which every column is a field lookup."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from django.core.exceptions import FieldError
from django.db.models import QuerySet

from sightline.config.surface import IndexDeclaration
from sightline.contrib.django.queries import (
    KEY_COLUMN,
    build_source,
    select_columns,
    validate_queryset,
)
from sightline.contrib.django.readers import Scope, build_route
from sightline.contrib.django.watches import list_watches
from sightline.errors import BadConfig


def build_declaration(
    name: str,
    queryset: QuerySet[Any],
    readers: Sequence[str | Scope],
    columns: Sequence[str],
    options: Mapping[str, Any],
) -> IndexDeclaration:
    """Return the declaration for the arguments of `register`, or raise `BadConfig`."""
    model = queryset.model
    defaults = {"enabled": True, "notes": f"The model {model._meta.label}.", "key": KEY_COLUMN}
    fields: dict[str, Any] = defaults | dict(options)
    if not isinstance(filters := fields.get("filters", {}), Mapping):
        fields["filters"] = {lookup: lookup for lookup in filters}
    try:
        validate_queryset(queryset)
        declaration = IndexDeclaration(name, **fields)
        routes = (*declaration.access.any, *(build_route(model, reader) for reader in readers))
        declaration = replace(declaration, access=replace(declaration.access, any=routes))
        indexed = _list_indexed_columns(declaration)
        shown = [*declaration.show, *declaration.url_columns, *declaration.facet_labels.values()]
        lookups = list(dict.fromkeys([*indexed, *shown, *columns]))
        searched = {declaration.title or "", *declaration.text} - declaration.formats.keys()
        return replace(
            declaration,
            source=build_source(queryset, lookups, searched),
            watch=(*list_watches(select_columns(queryset, indexed)), *declaration.watch),
        )
    except FieldError as error:
        raise BadConfig(f"surface.{name}: {error}") from None
    except BadConfig as error:
        prefix = f"surface.{name}: "
        raise BadConfig(prefix + error.message.removeprefix(prefix), error.hint) from None


def _list_indexed_columns(declaration: IndexDeclaration) -> list[str]:
    """Return the distinct columns whose changes must be indexed, starting with the key."""
    columns = [
        KEY_COLUMN,
        declaration.title,
        *declaration.text,
        declaration.time,
        declaration.language_column,
        declaration.synonym_tenant,
        declaration.group,
        declaration.boost,
        *declaration.filters.values(),
        *declaration.erase_with.values(),
        *(column.removeprefix("-") for sort in declaration.sorts.values() for column in sort),
        *(path.column for path in declaration.access.access_paths),
    ]
    if chunks := declaration.chunks:
        columns += [chunks.column, chunks.format_column, chunks.revision, *chunks.context]
    return list(dict.fromkeys(filter(None, columns)))
