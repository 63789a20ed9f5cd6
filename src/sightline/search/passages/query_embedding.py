"""A query's vector, and the similarity above which a passage is relevant.

Every query has a nearest passage, and each model has its own scale. So the threshold is calibrated
with nonsense queries: by their similarity to the document, and to the query.
"""

from functools import cache

import numpy as np

from sightline.config.embedding import ModelIdentity
from sightline.embedding.embedder import get_embedder
from sightline.embedding.protocols import Vectors

_CALIBRATION_QUERIES = (
    "xqzv",
    "flurbnik wozzle",
    "kjhg fdsa poiu",
    "zxcvbnm qwpeor 4817",
    "grompel vastik undrel norp",
    "how do I snarf the quibble?",
    "where is the plimth of a drazzle",
    "walrus teacup asteroid",
    "marmalade giraffe trombone velvet",
    "pickle volcano sock parliament oyster",
    "what does the turnip whisper to a submarine?",
    "aaaa bbbb",
)
# The threshold, as a fraction of the distance from the baseline similarity to 1.
_MARGIN = 0.17


class QueryEmbedding:
    """Embeds `text` with `model`. `timeout` limits each call to the embedder."""

    def __init__(self, model: ModelIdentity, text: str, timeout: float) -> None:
        self.vector = get_embedder(model).embed_query(text, timeout)
        self.calibration_vectors = _embed_calibration_queries(model, timeout)
        self._query_baseline = float((self.calibration_vectors @ self.vector).max())

    def compute_baseline_similarity(self, windows: Vectors) -> float:
        """Return the mean similarity of a nonsense query to the nearest of `windows`."""
        return float((windows @ self.calibration_vectors.T).max(axis=0).mean())

    def compute_min_similarity(self, baseline: float) -> float:
        """Return the relevance threshold for a document whose baseline similarity is `baseline`."""
        baseline = (baseline + self._query_baseline) / 2
        return baseline + _MARGIN * (1 - baseline)


@cache
def _embed_calibration_queries(model: ModelIdentity, timeout: float) -> Vectors:
    embedder = get_embedder(model)
    if model.url:
        # A round trip for each would make a process's first search exceed slow_surface_seconds.
        return embedder.embed_queries(_CALIBRATION_QUERIES, timeout * len(_CALIBRATION_QUERIES))
    # Not batched: a quantized model's vectors depend on the other texts of a batch.
    return np.stack([embedder.embed_query(query, timeout) for query in _CALIBRATION_QUERIES])
