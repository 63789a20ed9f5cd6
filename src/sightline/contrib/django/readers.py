"""Converts the `readers` of a model to the alternatives of an access rule."""

from typing import Any, NamedTuple

from django.contrib.auth import get_user_model
from django.db.models import Model, QuerySet
from django.db.models.constants import LOOKUP_SEP
from django.db.models.expressions import RawSQL

from sightline.config.surface import Route
from sightline.contrib.django.queries import (
    KEY_COLUMN,
    apply_default_managers,
    compile_queryset,
    is_to_many,
    iter_fields,
)
from sightline.errors import BadConfig, quote_value

# The searching user's primary key, for a queryset's filter. It is NULL for an anonymous user.
ACTOR = RawSQL(":actor", ())


class Scope(NamedTuple):
    """Lets a user read the objects whose `field` has one of their `values`.

    Example:
        Scope("team", Membership.objects.filter(user=ACTOR, active=True).values("team"))
    """

    field: str
    values: QuerySet[Any]


def build_route(model: type[Model], reader: str | Scope) -> Route:
    """Return the rule for `reader`, which may be the lookup from `model` to its users.

    Raises:
        BadConfig: The lookup does not end at the user model, or a `Scope` has no single column.
    """
    if isinstance(reader, Scope):
        query = reader.values.query
        if len(query.values_select) + len(query.annotation_select) != 1:
            hint = 'End the queryset with .values("field").'
            raise BadConfig(f"readers: Scope({reader.field!r}) must select one column.", hint)
        return Route(scope=reader.field, scopes=compile_queryset(reader.values))
    if not isinstance(reader, str):
        raise BadConfig(f"readers: {quote_value(reader)} is neither a lookup nor a Scope.")
    first_name, *other_names = names = reader.split(LOOKUP_SEP)
    fields, user_model = list(iter_fields(model, reader)), get_user_model()
    target = fields[-1].related_model if len(fields) == len(names) else None
    # The key of another model would be compared with the user's, and match by coincidence.
    if target is None or target._meta.concrete_model is not user_model._meta.concrete_model:
        raise BadConfig(
            f"readers: {quote_value(reader)} does not lead from {model._meta.label} "
            f"to {user_model._meta.label}.",
            'Write a lookup such as "owner" or "team__members".',
        )
    if is_to_many(fields[0]):
        # The registered queryset, and not the default manager, selects the model's own objects.
        return Route(scope=KEY_COLUMN, scopes=_compile_keys(QuerySet(model), names))
    # With `to_field`, a foreign key's own column is not the related object's key.
    column = f"{first_name}__pk"
    if not other_names:
        return Route(owner=column)
    parents = fields[0].related_model._default_manager.all()
    return Route(scope=column, scopes=_compile_keys(parents, other_names))


def _compile_keys(objects: QuerySet[Any], names: list[str]) -> str:
    """Return SQL for the keys of the `objects` from which the lookup `names` leads to the user."""
    condition = {LOOKUP_SEP.join([*names, "pk"]): ACTOR}
    return compile_queryset(apply_default_managers(objects.filter(**condition)).values("pk"))
