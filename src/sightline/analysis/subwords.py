"""Extra indexed words: get, user and id for getUserId; wifi for wi-fi; ab77 for AB-77."""

import re
import string
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import regex

from sightline.analysis.segmentation import has_digit, is_code
from sightline.analysis.tokenizer import APOSTROPHES, LETTER, memoize, normalize_word, split_words

# Includes the zero-width space and the other invisible characters that end a word.
_JOINER = re.compile(rf"[\-‐‑_{APOSTROPHES}\u200b\u2061-\u2064]")
_LETTER_RUN = rf"[[{LETTER}\p{{M}}]--\p{{N}}]++"
# Without (*SKIP), a compound that ends in a digit would be retried from each of its parts.
_COMPOUND = regex.compile(
    rf"(?<![{LETTER}\p{{M}}]) {_LETTER_RUN} (?:{_JOINER.pattern} {_LETTER_RUN})++ (*SKIP) (?!\d)",
    regex.VERBOSE | regex.V1,
)
_CODE_PART = rf"[{LETTER}\p{{M}}]++"
_CODE = regex.compile(
    rf"(?<![{LETTER}\p{{M}}]) {_CODE_PART} (?:{_JOINER.pattern} {_CODE_PART})++",
    regex.VERBOSE | regex.V1,
)
_CAMEL_CASE_SEGMENT = regex.compile(
    r"(?:\p{Lu}\p{M}*)+s?(?![\p{Ll}\p{M}]) | \p{Lu}?\p{M}*\p{Ll}[\p{Ll}\p{M}]* | \d+",
    regex.VERBOSE,
)
_ASCII_CAMEL_CASE_SEGMENT = re.compile(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+|[0-9]+")  # twice as fast
# A word with several groups of digits is a hash, whose segments are meaningless.
_DIGIT_GROUPS = regex.compile(r"\d\D++\d")
# A run that is not just one lowercase or capitalized word.
_IRREGULAR_RUN = re.compile(r" ([A-Z]?+[a-z]*+[^ ]+)")
_MAX_IDENTIFIER_LENGTH = 100
_ASCII_JOINERS = b"-_'`"
# The bytes that are never part of a word or a compound. An asterisk can start a keycap emoji.
_SEPARATORS = bytes(
    byte
    for byte in (string.punctuation + string.whitespace).encode()
    if byte not in _ASCII_JOINERS + b"+#*"
)
SEPARATORS_TO_SPACES = bytes.maketrans(_SEPARATORS, b" " * len(_SEPARATORS))


class Subword(NamedTuple):
    """A normalized subword, and its offsets in the source text."""

    start: int
    end: int
    word: str


def join_compound(text: str) -> str:
    """Return wifi for wi-fi, dont for don't and ab77 for AB-77, or "" for any other `text`."""
    if _COMPOUND.fullmatch(text):
        return _remove_joiners(text)
    return code if _CODE.fullmatch(text) and is_code(code := _remove_joiners(text)) else ""


def find_subword_prefix_candidates(text: str, prefixes: Iterable[str]) -> Iterator[Subword]:
    """Yield a superset of the subwords of `text` that start with one of `prefixes`."""
    runs = _split_into_runs(text).split(" ")
    if text.isascii():
        joined_runs = _split_into_runs(text.lower(), _ASCII_JOINERS).split(" ")
        run_indexes = {
            index for prefix in prefixes for index, run in enumerate(joined_runs) if prefix in run
        }
        runs = [runs[index] for index in sorted(run_indexes)]
    offset = 0
    for run in _IRREGULAR_RUN.findall(" ".join(["", *runs])):
        offset = text.find(run, offset)
        for start, end, word in _find_subwords(run):
            yield Subword(offset + start, offset + end, word)
        offset += len(run)


def join_subwords(text: str) -> str:
    """Return all subwords of `text`, separated by spaces."""
    runs = _IRREGULAR_RUN.findall(_split_into_runs(text))
    return " ".join([word for run in runs for _, _, word in _find_subwords(run)])


def _remove_joiners(compound: str) -> str:
    return normalize_word(_JOINER.sub("", compound))


def _split_into_runs(text: str, deleted_bytes: bytes = b"") -> str:
    """Return `text` with a leading space, separators as spaces, and no `deleted_bytes`."""
    return f" {text}".encode().translate(SEPARATORS_TO_SPACES, deleted_bytes).decode()


def find_run_subwords(run: str) -> tuple[tuple[int, int, str], ...]:
    """Return the start, end and text of each joined compound and identifier segment in `run`."""
    subwords = []
    if _JOINER.search(run):
        subwords += [
            (*match.span(), _remove_joiners(match[0])) for match in _COMPOUND.finditer(run)
        ]
        for match in _CODE.finditer(run) if has_digit(run) else ():
            if is_code(code := _remove_joiners(match[0])):
                subwords.append((*match.span(), code))
    offset = 0
    for index, part in enumerate(split_words(run)):
        if index % 2 and not (part.isdecimal() or (part.isalpha() and part[1:].islower())):
            subwords += split_identifier(part, offset)
        offset += len(part)
    return tuple(subwords)


_find_subwords = memoize(find_run_subwords)


def split_identifier(word: str, offset: int) -> list[tuple[int, int, str]]:
    """Split getUserId into get, user and id; return python for python3, and c for c++.

    Each segment has its start and end in a text that has `word` at `offset`.
    """
    if len(word) > _MAX_IDENTIFIER_LENGTH or _DIGIT_GROUPS.search(word):
        return []
    pattern = _ASCII_CAMEL_CASE_SEGMENT if word.isascii() else _CAMEL_CASE_SEGMENT
    min_length = 1 if word.endswith(("+", "#", "＋", "＃")) else 2
    return [
        (offset + match.start(), offset + match.end(), normalize_word(segment))
        for match in pattern.finditer(word)
        if min_length <= len(segment := match[0]) < len(word)
    ]
