"""The result types of `explain`. docs/how-to/explain.md lists the reason codes."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Reason(NamedTuple):
    """One cause, with a stable `code` and an optional `hint` on how to fix it."""

    code: str
    message: str
    hint: str | None = None

    def __str__(self) -> str:
        return " ".join(filter(None, [f"[{self.code}]", self.message, self.hint]))


@dataclass(frozen=True)
class Explanation:
    """Why a document is not found, or its position, with notes that do not affect the outcome."""

    reasons: list[Reason]  # why it is not found
    notes: list[Reason] = field(default_factory=list)
    position: int | None = None  # 1-based; None if not found or if there was no query

    @property
    def found(self) -> bool:
        """Whether the search returns the document or, with no query, a matching one would."""
        return not self.reasons

    def to_json(self) -> dict[str, Any]:
        return {
            "found": self.found,
            "position": self.position,
            "reasons": [reason._asdict() for reason in self.reasons],
            "notes": [note._asdict() for note in self.notes],
        }

    def __str__(self) -> str:
        summary = "It is indexed, and this user may see it." if self.found else "Not found:"
        if self.position:
            summary = f"Found, as result {self.position:,}."
        reasons = (f"  {reason}" for reason in self.reasons)
        return "\n".join([summary, *reasons, *(f"note: {note}" for note in self.notes)])
