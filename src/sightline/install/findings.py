"""The findings that `check` reports."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

Level = Literal["error", "warning", "note"]


class Diagnostic(NamedTuple):
    """The result of one check, before it is attributed to a surface."""

    level: Level
    message: str
    hint: str | None = None


@dataclass(frozen=True)
class Finding:
    """An error, warning or note about `surface`, or about the whole configuration if it is None."""

    surface: str | None
    level: Level
    message: str
    hint: str | None = None

    def __str__(self) -> str:
        prefix = self.surface and f"surface.{self.surface}:"
        return " ".join(filter(None, [prefix, self.message, self.hint]))
