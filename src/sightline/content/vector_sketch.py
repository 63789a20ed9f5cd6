"""Binary quantization of one document's vectors, from which their similarities are estimated."""

from typing import TYPE_CHECKING

import numkong
import numpy as np

from sightline.content.arrays import quantize

if TYPE_CHECKING:
    from sightline.embedding.protocols import Vectors


def pack_sketch(vectors: "Vectors") -> bytes:
    """Return the mean of `vectors`, and for each a scale and the signs of its residual."""
    mean = vectors.mean(axis=0)
    residuals = vectors - mean
    records = np.empty(len(vectors), _get_record_dtype(len(mean)))
    records["signs"] = np.packbits(residuals > 0, axis=1)
    # With this scale the estimate is exact for a query that is parallel to the residual.
    records["scale"] = np.vecdot(residuals, residuals) / (np.abs(residuals).sum(axis=1) + 1e-12)
    return bytes(mean.astype("<f4").tobytes() + records.tobytes())


def estimate_similarities(sketch: bytes, queries: "Vectors") -> "Vectors":
    """Return the approximate dot product of each of `queries` with each vector of `sketch`."""
    dimensions = queries.shape[1]
    mean = np.frombuffer(sketch, "<f4", dimensions)
    records = np.frombuffer(sketch, _get_record_dtype(dimensions), offset=mean.nbytes)
    bits = np.unpackbits(records["signs"], axis=1, count=dimensions).view(np.int8)
    steps, quantized = quantize(queries)
    bit_sums = np.array([numkong.dot(bits, query, out_dtype="f32") for query in quantized])
    sign_sums = (2 * bit_sums - quantized.sum(axis=1, keepdims=True, dtype="f4")) * steps[:, None]
    return np.asarray(sign_sums * records["scale"] + (queries @ mean)[:, None])


def _get_record_dtype(dimensions: int) -> np.dtype[np.void]:
    return np.dtype([("scale", "<f4"), ("signs", "u1", (-(-dimensions // 8),))])
