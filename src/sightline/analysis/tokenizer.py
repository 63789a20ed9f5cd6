"""Splits text into words and folds them to tokens. The package docstring has examples."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, pairwise
from typing import TypeVar

import regex
from tantivy import Filter, TextAnalyzerBuilder, Tokenizer

# The maximum length of a term in a synonym dictionary.
MAX_PHRASE_WORDS = 12
# Unicode normalization sorts combining marks in quadratic time, so a longer word is truncated.
_MAX_NORMALIZED_LENGTH = 256
_MAX_CACHE_ENTRIES = 100_000
_MAX_CACHED_WORD_LENGTH = 40

APOSTROPHES = "'‘’‛ʻʼ´`′＇"
_INVISIBLE = r"\xad\u034f\u200c-\u200f\u2060\ufe00-\ufe0f\ufeff\U000e0100-\U000e01ef"
# Includes Korean, which has spaces but attaches particles to the word.
_UNSPACED = r"[[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Line_Break=SA}ーｰ]&&[\p{L}\p{Nl}]]"
_EMOJI = r"[\p{Extended_Pictographic}\p{Regional_Indicator}]|[#*0-9]\ufe0f?\u20e3"
LETTER = rf"[[\p{{L}}\p{{N}}]--{_UNSPACED}--\p{{Extended_Pictographic}}--[{APOSTROPHES}]]"
# \X also matches a flag, but only by counting back through all the flags before it.
_FLAG = r"\p{Regional_Indicator}{2}[\p{GCB=Extend}\p{GCB=ZWJ}\p{GCB=SpacingMark}]*+"
_WORD = regex.compile(
    rf"""( (?={_UNSPACED}|{_EMOJI}) (?: {_FLAG} | \X )
         | \p{{Latin}} [\#＃] (?!{LETTER})
         | {LETTER} [{LETTER}\p{{M}}{_INVISIBLE}]*+ (?: (?<!\d) [+＋]{{2}} )? )""",
    regex.VERBOSE | regex.V1,
)
_ASCII_WORD = re.compile(r"([A-Za-z]#(?![A-Za-z0-9])|[A-Za-z0-9]++(?:(?<!\d)\+\+)?)")
_NON_ASCII_RUN = re.compile(r"[^ \n!-~][^ \n]*")
_ASCII_FOLD_TABLE = (
    bytes(
        ord(character.lower() if character.isalnum() else " ") for character in map(chr, range(128))
    )
    * 2
)

_IS_UNSPACED = regex.compile(_UNSPACED, regex.V1)

# Spaces from an expanded ligature, the dot left by lowercasing İ, and emoji skin tones.
_IGNORABLE = regex.compile(rf"[{_INVISIBLE}\s\U0001f3fb-\U0001f3ff]|(?<=i)\u0307")
# Accents, Hebrew points and Arabic vowel marks. Indic marks are vowels, and are kept.
_OPTIONAL_MARK = regex.compile(r"[\u0300-\u036f\u0640]|(?=\p{Mn})[\u0591-\u06ff]")
_DIGIT = regex.compile(r"\d")
_ARABIC_VARIANTS = str.maketrans("ٱىیکة", "اييكه")
# For letters such as ø and ł, which Unicode does not decompose.
_ASCII_FOLD_ANALYZER = TextAnalyzerBuilder(Tokenizer.raw()).filter(Filter.ascii_fold()).build()

T = TypeVar("T")


class _WordCache(dict[str, T]):
    """A dict that computes missing entries, and is cleared when full."""

    def __init__(self, function: Callable[[str], T]) -> None:
        self._function = function

    def __missing__(self, word: str) -> T:
        result = self._function(word)
        if len(word) < _MAX_CACHED_WORD_LENGTH:
            if len(self) >= _MAX_CACHE_ENTRIES:
                self.clear()
            self[word] = result
        return result


def memoize(function: Callable[[str], T]) -> Callable[[str], T]:
    """Cache `function` for short words. A length check around `lru_cache` would slow every call."""
    return _WordCache(function).__getitem__


_split_run = memoize(_WORD.split)


def split_words(text: str) -> list[str]:
    """Split `text` into parts, with separators at even indexes and words at odd indexes."""
    if text.isascii():
        return _ASCII_WORD.split(text)
    # Non-ASCII runs are usually few, and only they need the slow pattern.
    parts, previous_end = [""], 0
    for start, end in (*_iter_non_ascii_runs(text), (len(text), len(text))):
        for leading_separator, *rest in (
            _ASCII_WORD.split(text[previous_end:start]),
            _split_run(text[start:end]),
        ):
            parts[-1] += leading_separator
            parts += rest
        previous_end = end
    return parts


def _iter_non_ascii_runs(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each space-delimited run that has a non-ASCII character."""
    previous_end = 0
    for match in _NON_ASCII_RUN.finditer(text):
        offset = match.start()
        yield (
            max(text.rfind(" ", previous_end, offset), text.rfind("\n", previous_end, offset)) + 1,
            match.end(),
        )
        previous_end = match.end()


def normalize_word(word: str) -> str:
    """Return `word` case-folded and NFKC-normalized, with its accents. This is what is stemmed."""
    return word.lower() if word.isascii() else _normalize_non_ascii(word)


def fold_word(word: str) -> str:
    """Return the token of `word`: normalized and without accents. Exact matches compare tokens."""
    return word.lower() if word.isascii() else _fold_non_ascii(word)


def fold_to_ascii(word: str) -> str:
    """Return `word` with each Latin letter replaced by its ASCII equivalent."""
    return "".join(_ASCII_FOLD_ANALYZER.analyze(word))


def normalize_text(text: str) -> str:
    """Return `text` from its first word to its last, with each word normalized."""
    parts = split_words(text)
    parts[1::2] = map(normalize_word, parts[1::2])
    return "".join(parts[1:-1])


def select_accented(words: Iterable[str]) -> tuple[str, ...]:
    """Return the distinct ones of the normalized `words` that folding changes."""
    return tuple(word for word in dict.fromkeys(words) if fold_word(word) != word)


def tokenize(text: str) -> list[str]:
    """Return the token of each word in `text`."""
    return list(map(fold_word, split_words(text)[1::2]))


def tokenize_at_offsets(
    text: str, starts: list[int], word_count: int
) -> tuple[list[str], list[int]]:
    """Tokenize at least `word_count` words from each of `starts`, which are ascending word offsets.

    Returns the tokens and their offsets: token n starts at offsets[2n] and ends at offsets[2n + 1].
    An empty token marks skipped text.
    """
    # Every whitespace-delimited run with an ASCII letter or digit contains a word.
    words_pattern = re.compile(rf"(?:[^A-Za-z0-9]*+\S*+){{{word_count}}}")
    tokens: list[str] = []
    offsets: list[int] = []
    index = 0
    while index < len(starts):
        start = end = starts[index]
        while (next_index := bisect_right(starts, end, index)) > index:
            index, end = (
                next_index,
                next(words_pattern.finditer(text, starts[next_index - 1])).end(),
            )
        parts = split_words(text[start:end])
        tokens += [*map(fold_word, parts[1::2]), ""]
        offsets += [*accumulate(map(len, parts), initial=start), end][1:]
    return tokens, offsets


def find_prefix_candidates(text: str, prefixes: Iterable[str]) -> list[tuple[int, int, str]]:
    """Return (start, end, word) for a superset of the words whose token has one of `prefixes`."""
    candidates = {}
    ascii_bytes: bytes | bytearray = f" {text}".encode("ascii", "replace")
    if not text.isascii():
        ascii_bytes = bytearray(ascii_bytes)
        for start, end in _iter_non_ascii_runs(text):
            parts = _split_run(text[start:end])
            offsets = list(accumulate(map(len, parts), initial=start))
            for index in range(1, len(parts), 2):
                candidates[offsets[index]] = offsets[index], offsets[index + 1], parts[index]
            ascii_bytes[start + 1 : end + 1] = b" " * (end - start)
    ascii_text = ascii_bytes.translate(_ASCII_FOLD_TABLE).decode()
    for prefix in prefixes:
        needle, offset = " " + prefix.rstrip("+#"), -1
        while (offset := ascii_text.find(needle, offset + 1)) >= 0:
            if ascii_text[offset + 1 : offset + 2] != " " and (
                word := _ASCII_WORD.match(text, offset)
            ):
                candidates[offset] = offset, word.end(), word[0]
    return [*candidates.values()]


def is_unspaced(word: str) -> bool:
    """Return whether `word` starts in a script whose characters are each indexed as a word."""
    return not word.isascii() and _IS_UNSPACED.match(word) is not None


def find_dictionary_breaks(text: str) -> set[int]:
    """Return the offsets at which ICU's dictionaries end a word in unspaced `text`."""
    if text.isascii():
        return set()
    from icu4py.breakers import WordBreaker

    parts = list(WordBreaker(text, "und"))
    ends = accumulate(map(len, parts))
    # A name that is in no dictionary is returned as single characters, which are kept together.
    return {end for end, pair in zip(ends, pairwise(parts), strict=False) if len("".join(pair)) > 2}


def join_folded_words(text: str) -> str:
    """Return the tokens of `text`, separated by one or more spaces."""
    if _is_plain_ascii(text):
        return text.encode().translate(_ASCII_FOLD_TABLE).decode()
    return " ".join(map(_fold_run, text.split(" ")))


def join_tokens(text: str) -> tuple[str, str]:
    """Return the tokens of `text` and its words to stem, each as a space-separated string.

    The words to stem keep their accents, which a suffix rule may need. They are followed by the
    unaccented spellings, which a user may type.
    """
    if _is_plain_ascii(text):
        ascii_text = join_folded_words(text)
        return ascii_text, ascii_text
    words = split_words(text)[1::2]
    folded, normalized = list(map(fold_word, words)), list(map(normalize_word, words))
    return " ".join(folded), " ".join([*normalized, *sorted(set(folded).difference(normalized))])


def _is_plain_ascii(text: str) -> bool:
    """Return whether the words of `text` are just its runs of ASCII letters and digits."""
    return text.isascii() and "++" not in text and "#" not in text


@memoize
def _fold_run(run: str) -> str:
    return " ".join(tokenize(run))


@memoize
def _normalize_non_ascii(word: str) -> str:
    casefolded = unicodedata.normalize("NFKC", word[:_MAX_NORMALIZED_LENGTH]).casefold()
    return unicodedata.normalize("NFC", _IGNORABLE.sub("", casefolded)) or word


@memoize
def _fold_non_ascii(word: str) -> str:
    folded = _OPTIONAL_MARK.sub("", unicodedata.normalize("NFD", _normalize_non_ascii(word)))
    folded = _DIGIT.sub(lambda digit: str(unicodedata.decimal(digit[0], digit[0])), folded)
    folded = unicodedata.normalize("NFC", folded).translate(_ARABIC_VARIANTS)
    return fold_to_ascii(folded).lower() or word
