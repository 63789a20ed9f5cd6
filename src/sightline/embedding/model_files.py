"""Locates a local model's files, and reads its pooling mode and token limit from them."""

import hashlib
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

import xxhash

from sightline.config.embedding import Embedding, ModelIdentity
from sightline.embedding import hub
from sightline.embedding.protocols import build_model_changed_error
from sightline.errors import BadConfig, ServiceUnavailable, quote_value, suggest_name

_DEFAULT_ONNX_FILES = (
    "onnx/model_quantized.onnx",
    "onnx/model.onnx",
    "model_quantized.onnx",
    "model.onnx",
)
_REQUIRED_FILES = ("config.json", "tokenizer.json")
_CONFIG_FILES = (
    *_REQUIRED_FILES,
    "tokenizer_config.json",
    "sentence_bert_config.json",
    "modules.json",
    "1_Pooling/config.json",
)
_POOLING_MODES = {"mean_tokens": "mean", "cls_token": "cls", "lasttoken": "last_token"}
# An ONNX export seldom states its training length. This is the default model's.
_DEFAULT_MAX_TOKENS = 256
# Attention memory is quadratic in a fragment's length, and every core runs one fragment.
_MAX_AUTOMATIC_TOKENS = 2048


def describe_model(settings: Embedding) -> ModelIdentity:
    """Return the identity of the directory or hub model in `settings`, downloading it if needed."""
    model = settings.resolve_model_path(Path.cwd()).model
    if Path(model).is_absolute():
        if settings.revision is not None:
            raise BadConfig(
                "embedding.revision does not apply to a directory, whose revision is its hash."
            )
        directory = Path(model)
        if not directory.is_dir():
            raise BadConfig(f"embedding.model names {directory}, which is not a directory.")
        onnx_file = _select_onnx_file(settings.file, _list_files(directory))
        revision = _hash_model_files(directory, onnx_file)
    else:
        revision, file_names = hub.list_files(model, settings.revision)
        onnx_file = _select_onnx_file(settings.file, file_names)
        directory = hub.download_files(
            model, revision, _select_required_files(onnx_file, file_names)
        )
    try:
        dimensions = int(_read_json(directory, "config.json")["hidden_size"])
        pooling = settings.pooling or _detect_pooling(directory)
        max_tokens = _resolve_max_tokens(directory, settings.max_tokens)
        _reject_dense_layers(directory)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise BadConfig(
            f"the embedding model's configuration files are invalid: {error!r}."
        ) from None
    return ModelIdentity(
        provider="local",
        model=model,
        revision=revision,
        file=onnx_file,
        pooling=pooling,
        max_tokens=max_tokens,
        native_dimensions=dimensions,
        dimensions=dimensions,
    )


def resolve_model_directory(identity: ModelIdentity) -> Path:
    """Return the directory with exactly the files of `identity`, downloading them if needed."""
    assert identity.file and identity.revision
    if not identity.is_local_directory:
        try:
            _, file_names = hub.list_files(identity.model, identity.revision)
            return hub.download_files(
                identity.model, identity.revision, _select_required_files(identity.file, file_names)
            )
        except BadConfig as error:  # The model existed when `identity` was resolved.
            raise ServiceUnavailable(error.message, error.hint) from None
    directory = Path(identity.model)
    if not directory.is_dir():
        raise ServiceUnavailable(f"the embedding model's directory {directory} is missing.")
    if _hash_model_files(directory, identity.file) != identity.revision:
        raise build_model_changed_error(f"the directory {directory}")
    return directory


def _list_files(directory: Path) -> list[str]:
    paths = (path for pattern in ("*", "*/*", "*/*/*") for path in directory.glob(pattern))
    return [path.relative_to(directory).as_posix() for path in paths if path.is_file()]


