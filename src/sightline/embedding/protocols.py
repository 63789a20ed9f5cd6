"""The interface that each embedding provider implements, and the checks that they share."""

import re
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from sightline.deadline import Deadline
from sightline.errors import BadConfig, ServiceUnavailable

Vectors = NDArray[np.float32]

# The texts in one request to a server. It bounds how long a query waits behind our documents.
MAX_BATCH_SIZE = 32

_UP_TO_LAST_SPACE = re.compile(r".*\s", re.DOTALL)


class EmbeddingTimeout(ServiceUnavailable):
    """The caller's deadline expired. The model itself may be healthy."""


class TextFragment(NamedTuple):
    """All or part of the text at index `row` of a batch. `text` is never blank."""

    row: int
    text: str

    def split(self, part_count: int) -> list["TextFragment"]:
        """Split into about `part_count` parts of similar length, at spaces where possible."""
        if len(self.text) < 2:
            raise BadConfig(
                "embedding.query_instruction or document_prefix uses all of the model's tokens.",
                "Shorten it, or raise embedding.max_tokens.",
            )
        part_count = min(part_count, len(self.text))
        max_shift = len(self.text) // part_count // 4
        offsets = [0]
        for part_index in range(1, part_count):
            offset = len(self.text) * part_index // part_count
            match = _UP_TO_LAST_SPACE.match(self.text, offset - max_shift, offset)
            offsets.append(match.end() if match else offset)
        texts = (self.text[start:end].strip() for start, end in pairwise([*offsets, None]))
        return [TextFragment(self.row, text) for text in texts if text]


class EmbeddingModel(Protocol):
    """A loaded model. Implementations are thread-safe."""

    def embed(
        self, fragments: list[TextFragment], prefix: str, deadline: Deadline
    ) -> Iterable[tuple[TextFragment, Vectors]]:
        """Return a vector for each of `fragments`, or for each part of one that is too long.

        `prefix` is prepended to every input of the model.
        """


def sanitize_text(text: str) -> str:
    """Replace an empty `text`, which servers reject, and lone surrogates, which tokenizers do."""
    return text.encode(errors="replace").decode().strip() or "."


def check_deadline(deadline: Deadline) -> None:
    """Raise `EmbeddingTimeout` if `deadline` has expired."""
    if deadline.is_expired:
        raise EmbeddingTimeout("embedding timed out.")


def normalize_vectors(vectors: Vectors) -> Vectors:
    """Scale `vectors` to unit length. A zero or non-finite vector is a failure of the model."""
    norms = np.linalg.norm(vectors.astype(np.float64), axis=-1, keepdims=True)
    if not (np.isfinite(norms).all() and norms.all()):
        raise ServiceUnavailable(
            "the embedding model returned a vector that is zero or not finite."
        )
    return np.asarray(vectors / norms, np.float32)


def check_dimensions(vector: Vectors, dimensions: int) -> None:
    """Raise `ServiceUnavailable` unless `vector` has exactly `dimensions` components."""
    if vector.shape != (dimensions,):
        raise ServiceUnavailable(
            f"the embedding model returned a vector of {vector.size} dimensions, not {dimensions}."
        )


def build_model_changed_error(source: str) -> ServiceUnavailable:
    """Return the error for a `source` (a server or a directory) whose model was replaced."""
    return ServiceUnavailable(
        f"{source} now has a different model than the index was built with.",
        "Restore that model, or run `sightline install` to build an index with this one.",
    )
