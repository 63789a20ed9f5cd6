"""The [embedding] table of sightline.toml, and the identity of the model that it resolves to."""

import hashlib
import json
import math
from dataclasses import replace
from os.path import expanduser, isdir
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt
from pydantic.dataclasses import dataclass

from sightline.config.validation import FORBID_EXTRA_FIELDS, ConfigSection, Url, validate_url
from sightline.errors import BadConfig, quote_value

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
EMBEDDING_KEY_VARIABLE = "SIGHTLINE_EMBEDDING_KEY"
# A distance between unit vectors: more than hardware and batching cause, less than another model.
_PROBE_TOLERANCE = 0.2

Provider = Literal["local", "tei", "openai"]
Name = Annotated[str, Field(min_length=1, max_length=1000, pattern=r"^\P{Cc}*$")]
Prefix = Annotated[str, Field(max_length=1000)]


@dataclass(frozen=True, kw_only=True, config=FORBID_EXTRA_FIELDS)
class Embedding(ConfigSection):
    """The embedding model. See docs/how-to/embedding.md.

    Args:
        provider: `local` runs an ONNX model in this process; `tei` and `openai` call `url`.
        model: For `local`, a name on the Hugging Face hub or a directory. For `openai`, the name to
            send. For `tei`, the server's own if omitted, and checked against it if given.
        url: The server's address. For `openai` it ends in `/v1`.
        revision: A commit, tag or branch on the hub. For `tei`, it must equal the server's
            `--revision`, if that has one. On any other server it is a label of your own.
        file: The ONNX file in a local model. By default `onnx/model_quantized.onnx`, else
            `onnx/model.onnx`, else either without `onnx/`.
        pooling: A local model's pooling. The default is read from its files.
        max_tokens: The maximum length of one input, for `local` and `openai`. See
            docs/how-to/embedding.md#long-texts.
        dimensions: The number of leading dimensions to keep; by default all. Use it only with a
            model that is trained for that, such as Qwen3-Embedding.
        query_instruction: A prefix for each query, such as `"query: "` for E5.
        document_prefix: A prefix for each document, such as `"passage: "`.

    Raises:
        BadConfig: A field is unknown or invalid, or does not apply to `provider`.

    Example:
        Embedding(provider="tei", url="http://localhost:8080")
    """

    section_name = "embedding"

    provider: Provider = "local"
    model: Name = DEFAULT_MODEL
    url: Url | None = None
    revision: Name | None = None
    file: Name | None = None
    pooling: Literal["mean", "cls", "last_token"] | None = None
    max_tokens: Annotated[int, Field(ge=32, le=1_000_000)] | None = None
    dimensions: PositiveInt | None = None
    query_instruction: Prefix | None = None
    document_prefix: Prefix = ""

    def __post_init__(self) -> None:
        inapplicable_fields = {
            "local": ["url"],
            "tei": ["file", "pooling", "max_tokens"],
            "openai": ["file", "pooling"],
        }
        for name in inapplicable_fields[self.provider]:
            if getattr(self, name) is not None:
                message = f"embedding.{name} does not apply to the provider {self.provider!r}."
                raise BadConfig(message, "Remove it, or set embedding.provider.")
        if self.provider != "local":
            validate_url("embedding.url", self.url or "", EMBEDDING_KEY_VARIABLE)
        if self.file is not None and (Path(self.file).is_absolute() or ".." in self.file):
            raise BadConfig(
                f"embedding.file must be a path inside the model, not {quote_value(self.file)}.",
                "Write a relative path, such as onnx/model.onnx.",
            )

    def resolve_model_path(self, base_directory: Path) -> Self:
        """Return these settings with `model` resolved against `base_directory`, if it is a
        directory.
        """
        if self.provider != "local":
            return self
        directory = base_directory / expanduser(self.model)  # noqa: PTH111 (pathlib raises on a bad name)
        if self.model.startswith((".", "~")) or isdir(directory):  # noqa: PTH112
            return replace(self, model=str(directory.absolute()))
        return self


class ModelIdentity(BaseModel):
    """Identifies a vector space, and lets another process load the same model.

    The field names are stored JSON keys.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    provider: Provider
    model: str  # a name, or a directory's absolute path
    url: str | None = None
    revision: str | None = None
    file: str | None = None
    pooling: str | None = None
    normalisation: Literal["l2"] = "l2"
    max_tokens: int | None = None  # of one input; None where the server decides
    native_dimensions: int
    dimensions: int  # the number of leading dimensions that are stored
    query_instruction: str = ""
    document_prefix: str = ""
    # The normalized start of a server's vector for a fixed text, since a name may be reused.
    probe: tuple[float, ...] = Field(default=(), repr=False)

    @property
    def is_local_directory(self) -> bool:
        return self.provider == "local" and Path(self.model).is_absolute()

    @property
    def vector_space_digest(self) -> str:
        """A digest of every field but the model's location and `probe`, whose last digits vary."""
        location_fields = {"url", "model"} if self.is_local_directory else {"url"}
        fields = self.model_dump(exclude={"probe", *location_fields}, exclude_defaults=True)
        return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:32]

    def has_same_vector_space(self, other: Self) -> bool:
        """Compare digests and probes, which also detects a new model served under an old name."""
        return self.vector_space_digest == other.vector_space_digest and self.is_probe_close(
            other.probe
        )

    def is_probe_close(self, probe: tuple[float, ...]) -> bool:
        """Return whether `probe` is within `_PROBE_TOLERANCE` of this model's."""
        return len(probe) == len(self.probe) and math.dist(probe, self.probe) <= _PROBE_TOLERANCE
