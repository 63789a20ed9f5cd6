"""The parsed query that engines and the highlighter share, and the points of each match type."""

from collections.abc import Sequence
from enum import IntEnum, auto
from typing import NamedTuple

from sightline.analysis.tokenizer import select_accented, split_words
from sightline.config.surface import MatchMode


class MatchType(IntEnum):
    """How a term was matched, from worst to best."""

    TWO_TYPOS = 1
    TYPO = 2
    PREFIX = 3
    SYNONYM = 4  # or another spacing, or a substring
    STEM = 5  # or a subword, or a word with other accents
    EXACT = 6


# Indexed by match type. The last word may be incomplete, so for it a prefix match scores like a
# stem match, and inexact matches lose fewer points. A word in the platform's synonym dictionary
# counts as complete. A tenant's dictionary is ignored, since the points apply to every tenant.
_COMPLETE_TERM_POINTS = (1, 2, 5, 6, 7, 10)
_PREFIX_TERM_POINTS = (1, 2, 9, 9, 9, 10)


class Term(NamedTuple):
    """A phrase of adjacent tokens, and the inexact matches that it allows."""

    tokens: tuple[str, ...]
    word_to_stem: str = ""  # a normalized word whose stem also matches
    is_prefix: bool = False  # whether the last token may be incomplete
    max_typos: int = 0
    is_quoted: bool = False
    is_synonym: bool = False
    tenants: tuple[str, ...] = ()  # if not empty, the term applies only to their documents
    is_derived: bool = False  # a synonym that a rule made from the typed text, not a dictionary
    can_split: bool = False  # whether its other segmentations match: see `segmentation`
    has_wildcard: bool = False  # it was typed with a trailing *, so it is never a stop word
    spelling: str = ""  # its normalized text. A typed term in plain ASCII has none.

    @property
    def accented_words(self) -> tuple[str, ...]:
        """The words of `spelling` that a document must spell alike to have the term as typed."""
        return () if self.spelling.isascii() else select_accented(split_words(self.spelling)[1::2])

    def resolve_match_type(self, match_type: MatchType) -> MatchType:
        """Return SYNONYM if this term came from a dictionary, and otherwise `match_type`."""
        return MatchType.SYNONYM if self.is_synonym else match_type


class ClauseRole(IntEnum):  # A plain Enum is hashed in Python, which slows every clause lookup.
    """Whether a document needs a clause. Every clause that matches can add to the score."""

    REQUIRED = auto()
    OPTIONAL = auto()  # if the query has no required clause, some optional clause must match
    STOP_WORD = auto()  # neither necessary nor sufficient; never the role of every clause


class Clause(NamedTuple):
    """Alternative terms. The clause matches a document that has any of them."""

    terms: tuple[Term, ...]
    role: ClauseRole = ClauseRole.REQUIRED

    @property
    def is_quoted(self) -> bool:
        return any(term.is_quoted for term in self.terms)

    def get_points(self, match_type: MatchType) -> int:
        """Return the points for `match_type`. Their sum compares results across surfaces."""
        last_term = next(t for t in reversed(self.terms) if not (t.tenants or t.is_derived))
        return (_PREFIX_TERM_POINTS if last_term.is_prefix else _COMPLETE_TERM_POINTS)[
            match_type - 1
        ]


class BooleanQuery(NamedTuple):
    """Clauses in the order typed, and terms that a document must not match.

    The parser makes every clause required. `match_modes.apply_match_mode` sets the other roles.
    """

    clauses: Sequence[Clause] = ()
    excluded: Sequence[Term] = ()
    match_mode: MatchMode = "all"
    # If true, the query is a question about long content, and is ranked by BM25 over stems.
    natural_language: bool = False
    min_optional_count: int = 0  # of the optional clauses that must match, if more than usual
    allows_typos: bool = True  # for an engine that has its own rules, and ignores `Term.max_typos`
    has_and_operator: bool = False  # if so, every content word is required under any match mode
    # In an order by relevance, the documents that have all these phrases precede the others.
    preferred_phrases: Sequence[tuple[str, ...]] = ()
