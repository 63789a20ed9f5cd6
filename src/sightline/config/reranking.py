"""The [reranking] table of sightline.toml."""

from typing import Annotated

from pydantic import Field
from pydantic.dataclasses import dataclass

from sightline.config.validation import FORBID_EXTRA_FIELDS, ConfigSection, Url, validate_url

RERANKING_KEY_VARIABLE = "SIGHTLINE_RERANKING_KEY"


@dataclass(frozen=True, kw_only=True, config=FORBID_EXTRA_FIELDS)
class Reranking(ConfigSection):
    """A cross-encoder that reorders the best passages of long content.

    Args:
        url: A Text Embeddings Inference server.
        passages: How many passages a search sends for each surface, from 2 to the server's
            `--max-client-batch-size` or 200. The time grows in proportion.

    Raises:
        BadConfig: A field is unknown or invalid.

    Example:
        Reranking(url="http://127.0.0.1:8081")
    """

    section_name = "reranking"

    url: Url
    passages: Annotated[int, Field(ge=2, le=200)] = 16

    def __post_init__(self) -> None:
        validate_url("reranking.url", self.url, RERANKING_KEY_VARIABLE)
