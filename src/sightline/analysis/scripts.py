"""Other spellings of a normalized text: in another variant of its script, or transliterated."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import combinations, islice, pairwise

import regex

from sightline.analysis.tokenizer import find_dictionary_breaks

# Of one kind, for one text. Each is another phrase for the engine to look up.
_MAX_SUBSTITUTIONS = 7

# The digraph that replaces each letter where only ASCII is available.
_DIGRAPHS = {"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa"}
_TO_DIGRAPHS = str.maketrans(_DIGRAPHS)
DIGRAPH_LETTERS = {"danish": "øå", "german": "äöü", "norwegian": "øå", "swedish": "äöå"}
# In Quelle, Bauer and neue, the u belongs to the letter before it.
DIGRAPH = re.compile("ae|oe|aa|(?<![aeq])ue")

_KANA_WORD = r"[\p{Hiragana}ー]+|[\p{Katakana}ー]+"
# A final long vowel mark is optional in a long word: サーバー and サーバ.
_OPTIONAL_LONG_VOWEL = r"(?<=[\p{Katakana}ー]{3})ー(?![\p{Katakana}ー])"
# OpenCC's conversions from and to simplified Chinese.
_SIMPLIFYING_CONVERSIONS = ("tw2s", "hk2s")
_TRADITIONAL_CONVERSIONS = ("s2tw", "s2hk", "s2t")

_Substitution = tuple[int, int, str]  # a start, an end and the replacement


def expand_digraphs(text: str) -> str:
    """Return koeln for köln."""
    return text.translate(_TO_DIGRAPHS)


def iter_digraph_contractions(text: str, letters: str) -> Iterator[str]:
    """Yield `text` with digraphs replaced by those of `letters` that they can stand for."""
    letter_by_digraph = {_DIGRAPHS[letter]: letter for letter in letters}
    substitutions = [
        (*match.span(), letter_by_digraph[match[0]])
        for match in DIGRAPH.finditer(text)
        if match[0] in letter_by_digraph
    ]
    return _iter_substituted(text, substitutions)


def iter_kana_spellings(text: str) -> Iterator[str]:
    """Yield `text` with hiragana words in katakana or the reverse, and with no final long vowel."""
    if not regex.search(_KANA_WORD, text):
        return
    to_katakana, to_hiragana = _build_kana_tables()
    yield text.translate(to_katakana)
    yield text.translate(to_hiragana)
    yield regex.sub(_OPTIONAL_LONG_VOWEL, "", text)
    swap_table = to_katakana | to_hiragana
    word_bounds = pairwise([0, *sorted(find_dictionary_breaks(text)), len(text)])
    substitutions = [
        (*match.span(), match[0].translate(swap_table))
        for start, end in word_bounds
        for match in regex.finditer(_KANA_WORD, text, pos=start, endpos=end)
    ]
    yield from _iter_substituted(text, substitutions)


def iter_han_spellings(text: str) -> Iterator[str]:
    """Yield `text` in simplified and traditional Chinese, and in new and old Japanese forms."""
    if not regex.search(r"\p{Han}", text):
        return
    simplified = text
    for name in _SIMPLIFYING_CONVERSIONS:
        simplified = _load_converter(name)(simplified)
    yield simplified
    for name in _TRADITIONAL_CONVERSIONS:
        yield _load_converter(name)(simplified)
    yield _load_converter("t2jp")(text)
    yield _load_converter("jp2t")(text)


def _iter_substituted(text: str, substitutions: Sequence[_Substitution]) -> Iterator[str]:
    """Yield `text` with all of `substitutions` applied, then with each one, each two and so on."""
    count = len(substitutions)
    sizes = (count, *range(1, count)) if count else ()
    subsets = (subset for size in sizes for subset in combinations(substitutions, size))
    for subset in islice(subsets, _MAX_SUBSTITUTIONS):
        result = text
        for start, end, replacement in reversed(subset):
            result = result[:start] + replacement + result[end:]
        yield result


@cache
def _build_kana_tables() -> tuple[dict[int, int], dict[int, int]]:
    """Return the tables to katakana and to hiragana, which pair the letters by Unicode name."""
    to_katakana = {
        code: ord(unicodedata.lookup(unicodedata.name(chr(code)).replace("HIRAGANA", "KATAKANA")))
        for code in (*range(ord("ぁ"), ord("ゖ") + 1), ord("ゝ"), ord("ゞ"))
    }
    return to_katakana, {katakana: hiragana for hiragana, katakana in to_katakana.items()}


@cache
def _load_converter(name: str) -> Callable[[str], str]:
    from opencc import OpenCC

    convert: Callable[[str], str] = OpenCC(name).convert
    return convert
