"""Registers models, and searches them as a Django user."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from django.db.models import Manager, Model, QuerySet

from sightline.contrib.django.declarations import build_declaration
from sightline.contrib.django.instance import add_declaration, get_sightline
from sightline.contrib.django.readers import Scope
from sightline.contrib.django.results import ModelPage, load_objects
from sightline.contrib.django.settings import get_claims, get_connection
from sightline.errors import BadRequest, quote_value

_surfaces: list["ModelSurface"] = []


@dataclass(frozen=True, eq=False)
class ModelSurface:
    """The searchable objects of one model. `register` returns it."""

    name: str
    queryset: QuerySet[Any]

    def search(
        self, q: str = "", *, user: Any, queryset: QuerySet[Any] | None = None, **options: Any
    ) -> ModelPage:
        """Return one page of the objects that `user` may see now.

        Args:
            q, options: The arguments of `Sightline.search`. A filter also takes model instances.
            user: A Django user, such as `request.user`.
            queryset: Loads the objects, for example with `select_related`. It should not filter.

        Raises:
            SightlineError: As `Sightline.search` does.

        Example:
            for note in notes.search("mount ntfs", user=request.user):
                print(note.title, note.search_result.safe_snippet)
        """
        querysets = {self.name: self.queryset if queryset is None else queryset}
        return _search_models(q, user, querysets, options)

    def erase(self, instance: Model, *, reason: str) -> None:
        """Erase `instance` from search, in Django's current transaction. See `Sightline.erase`.

        Example:
            notes.erase(note, reason="moderated")
        """
        with get_connection().cursor() as cursor:
            arguments = [self.name, str(instance.pk), reason]
            cursor.execute("SELECT sightline.erase(%s, %s, %s)", arguments)


def register(
    objects: type[Model] | Manager[Any] | QuerySet[Any],
    *,
    name: str | None = None,
    readers: str | Scope | Sequence[str | Scope] = (),
    columns: Sequence[str] = (),
    **options: Any,
) -> ModelSurface:
    """Declare a surface. Call it in an application's `search` module.

    Args:
        objects: A model, or a manager or queryset of its searchable objects.
        name: The surface's name; by default the model's, in lower case.
        readers: Who may read an object: any of these lookups to the user model, or scopes.
        columns: Further lookups, which SQL in `options` reads as columns of `doc`.
        options: Fields of `IndexDeclaration`, with lookups as columns. `filters` may be a list.

    Example:
        notes = register(Note, text=["body"], readers=["owner", "team__members"])
    """
    queryset = (objects._default_manager if isinstance(objects, type) else objects).all()
    surface = ModelSurface(name or queryset.model.__name__.lower(), queryset)
    reader_list = [readers] if isinstance(readers, str | Scope) else readers
    add_declaration(
        partial(build_declaration, surface.name, queryset, reader_list, columns, options)
    )
    _surfaces.append(surface)
    return surface


def search(
    q: str = "", *, user: Any, surfaces: Iterable[ModelSurface] = (), **options: Any
) -> ModelPage:
    """Return one page of objects from several models.

    Args:
        q, user, options: As for `ModelSurface.search`.
        surfaces: What to search; by default every registered model that is `universal`.

    Example:
        page = search("mount ntfs", user=request.user, surfaces=[notes, comments])
    """
    enabled = get_sightline().registry.enabled
    universal = [s for s in _surfaces if s.name in enabled and enabled[s.name].universal]
    querysets = {surface.name: surface.queryset for surface in list(surfaces) or universal}
    return _search_models(q, user, querysets, options)


def _search_models(
    q: str, user: Any, querysets: Mapping[str, QuerySet[Any]], options: dict[str, Any]
) -> ModelPage:
    if not hasattr(user, "is_authenticated"):
        raise BadRequest(f"user must be a Django user, not {quote_value(user)}.")
    if user.is_authenticated:
        options = {"claims": get_claims(user), **options}
    filters = {
        name: _to_keys(value) for name, value in (options.pop("filters", None) or {}).items()
    }
    page = get_sightline().search(
        q, actor=user.pk, types=list(querysets), filters=filters, **options
    )
    return load_objects(page, querysets)


def _to_keys(value: object) -> object:
    """Return the filter `value`, with each model instance replaced by its primary key."""
    if isinstance(value, list | tuple | set | QuerySet):
        return list(map(_to_keys, value))
    return value.pk if isinstance(value, Model) else value
