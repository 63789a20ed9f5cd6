"""The fetch stage: reads an engine's hits in growing batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from sightline.search.session import SearchBudget

HitT = TypeVar("HitT")

MAX_BATCH_SIZE = 2500


class BudgetExhausted(Exception):
    """The search has rejected `limits.rejected_candidates` candidates."""


def iter_batch_sizes(initial_size: int, growth_factor: int = 2) -> Iterator[int]:
    """Yield `initial_size`, then sizes that grow by `growth_factor` up to `MAX_BATCH_SIZE`."""
    size = initial_size
    while True:
        yield size
        size = max(size, min(size * growth_factor, MAX_BATCH_SIZE))


def iter_batches(
    fetch: Callable[[HitT | None, int], Sequence[HitT]],
    sizes: Iterable[int],
    budget: SearchBudget | None,
) -> Iterator[tuple[Sequence[HitT], bool]]:
    """Yield each batch of `fetch(last_hit, size)`, and whether it is the last.

    A batch that is shorter than its size is the last. The caller counts rejections in `budget`.

    Raises:
        BudgetExhausted: Another batch is requested after `budget` is exhausted.
    """
    last_hit = None
    for size in sizes:
        hits = fetch(last_hit, size)
        is_last = len(hits) < size
        yield hits, is_last
        if is_last:
            return
        if budget and budget.is_exhausted:
            raise BudgetExhausted
        last_hit = hits[-1]
