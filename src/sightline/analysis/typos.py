"""Typo matching: which tokens allow typos, how many, and which words are within that distance."""

from collections.abc import Collection

from rapidfuzz.distance import OSA
from rapidfuzz.process import extract

from sightline.analysis.query import MatchType
from sightline.analysis.tokenizer import is_unspaced

# Only this many terms match with typos, which bounds the cost of a pasted paragraph.
MAX_FUZZY_TERMS = 12
# The shortest tokens that allow one typo and two.
_MIN_LENGTHS = (5, 9)
_LOOSE_MIN_LENGTHS = (4, 7)
_MAX_FUZZY_TOKEN_LENGTH = 40


def supports_typos(token: str) -> bool:
    """Return whether `token` can have a typo or correct one. A number, id or emoji cannot."""
    if len(token) > _MAX_FUZZY_TOKEN_LENGTH or token.isascii():
        return len(token) <= _MAX_FUZZY_TOKEN_LENGTH and token.isalpha()
    # `isalpha` is false for a word whose vowels are combining marks.
    return (
        token[0].isalpha()
        and not is_unspaced(token)
        and not any(map(_is_identifier_character, token))
    )


def get_max_typos(token: str, is_loose: bool = False) -> int:
    """Return the edit distance that a query `token` allows: 0, 1 or 2, by its length."""
    one_typo_length, two_typos_length = _LOOSE_MIN_LENGTHS if is_loose else _MIN_LENGTHS
    return supports_typos(token) * (
        (len(token) >= one_typo_length) + (len(token) >= two_typos_length)
    )


def find_typo_matches(
    query_token: str, candidates: Collection[str], max_typos: int
) -> dict[str, MatchType]:
    """Return the `candidates` at an edit distance of 1 to `max_typos` from `query_token`.

    A transposition of adjacent characters is one edit.
    """
    return {
        token: MatchType.TYPO if distance == 1 else MatchType.TWO_TYPOS
        for token, distance, _ in extract(
            query_token, candidates, scorer=OSA.distance, score_cutoff=max_typos, limit=None
        )
        if distance and supports_typos(token)
    }


def _is_identifier_character(character: str) -> bool:
    return character.isdigit() or character in "+#"
