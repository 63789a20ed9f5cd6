"""Embeds as many texts as a slow or rate-limited model manages in one run."""

import threading
from collections.abc import Sequence
from time import monotonic
from typing import NamedTuple

from sightline.deadline import Deadline
from sightline.embedding.embedder import Embedder
from sightline.embedding.protocols import MAX_BATCH_SIZE, Vectors
from sightline.errors import ServiceUnavailable

_INITIAL_BATCH_SIZE = 8
# A batch is sized to take this fraction of its timeout, at the speed of the previous batch.
_TARGET_TIMEOUT_FRACTION = 0.25


class BatchRun(NamedTuple):
    vectors: list[Vectors]  # of the first texts
    retry_after: float = 0  # the seconds that the server asked to wait before the next run


def embed_leading_texts(
    embedder: Embedder,
    texts: Sequence[str],
    timeout: float,
    failure_count: int,
    stop_event: threading.Event,
) -> BatchRun:
    """Embed `texts` in order, until `timeout` seconds pass, a batch fails or `stop_event` is set.

    Each batch has a `timeout` of its own, so the last one is not cut short. The first is halved
    for each of the `failure_count` runs that failed before this one.

    Raises:
        ServiceUnavailable: The first batch failed.
    """
    vectors: list[Vectors] = []
    deadline, batch_size = Deadline(timeout), _INITIAL_BATCH_SIZE >> failure_count
    while batch := texts[len(vectors) : len(vectors) + max(batch_size, 1)]:
        started_at = monotonic()
        try:
            vectors.extend(embedder.embed_documents(batch, timeout))
        except ServiceUnavailable as error:
            if not vectors:
                raise
            return BatchRun(vectors, error.retry_after)
        if deadline.is_expired or stop_event.is_set():
            break
        seconds_per_text = (monotonic() - started_at) / len(batch)
        # A request to a server also carries the probe.
        batch_size = min(
            int(_TARGET_TIMEOUT_FRACTION * timeout / seconds_per_text), MAX_BATCH_SIZE - 1
        )
    return BatchRun(vectors)
