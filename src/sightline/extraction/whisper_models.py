"""Downloads a Whisper model, and converts OpenAI's weights to CTranslate2's format once.

CTranslate2's converter needs PyTorch, which takes gigabytes. For Whisper it only renames and
concatenates arrays, which NumPy does here.
"""

import fcntl
import json
import shutil
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_hexdigest

from sightline.embedding.hub_timeouts import clamp_hub_timeouts
from sightline.errors import BadConfig, ServiceUnavailable, require_extra

with require_extra("whisper"):
    import huggingface_hub as hub
    import numpy as np
    from ctranslate2.specs import WhisperSpec
    from safetensors.numpy import load_file

_CTRANSLATE2_WEIGHTS, _SAFETENSORS_WEIGHTS = "model.bin", "model.safetensors"
_PREPROCESSING_FILES = ("tokenizer.json", "preprocessor_config.json")
_DOWNLOAD_PATTERNS = [
    _CTRANSLATE2_WEIGHTS,
    _SAFETENSORS_WEIGHTS,
    *_PREPROCESSING_FILES,
    "config.json",
    "generation_config.json",
    "vocabulary.*",
]
_TIMESTAMP_TOKEN_COUNT = 1501


def prepare_model(name: str) -> str:
    """Return a directory that faster-whisper can load. A sandbox task.

    `name` is a model on the hub, or the absolute path of a directory.
    """
    source = Path(name) if Path(name).is_absolute() else _download_model(name)
    if not _is_complete(source):
        hint = "Use a model such as openai/whisper-small, or a directory with its files."
        raise BadConfig(f"files.transcription.model: {name} is not a Whisper model.", hint)
    if (source / _CTRANSLATE2_WEIGHTS).exists():
        return str(source)
    weights = (source / _SAFETENSORS_WEIGHTS).resolve()
    version = xxh3_64_hexdigest(f"{weights} {weights.stat().st_mtime_ns}".encode())
    try:
        cache = hub.cached_assets_path("sightline", "whisper", version)
        with (cache / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (cache / "model").exists():
                (cache / "unfinished").mkdir(exist_ok=True)
                _convert_model(source, cache / "unfinished")
                (cache / "unfinished").rename(cache / "model")
    except OSError as error:
        message = f"cannot store the model {name}: {error.strerror}."
        raise ServiceUnavailable(message, "HF_HOME sets the cache directory.") from None
    return str(cache / "model")


def _download_model(name: str) -> Path:
    """Return the directory of the hub model `name`, from the cache if it is complete there."""
    clamp_hub_timeouts()
    for offline in (True, False):
        try:
            directory = Path(
                hub.snapshot_download(
                    name, allow_patterns=_DOWNLOAD_PATTERNS, local_files_only=offline
                )
            )
        except Exception as error:
            cause = type(error).__name__
        else:
            if not offline or _is_complete(directory):
                return directory
    hint = "Check files.transcription.model and the network, or use a local directory."
    raise ServiceUnavailable(f"could not download the model {name}: {cause}.", hint)


def _is_complete(directory: Path) -> bool:
    """Return whether `directory` has all files of a converted or an original model."""

    def has_files(*names: str) -> bool:
        return all(any(directory.glob(name)) for name in ("config.json", *names))

    return has_files(_CTRANSLATE2_WEIGHTS, "tokenizer.json", "vocabulary.*") or has_files(
        _SAFETENSORS_WEIGHTS, "generation_config.json", *_PREPROCESSING_FILES
    )


def _convert_model(source: Path, target: Path) -> None:
    """Write the safetensors model in `source` to `target` as an int8 CTranslate2 model."""
    config, generation, tokenizer = (
        json.loads((source / f"{name}.json").read_bytes())
        for name in ("config", "generation_config", "tokenizer")
    )
    spec = WhisperSpec(
        config["encoder_layers"],
        config["encoder_attention_heads"],
        config["decoder_layers"],
        config["decoder_attention_heads"],
    )
    _Weights(load_file(source / _SAFETENSORS_WEIGHTS)).fill(spec)
    token_ids = tokenizer["model"]["vocab"] | {
        token["content"]: token["id"] for token in tokenizer["added_tokens"]
    }
    tokens = sorted(token_ids, key=token_ids.get)
    tokens += [
        f"<|{step * 0.02:.2f}|>"
        for step in range(_TIMESTAMP_TOKEN_COUNT)
        if "<|0.00|>" not in token_ids
    ]
    spec.register_vocabulary(tokens)
    spec.config.suppress_ids = generation["suppress_tokens"]
    spec.config.suppress_ids_begin = generation["begin_suppress_tokens"]
    spec.config.lang_ids = sorted(generation.get("lang_to_id", {}).values())
    spec.validate()
    spec.optimize(quantization="int8")
    spec.save(str(target))
    for name in _PREPROCESSING_FILES:
        shutil.copyfile(source / name, target / name)


class _Weights:
    """Copies a Transformers checkpoint's arrays into a CTranslate2 model specification."""

    def __init__(self, arrays: dict[str, Any]) -> None:
        self._arrays = {name.removeprefix("model."): array for name, array in arrays.items()}

    def fill(self, spec: Any) -> None:
        self._fill_linear(spec.encoder.conv1, "encoder.conv1")
        self._fill_linear(spec.encoder.conv2, "encoder.conv2")
        spec.decoder.embeddings.weight = self._arrays["decoder.embed_tokens.weight"]
        spec.decoder.projection.weight = self._arrays["decoder.embed_tokens.weight"]
        for stack_name, stack in (("encoder", spec.encoder), ("decoder", spec.decoder)):
            stack.position_encodings.encodings = self._arrays[
                f"{stack_name}.embed_positions.weight"
            ]
            self._fill_layer_norm(stack.layer_norm, f"{stack_name}.layer_norm")
            for layer_index, layer in enumerate(stack.layer):
                prefix = f"{stack_name}.layers.{layer_index}"
                self._fill_attention(layer.self_attention, f"{prefix}.self_attn", ["q", "k", "v"])
                if stack_name == "decoder":
                    self._fill_attention(
                        layer.attention, f"{prefix}.encoder_attn", ["q"], ["k", "v"]
                    )
                self._fill_layer_norm(layer.ffn.layer_norm, f"{prefix}.final_layer_norm")
                self._fill_linear(layer.ffn.linear_0, f"{prefix}.fc1")
                self._fill_linear(layer.ffn.linear_1, f"{prefix}.fc2")

    def _fill_attention(self, spec: Any, name: str, *projection_groups: list[str]) -> None:
        """Fill an attention layer. Each of `projection_groups` is fused into one linear layer."""
        self._fill_layer_norm(spec.layer_norm, f"{name}_layer_norm")
        for linear, projections in zip(spec.linear, [*projection_groups, ["out"]], strict=True):
            self._fill_linear(linear, *(f"{name}.{projection}_proj" for projection in projections))

    def _fill_linear(self, spec: Any, *names: str) -> None:
        weights = {name: self._arrays[f"{name}.weight"] for name in names}
        spec.weight = np.concatenate(list(weights.values()))
        # Whisper's key projections have no bias.
        spec.bias = np.concatenate(
            [
                self._arrays.get(f"{name}.bias", np.zeros(len(weight), weight.dtype))
                for name, weight in weights.items()
            ]
        )

    def _fill_layer_norm(self, spec: Any, name: str) -> None:
        spec.gamma, spec.beta = self._arrays[f"{name}.weight"], self._arrays[f"{name}.bias"]
