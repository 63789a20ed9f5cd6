"""Runs an ONNX model in this process.

Each fragment is run alone, on one core. A quantized model scales its activations by the largest in
the batch, so batching would make a vector depend on the other inputs. It also avoids padding, and a
query runs immediately on its caller's thread, whatever else is being embedded.
"""

import math
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from tokenizers import Tokenizer

from sightline.config.embedding import ModelIdentity
from sightline.deadline import Deadline
from sightline.embedding.model_files import resolve_model_directory
from sightline.embedding.protocols import TextFragment, Vectors, check_deadline
from sightline.errors import ServiceUnavailable

_POOLED_OUTPUT = "sentence_embedding"
_LOG_SEVERITY_FATAL = 4


class OnnxModel:
    """The `EmbeddingModel` of the provider "local"."""

    def __init__(self, identity: ModelIdentity) -> None:
        assert identity.file and identity.max_tokens
        self._max_tokens = identity.max_tokens
        self._pooling = identity.pooling
        directory = resolve_model_directory(identity)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # With no thread pool, no thread spins while idle.
        options.log_severity_level = _LOG_SEVERITY_FATAL
        try:
            self._tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
            self._tokenizer.no_padding()
            self._tokenizer.no_truncation()
            self._tokenizer.encode_special_tokens = True  # A typed "[SEP]" stays ordinary text.
            self._session = onnxruntime.InferenceSession(
                directory / identity.file, options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # onnxruntime's errors have no narrower base
            raise ServiceUnavailable(f"the embedding model cannot be loaded: {error}") from None
        output_names = [output.name for output in self._session.get_outputs()]
        self._output_name = _POOLED_OUTPUT if _POOLED_OUTPUT in output_names else output_names[0]
        self._input_names = {model_input.name for model_input in self._session.get_inputs()}
        self._empty_kv_cache = _build_empty_kv_cache(self._session)

    def embed(
        self, fragments: list[TextFragment], prefix: str, deadline: Deadline
    ) -> Iterable[tuple[TextFragment, Vectors]]:
        def run_job(job: tuple[TextFragment, list[int]]) -> tuple[TextFragment, Vectors]:
            check_deadline(deadline)
            return job[0], self._run_inference(job[1])

        jobs = self._tokenize(fragments, prefix, deadline)
        if len(fragments) == 1:
            return map(run_job, jobs)
        with ThreadPoolExecutor(_count_cores(), "sightline-embed") as pool:
            return list(pool.map(run_job, jobs))

    def _tokenize(
        self, fragments: list[TextFragment], prefix: str, deadline: Deadline
    ) -> Iterator[tuple[TextFragment, list[int]]]:
        """Yield each fragment with its token ids, splitting those that exceed the token limit."""
        for fragment in fragments:
            check_deadline(deadline)
            encoding = self._tokenizer.encode(prefix + fragment.text)
            if len(encoding) <= self._max_tokens:
                yield fragment, encoding.ids
            else:
                # A 10% margin, since the parts have unequal token counts.
                part_count = math.ceil(1.1 * len(encoding) / self._max_tokens)
                yield from self._tokenize(fragment.split(part_count), prefix, deadline)

    def _run_inference(self, token_ids: list[int]) -> Vectors:
        """Return the pooled vector of `token_ids`."""
        ids = np.array([token_ids], np.int64)
        supported_inputs = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
            "position_ids": np.arange(ids.size, dtype=np.int64)[None],
        }
        feed = {
            name: value for name, value in supported_inputs.items() if name in self._input_names
        }
        try:
            (output,) = self._session.run([self._output_name], feed | self._empty_kv_cache)
        except Exception as error:  # Its message may quote a token.
            message = f"the embedding model failed to run ({type(error).__name__})."
            raise ServiceUnavailable(message, "Check embedding.file and max_tokens.") from None
        states: Vectors = output[0].astype(np.float32, copy=False)
        if states.ndim == 1:
            return states
        if self._pooling == "mean":
            return np.asarray(states.mean(axis=0))
        return np.array(states[0 if self._pooling == "cls" else -1])


def _build_empty_kv_cache(session: Any) -> dict[str, Any]:
    """Return empty `past_key_values` inputs, which the export of a decoder such as Qwen3
    requires.
    """
    return {
        cache.name: np.zeros(
            (1, cache.shape[1], 0, cache.shape[3]),
            np.float16 if cache.type == "tensor(float16)" else np.float32,
        )
        for cache in session.get_inputs()
        if cache.name.startswith("past_key_values.")
    }


def _count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
