"""The [files] table of sightline.toml. See docs/how-to/files.md."""

import re
from dataclasses import field
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import Field
from pydantic.dataclasses import dataclass

from sightline.config.settings import Seconds
from sightline.config.validation import FORBID_EXTRA_FIELDS, ConfigSection, Url, validate_url
from sightline.errors import BadConfig, quote_value

TRANSCRIPTION_KEY_VARIABLE = "SIGHTLINE_TRANSCRIPTION_KEY"
MEGABYTE = 2**20

_HOST_AND_PORT = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|((?:[\w-]{1,63}\.?)++)):(\d{1,5})", re.ASCII)

Megabytes = Annotated[float, Field(gt=0, le=1_000_000)]
MemoryMegabytes = Annotated[int, Field(ge=128, le=1_000_000)]


@dataclass(frozen=True, kw_only=True, config=FORBID_EXTRA_FIELDS)
class Transcription(ConfigSection):
    """Speech recognition, by Whisper on this machine or at an OpenAI-compatible endpoint.

    Args:
        provider: `local` or `openai`.
        model: By default `openai/whisper-small` locally, `gpt-transcribe` at api.openai.com, and
            `whisper-1` at other endpoints. A change does not transcribe stored recordings again.
        url: Required for `openai`, such as `https://api.openai.com/v1`.
        language: A Whisper code such as `en`. By default it is detected for each clip, which can
            fail on short speech.
    """

    section_name = "files.transcription"

    provider: Literal["local", "openai"] = "local"
    model: Annotated[str, Field(pattern=r"^[^\x00]+$")] | None = None
    url: Url | None = None
    language: Annotated[str, Field(pattern=r"^[a-z]{2,3}$")] | None = None

    def __post_init__(self) -> None:
        if (self.provider == "openai") != (self.url is not None):
            raise BadConfig('files.transcription.url and provider = "openai" go together.')
        if self.url is not None:
            validate_url("files.transcription.url", self.url, TRANSCRIPTION_KEY_VARIABLE)

    @property
    def model_name(self) -> str:
        """`model`, or the default of the provider and its `url`."""
        if self.model or self.url is None:
            return self.model or "openai/whisper-small"
        # OpenAI shuts whisper-1 down on 2027-02-26. Compatible servers keep it as an alias.
        is_openai = f".{urlsplit(self.url).hostname}".endswith(".api.openai.com")
        return "gpt-transcribe" if is_openai else "whisper-1"


@dataclass(frozen=True, kw_only=True, config=FORBID_EXTRA_FIELDS)
class Files(ConfigSection):
    """Text extraction from files and recordings. A megabyte is 1,048,576 bytes.

    See docs/how-to/files.md.

    Args:
        folder: The directory that contains every path, also after symlinks are resolved. Without
            it, only `bytea` is read.
        clamd: The absolute path of the virus scanner's Unix socket, or `host:port`. Without it,
            nothing is scanned.
        scan_seconds: The timeout of a scan.
        file_megabytes: The maximum size of a document.
        file_seconds: The timeout for extracting one.
        file_memory_megabytes: The memory limit for extracting one and for Tesseract, and the
            maximum uncompressed size of its XML.
        ocr_languages: Tesseract's names for the languages of scanned pages. `[]` turns OCR off.
        ocr_seconds: The timeout for the OCR of one document. Finished pages are kept.
        media_megabytes: The maximum size of a recording.
        media_hours: Its maximum duration.
        media_seconds: The timeout for decoding it, and again for transcribing it. A model's
            download is not counted.
        media_memory_megabytes: The memory limit of ffmpeg, and of Whisper.
        transcription: A dict with `provider`, `model`, `url` and `language`.

    Raises:
        BadConfig: A field is unknown or invalid.

    Example:
        Files(folder="/srv/uploads", clamd="/run/clamav/clamd.ctl")
    """

    section_name = "files"

    folder: Path | None = None
    clamd: str | None = None
    scan_seconds: Seconds = 300
    file_megabytes: Megabytes = 100
    file_seconds: Seconds = 120
    file_memory_megabytes: MemoryMegabytes = 1024
    ocr_languages: tuple[Annotated[str, Field(pattern=r"^\w+(/\w+)?$")], ...] = ("eng",)
    ocr_seconds: Seconds = 1800
    media_megabytes: Megabytes = 4000
    media_hours: Annotated[float, Field(gt=0, le=100)] = 6
    media_seconds: Seconds = 43_200
    media_memory_megabytes: MemoryMegabytes = 8192
    transcription: Transcription = field(default_factory=Transcription)

    def __post_init__(self) -> None:
        if self.clamd is not None:
            parse_clamd_address(self.clamd)


def parse_clamd_address(address: str) -> str | tuple[str, int]:
    """Return `address` as a socket path or a host and port, or raise `BadConfig`."""
    if address.startswith("/"):
        return address
    match = _HOST_AND_PORT.fullmatch(address)
    if not match or not 0 < int(match[3]) < 2**16:
        raise BadConfig(
            "files.clamd must be the absolute path of a Unix socket, or host:port, "
            f"not {quote_value(address.rpartition('@')[2])}."
        )
    return match[1] or match[2], int(match[3])
