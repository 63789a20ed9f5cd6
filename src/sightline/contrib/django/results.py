"""Loads the model instances of a page's results."""

from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any

from django.db.models import QuerySet

from sightline.search.results import Facet, Page, Total


@dataclass(frozen=True)
class ModelPage:
    """One page of model instances in rank order, each with its `Result` as `search_result`.

    The other attributes are those of `Page`.
    """

    objects: list[Any]
    next_cursor: str | None
    degraded: list[str]
    total: Total | None
    facets: dict[str, Facet] | None

    @property
    def has_more(self) -> bool:
        return self.next_cursor is not None

    def __iter__(self) -> Iterator[Any]:
        return iter(self.objects)

    def __len__(self) -> int:
        return len(self.objects)


def load_objects(page: Page, querysets: Mapping[str, QuerySet[Any]]) -> ModelPage:
    """Return the objects of `page`, with one query for each surface's item of `querysets`."""
    objects_by_rank = {}
    for surface, queryset in querysets.items():
        parse_key = queryset.model._meta.pk.to_python
        keys_by_rank = {
            rank: parse_key(result.id)
            for rank, result in enumerate(page.results)
            if result.resource_type == surface
        }
        objects_by_key = queryset.in_bulk(set(keys_by_rank.values()))
        for rank, key in keys_by_rank.items():
            if key in objects_by_key:  # It may have been deleted since the search.
                # With `within`, each chunk of one object is a result.
                instance = objects_by_rank[rank] = copy(objects_by_key[key])
                instance.search_result = page.results[rank]
    objects = [objects_by_rank[rank] for rank in sorted(objects_by_rank)]
    return ModelPage(objects, page.next_cursor, page.degraded, page.total, page.facets)
