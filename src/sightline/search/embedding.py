"""The embed stage: embeds a search's query once for each model that its surfaces use."""

import logging
import threading
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from sightline.config.embedding import ModelIdentity
from sightline.errors import BadConfig, ServiceUnavailable
from sightline.search.tasks import TaskRunner

if TYPE_CHECKING:
    from sightline.search.passages.query_embedding import QueryEmbedding

_EMBEDDER_ERRORS = (ServiceUnavailable, BadConfig)

log = logging.getLogger("sightline")


class QueryEmbeddings:
    """The embeddings of `text` by model. `timeout` limits each call to an embedder."""

    def __init__(self, text: str, timeout: float) -> None:
        self._text = text
        self._timeout = timeout
        self._embeddings: dict[ModelIdentity, QueryEmbedding | None] = {}
        self._lock = threading.Lock()

    def embed_all(self, models: Sequence[ModelIdentity | None], tasks: TaskRunner) -> None:
        """Embed the text for each distinct one of `models`, which has an item for each surface.

        An embedding server is abandoned if it delays surfaces that do not use it. A local model
        gets the whole timeout, because a process's first search has to load it.
        """
        if not any(models):
            return
        distinct_models = [model for model in dict.fromkeys(models) if model]
        remote_models = [model for model in distinct_models if model.url]
        functions = {
            model: partial(_import_embedding_class(), model, self._text, self._timeout)
            for model in remote_models
        }
        has_other_surfaces = any(model not in remote_models for model in models)
        for model, outcome in tasks.run_tasks(
            functions, _EMBEDDER_ERRORS, has_other_surfaces
        ).items():
            self._record_outcome(model, outcome)
        for model in distinct_models:
            self.get_embedding(model)

    def get_embedding(self, model: ModelIdentity) -> "QueryEmbedding | None":
        """Return the embedding, computed now if necessary, or None if the embedder failed."""
        if model not in self._embeddings:
            with self._lock:
                if model not in self._embeddings:
                    try:
                        embedding = _import_embedding_class()(model, self._text, self._timeout)
                        self._record_outcome(model, embedding)
                    except _EMBEDDER_ERRORS as error:
                        self._record_outcome(model, error)
        return self._embeddings[model]

    def _record_outcome(self, model: ModelIdentity, outcome: "QueryEmbedding | Exception") -> None:
        if isinstance(outcome, Exception):
            log.warning("model %s: searching by words alone: %s", model.model, outcome)
            self._embeddings[model] = None
        else:
            self._embeddings[model] = outcome


def _import_embedding_class() -> "type[QueryEmbedding]":
    """Import it on demand, because it imports NumPy."""
    from sightline.search.passages.query_embedding import QueryEmbedding

    return QueryEmbedding
