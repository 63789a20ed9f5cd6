"""How a run of embedding batches adapts to a slow model, on a simulated clock."""

import threading

import pytest

from sightline.embedding.batch_run import embed_leading_texts
from sightline.embedding.protocols import EmbeddingTimeout

TIMEOUT = 60
TEXTS = [str(number) for number in range(200)]


class SlowEmbedder:
    """Takes `seconds_per_text` of its own clock, and returns each text as its vector."""

    def __init__(self, seconds_per_text, monkeypatch):
        self.seconds_per_text, self.now, self.batch_sizes = seconds_per_text, 0, []
        for module in "sightline.deadline", "sightline.embedding.batch_run":
            monkeypatch.setattr(f"{module}.monotonic", lambda: self.now)

    def embed_documents(self, texts, timeout):
        self.batch_sizes.append(len(texts))
        self.now += min(self.seconds_per_text * len(texts), timeout)
        if self.seconds_per_text * len(texts) > timeout:
            raise EmbeddingTimeout("embedding timed out.")
        return texts


@pytest.mark.parametrize(
    ("seconds_per_text", "failure_count", "batch_sizes"),
    [(0.01, 0, [8, *[31] * 6, 6]), (3, 0, [8, 5, 5, 5]), (20, 2, [2, 1]), (59, 9, [1, 1])],
)
def test_batches_fit_the_timeout(seconds_per_text, failure_count, batch_sizes, monkeypatch):
    embedder = SlowEmbedder(seconds_per_text, monkeypatch)
    run = embed_leading_texts(embedder, TEXTS, TIMEOUT, failure_count, threading.Event())
    assert (embedder.batch_sizes, run.vectors) == (batch_sizes, TEXTS[: sum(batch_sizes)])


def test_failure_of_the_first_batch_is_raised(monkeypatch):
    with pytest.raises(EmbeddingTimeout):
        embed_leading_texts(SlowEmbedder(20, monkeypatch), TEXTS, TIMEOUT, 0, threading.Event())


def test_stop_event_ends_the_run_after_one_batch(monkeypatch):
    (stop_event := threading.Event()).set()
    run = embed_leading_texts(SlowEmbedder(1, monkeypatch), TEXTS, TIMEOUT, 0, stop_event)
    assert run.vectors == TEXTS[:8]
