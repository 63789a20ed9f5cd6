"""What `Sightline.suggest` returns."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class Suggestion:
    """A query that has at least one result for the user."""

    text: str  # the whole query, as plain text that is not escaped


@dataclass(frozen=True, slots=True)
class Suggestions:
    """The suggestions for one query, best first. `degraded` is as in `Page`."""

    suggestions: list[Suggestion] = field(default_factory=list)
    degraded: list[str] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        body: dict[str, Any] = {"suggestions": [{"text": item.text} for item in self.suggestions]}
        if self.degraded:
            body["degraded"] = self.degraded
        return body