def _select_onnx_file(onnx_file: str | None, file_names: Collection[str]) -> str:
    """Return `onnx_file`, or a default if it is None, after validating the model's `file_names`."""
    onnx_files = sorted(name for name in file_names if name.endswith(".onnx"))
    if not onnx_files:
        raise BadConfig(
            "the embedding model has no ONNX file.", "Set embedding.model to an ONNX export."
        )
    for name in _REQUIRED_FILES:
        if name not in file_names:
            raise BadConfig(f"the embedding model has no {name}.")
    onnx_file = onnx_file or next(
        (name for name in _DEFAULT_ONNX_FILES if name in onnx_files), "onnx/model.onnx"
    )
    if onnx_file not in onnx_files:
        message = f"the embedding model has no {quote_value(onnx_file)}: set embedding.file."
        raise BadConfig(message, suggest_name(onnx_file, onnx_files))
    return onnx_file


def _select_required_files(onnx_file: str, file_names: Collection[str]) -> list[str]:
    """Return the files that inference needs, including external weights such as model.onnx_data."""
    return sorted(
        name for name in file_names if name in _CONFIG_FILES or name.startswith(onnx_file)
    )


def _hash_model_files(directory: Path, onnx_file: str) -> str:
    """Return a hash of the required files in `directory`, which serves as the model's revision."""
    model_hash = xxhash.xxh3_128()
    try:
        for name in _select_required_files(onnx_file, _list_files(directory)):
            with (directory / name).open("rb") as content:
                file_hash = hashlib.file_digest(content, xxhash.xxh3_128)
            model_hash.update(name.encode() + file_hash.digest())
    except OSError as error:
        raise ServiceUnavailable(f"cannot read {error.filename}: {error.strerror}.") from None
    return model_hash.hexdigest()


def _read_json(directory: Path, name: str) -> Any:
    """Parse the file `name` in `directory`. A missing file counts as an empty object."""
    try:
        return json.loads((directory / name).read_bytes())
    except FileNotFoundError:
        return {}
    except ValueError:
        raise BadConfig(f"the embedding model's {name} is not valid JSON.") from None


def _detect_pooling(directory: Path) -> str:
    """Return the pooling mode from the sentence-transformers files, or else the architecture's."""
    pooling_config = _read_json(directory, "1_Pooling/config.json")
    if not pooling_config:
        architectures = _read_json(directory, "config.json").get("architectures") or []
        is_decoder = any(
            architecture.endswith("CausalLM") or architecture.startswith("Qwen")
            for architecture in architectures
        )
        return "last_token" if is_decoder else "mean"
    flags = [
        key
        for key, is_enabled in pooling_config.items()
        if key.startswith("pooling_mode_") and is_enabled
    ]
    mode = pooling_config.get("pooling_mode") or "+".join(flags).replace("pooling_mode_", "")
    pooling = str(_POOLING_MODES.get(str(mode), mode))
    if pooling not in _POOLING_MODES.values():
        raise BadConfig(f"the embedding model's pooling, {quote_value(mode)}, is not supported.")
    return pooling


def _resolve_max_tokens(directory: Path, configured: int | None) -> int:
    """Return `configured`, or else the training length, capped at what the model accepts."""
    model_limits = [
        _read_json(directory, "config.json").get("max_position_embeddings"),
        _read_json(directory, "tokenizer_config.json").get("model_max_length"),
    ]
    training_length = (
        _read_json(directory, "sentence_bert_config.json").get("max_seq_length")
        or _DEFAULT_MAX_TOKENS
    )
    return int(
        min(
            [configured or min(training_length, _MAX_AUTOMATIC_TOKENS), *filter(None, model_limits)]
        )
    )


def _reject_dense_layers(directory: Path) -> None:
    """Raise `BadConfig` if the model has a dense layer after pooling."""
    for module in _read_json(directory, "modules.json"):
        if module["type"].endswith("Dense"):
            message = "the embedding model has a dense layer that its ONNX file may omit."
            raise BadConfig(message, "Serve it with the provider 'tei'.")
