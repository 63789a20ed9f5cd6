"""Reads chat history: one JSON object a line, gzipped if the file's name ends in .gz."""

import gzip
import zlib
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, ValidationError, field_validator

from sightline.errors import BadConfig


class Message(NamedTuple):
    """One chat message. The field names are the keys in the file."""

    channel: str
    author: str
    at: datetime
    text: str


class _MessageModel(BaseModel, coerce_numbers_to_str=True):
    """Validates one line."""

    channel: str
    author: str
    at: datetime
    text: str

    @field_validator("at", mode="before")
    @classmethod
    def _parse_timestamp(cls, at: object) -> object:
        # pydantic would parse "20160626" as a Unix timestamp.
        return datetime.fromisoformat(at.strip()) if isinstance(at, str) else at


def read_history(path: Path) -> Iterator[Message]:
    """Yield the messages in `path`. Raise `BadConfig` if it is unreadable or malformed."""
    open_file = gzip.open if path.suffix == ".gz" else open
    try:
        with open_file(path, "rt", encoding="utf-8-sig") as lines:
            for line_number, line in enumerate(lines, start=1):
                if line.strip():
                    yield _parse_message(line, path, line_number)
    except UnicodeDecodeError:
        hint = "Save it as UTF-8; if it is gzipped, end its name in .gz."
        raise BadConfig(f"{path} is not UTF-8 text.", hint) from None
    except (OSError, EOFError, zlib.error) as error:
        raise BadConfig(f"cannot read {path}: {error}.") from None


def _parse_message(line: str, path: Path, line_number: int) -> Message:
    """Parse one line. A time with no zone is UTC."""
    try:
        parsed = _MessageModel.model_validate_json(line)
    except ValidationError as error:
        detail = error.errors()[0]
        cause = ": ".join([*map(str, detail["loc"]), detail["msg"]])
        hint = 'Each line is {"channel": ..., "author": ..., "at": ..., "text": ...}.'
        raise BadConfig(f"{path}, line {line_number}: {cause}.", hint) from None
    # Postgres cannot store NUL.
    channel, author, text = (
        value.replace("\0", "") for value in (parsed.channel, parsed.author, parsed.text)
    )
    return Message(channel, author, parsed.at.replace(tzinfo=parsed.at.tzinfo or UTC), text)
