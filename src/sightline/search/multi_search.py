"""Prefetches the candidates of several surfaces in one request, where their engine allows that."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import cast

from sightline.config.engines import EngineEndpoint
from sightline.engines.protocols import MultiSearchEngine
from sightline.engines.registry import EngineRegistry
from sightline.errors import IndexUnavailable
from sightline.search.prefetch import Prefetch
from sightline.search.tasks import TaskRunner


def run_deferred_searches(
    prefetches: Iterable[Prefetch], engines: EngineRegistry, tasks: TaskRunner
) -> dict[str, Exception]:
    """Run the `deferred_search` of `prefetches`, and return the error of each abandoned surface."""
    groups: dict[EngineEndpoint, list[Prefetch]] = {}
    has_other_results = False
    for prefetch in prefetches:
        if prefetch.deferred_search:
            groups.setdefault(prefetch.surface.index.definition.endpoint, []).append(prefetch)
        else:
            has_other_results = True
    functions = {key: partial(_search_server, engines, key, group) for key, group in groups.items()}
    return {
        prefetch.surface.name: error
        for endpoint, error in tasks.run_tasks(functions, (), has_other_results).items()
        if error
        for prefetch in groups[endpoint]
    }


def _search_server(
    engines: EngineRegistry, endpoint: EngineEndpoint, prefetches: Sequence[Prefetch]
) -> None:
    engine = cast(MultiSearchEngine, engines.get_text_engine(endpoint))
    try:
        results = engine.search_many(list(filter(None, (p.deferred_search for p in prefetches))))
    except IndexUnavailable as error:
        for prefetch in prefetches:
            prefetch.engine_error = error
        return
    for index, prefetch in enumerate(prefetches):
        prefetch.complete_search(results[index] if results else None)
