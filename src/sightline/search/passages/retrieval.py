"""First-stage retrieval for long content: the engines' candidates that pass the recheck.

Only authorized documents count toward a round's size, so hidden ones do not change its contents.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TypeVar

from sightline.embedding.protocols import Vectors
from sightline.engines.protocols import EngineHit, FilterCondition, SortKey, TextCandidate
from sightline.engines.vector_protocols import Neighbor
from sightline.postgres.index_definition import UNEMBEDDED_FILTER
from sightline.search.candidates import BudgetExhausted, iter_batch_sizes, iter_batches
from sightline.search.recheck import LiveRow
from sightline.search.surface_search import SurfaceSearch

HitT = TypeVar("HitT", bound=EngineHit)

# The next search requests the next batch.
_MAX_REQUESTED_DOCUMENTS = 2000


class AuthorizedCandidate(NamedTuple):
    row: LiveRow
    sort_key: SortKey | None  # None unless the text engine returned it


def iter_text_candidates(search: SurfaceSearch, batch_size: int) -> Iterator[AuthorizedCandidate]:
    """Yield the text engine's authorized candidates, starting with a batch of `batch_size`."""

    def fetch(last: TextCandidate | None, limit: int) -> list[TextCandidate]:
        return search.fetch_candidates(last and last.sort_key, limit)

    for hit, row in _iter_authorized_hits(search, fetch, batch_size):
        yield AuthorizedCandidate(row, hit.sort_key)


def iter_vector_candidates(
    search: SurfaceSearch, vector: Vectors, batch_size: int
) -> Iterator[AuthorizedCandidate]:
    """Yield the authorized documents that are nearest to `vector`, the nearest first."""
    seen_keys: set[str] = set()

    def fetch(_: Neighbor | None, limit: int) -> list[Neighbor]:
        # A vector engine cannot resume, so each call also returns the earlier neighbors.
        neighbors = search.fetch_neighbors(vector, len(seen_keys) + limit)
        new_neighbors = [neighbor for neighbor in neighbors if neighbor.key not in seen_keys]
        seen_keys.update(neighbor.key for neighbor in new_neighbors)
        return new_neighbors

    for _, row in _iter_authorized_hits(search, fetch, batch_size):
        yield AuthorizedCandidate(row, None)


def collect_candidates(
    candidates: Iterator[AuthorizedCandidate], count: int
) -> tuple[list[AuthorizedCandidate], bool]:
    """Return up to `count` of `candidates`, and whether the budget was exhausted first."""
    collected: list[AuthorizedCandidate] = []
    try:
        collected.extend(islice(candidates, count))
    except BudgetExhausted:
        return collected, True
    return collected, False


def request_missing_embeddings(search: SurfaceSearch) -> bool:
    """For `async_lazy`: request vectors for the user's documents, and return if any lack them."""
    unembedded = search.build_match_all(FilterCondition(UNEMBEDDED_FILTER, [UNEMBEDDED_FILTER]))
    candidates, _ = collect_candidates(
        iter_text_candidates(unembedded, _MAX_REQUESTED_DOCUMENTS), _MAX_REQUESTED_DOCUMENTS
    )
    if candidates:
        search.request_embeddings([candidate.row.key for candidate in candidates])
    return bool(candidates)


def _iter_authorized_hits(
    search: SurfaceSearch, fetch: Callable[[HitT | None, int], Sequence[HitT]], batch_size: int
) -> Iterator[tuple[HitT, LiveRow]]:
    for hits, _ in iter_batches(fetch, iter_batch_sizes(batch_size), search.budget):
        rows = search.recheck_hits(hits)
        search.budget.rejected_count += len(hits) - len(rows)
        yield from ((hit, rows[hit.key]) for hit in hits if hit.key in rows)
