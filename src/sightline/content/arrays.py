"""Operations on NumPy arrays that the passage index and the embedded vector engine share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def quantize(vectors: Array) -> tuple[Array, Array]:
    """Return the scale of each of `vectors`, and its components as int8 multiples of that scale."""
    scales = np.maximum(abs(vectors).max(axis=-1) / 127, np.finfo(np.float32).tiny)
    return scales, np.rint(vectors / scales[..., None]).astype(np.int8)


def compute_offsets(lengths: Array | list[int]) -> Array:
    """Return the prefix sums of `lengths`, starting with 0."""
    result = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=result[1:])
    return result


def expand_ranges(starts: Array, lengths: Array) -> Array:
    """Return the concatenation of every range(start, start + length)."""
    offsets = compute_offsets(lengths)
    result: Array = (starts - offsets[:-1]).repeat(lengths) + np.arange(offsets[-1])
    return result


def find_runs(values: Array) -> Array:
    """Return the half-open range of each run of consecutive integers in the ascending `values`."""
    is_first = np.diff(values, prepend=values[:1]) != 1
    return np.column_stack([values[is_first], values[np.roll(is_first, -1)] + 1])
