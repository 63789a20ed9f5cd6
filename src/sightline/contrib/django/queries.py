"""Compiles querysets to the SQL of a declaration."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from django.contrib.postgres.expressions import ArraySubquery
from django.core.exceptions import FieldDoesNotExist
from django.db.models import F, ForeignObjectRel, JSONField, Model, OuterRef, QuerySet
from django.db.models.constants import LOOKUP_SEP
from django.db.models.fields.json import KeyTextTransform
from django.db.models.lookups import In
from django.db.models.sql.datastructures import Join

from sightline.contrib.django.settings import get_connection
from sightline.errors import BadConfig
from sightline.postgres.statement import quote_identifier, quote_literal

KEY_COLUMN = "pk"


def compile_queryset(queryset: QuerySet[Any]) -> str:
    """Return the SQL of `queryset` with literal parameters, ordered only if that selects rows."""
    query: Any = queryset.query.clone()
    query.clear_ordering()
    sql, parameters = query.get_compiler(connection=get_connection(), elide_empty=False).as_sql()
    return str(sql) % tuple(map(quote_literal, parameters))


def iter_fields(model: type[Model], lookup: str) -> Iterator[Any]:
    """Yield the model field of each part of `lookup`, up to a part that is not a field."""
    current_model: Any = model
    for name in lookup.split(LOOKUP_SEP):
        try:
            yield (field := current_model._meta.get_field(name))
        except FieldDoesNotExist:
            return
        if not (current_model := field.related_model):
            return


def is_to_many(field: Any) -> bool:
    return bool(field.many_to_many or field.one_to_many)


def apply_default_managers(queryset: QuerySet[Any]) -> QuerySet[Any]:
    """Return `queryset` without the joined rows that their models' default managers exclude.

    Django applies no manager to a join, so a soft-deleted membership would still count.
    """
    queryset = queryset.all()
    for alias, join in _list_joins(queryset):
        relation = join.join_field
        if getattr(relation.remote_field, "parent_link", False):
            continue  # It is another part of the same object.
        # The relation of a `GenericRelation` has the two models in the opposite order.
        models = (relation.related_model, relation.model)
        model = next(model for model in models if model._meta.db_table == join.table_name)
        if (rows := model._default_manager.all()).query.has_filters():
            queryset.query.ref_alias(alias)  # Django omits a join of which only the key is read.
            queryset = queryset.filter(In(model._meta.pk.get_col(alias), rows.values("pk").query))
    return queryset


def validate_queryset(queryset: QuerySet[Any]) -> None:
    """Raise `BadConfig` unless each row of `queryset` is an object that a trigger can identify."""
    query = queryset.query
    for is_present, feature in (
        (query.is_sliced, "a slice"),
        (query.distinct_fields, "distinct() with fields"),
        (query.combinator, f"{query.combinator}()"),
        (query.values_select, "values()"),
        (queryset.model._meta.pk.column is None, "a composite primary key"),
    ):
        if is_present:
            raise BadConfig(
                f"a registered queryset cannot have {feature}.",
                "Select the objects with filter(), or declare the surface in SQL.",
            )


def select_columns(
    queryset: QuerySet[Any], lookups: Sequence[str], text_lookups: Collection[str] = ()
) -> QuerySet[Any]:
    """Return the values of `lookups` for each object. A JSON key in `text_lookups` is text."""
    # A filter over a relation to many objects repeats an object for each match.
    if any(
        isinstance(join.join_field, ForeignObjectRel) and not join.join_field.one_to_one
        for alias, join in _list_joins(queryset)
        if queryset.query.alias_refcount[alias] and not queryset.query.group_by
    ):
        queryset = queryset.distinct()
    expressions = {
        f"sightline_{index}": _build_expression(queryset.model, lookup, lookup in text_lookups)
        for index, lookup in enumerate(lookups)
    }
    return queryset.values(**expressions)


def build_source(
    queryset: QuerySet[Any], lookups: Sequence[str], text_lookups: Collection[str]
) -> str:
    """Return the SQL of `select_columns`, with a column named after each of `lookups`."""
    sql = compile_queryset(select_columns(queryset, lookups, text_lookups))
    return f"SELECT * FROM ({sql}) model({', '.join(map(quote_identifier, lookups))})"


def _list_joins(queryset: QuerySet[Any]) -> list[tuple[str, Any]]:
    return [item for item in queryset.query.alias_map.items() if isinstance(item[1], Join)]


def _build_expression(model: Any, lookup: str, is_text: bool) -> Any:
    """Return the value of `lookup`, or its array if it follows a relation to many objects.

    An array is ordered by those objects' keys, so that two lookups on one relation are parallel.
    """
    names, fields = lookup.split(LOOKUP_SEP), list(iter_fields(model, lookup))
    value: Any = F(lookup)
    if is_text and 0 < len(fields) < len(names) and isinstance(fields[-1], JSONField):
        value = KeyTextTransform(names[-1], LOOKUP_SEP.join(names[:-1]))
    depths = [depth for depth, field in enumerate(fields, 1) if is_to_many(field)]
    if not depths:
        return value
    related_key = LOOKUP_SEP.join([*names[: depths[-1]], "pk"])
    rows = model._base_manager.filter(pk=OuterRef("pk"), **{f"{related_key}__isnull": False})
    return ArraySubquery(apply_default_managers(rows).order_by(related_key).values_list(value))
