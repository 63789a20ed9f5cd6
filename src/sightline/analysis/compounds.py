"""Splits closed compounds by dictionary: Stromrechnung has the parts strom and rechnung.

A compound is a modifier followed by a head, either of which can be a compound itself.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from sightline.analysis.lexicon import load_lexicon
from sightline.analysis.tokenizer import fold_word, memoize


class _CompoundRules(NamedTuple):
    lexicon_code: str
    linking_suffixes: tuple[str, ...] = ()  # may follow a modifier: Rechnung-s-nummer
    dropped_suffixes: tuple[str, ...] = ()  # a modifier may lack them: Schul(e)-buch
    has_capitalized_nouns: bool = False
    min_modifier_length: int = 3
    derivational_suffixes: tuple[str, ...] = ()  # are also nouns, but no heads: Produkt-ion


_RULES = {
    "danish": _CompoundRules("da", ("s", "e"), min_modifier_length=2),
    "dutch": _CompoundRules("nl", ("s", "e", "en")),
    "finnish": _CompoundRules("fi"),
    "german": _CompoundRules(
        "de",
        ("s", "n", "en"),
        ("e",),
        has_capitalized_nouns=True,
        derivational_suffixes=("ion", "schaft"),
    ),
    "norwegian": _CompoundRules("nb", ("s", "e"), min_modifier_length=2),
    "swedish": _CompoundRules("sv", ("s",), ("a", "e"), min_modifier_length=2),
}
COMPOUND_LANGUAGES = frozenset(_RULES)
_COMPOUND_LENGTHS = range(6, 65)
_MIN_HEAD_LENGTH = 3
# Many syllables are also words, so a shorter part counts only if no split avoids it.
_MIN_LONG_PART_LENGTH = 4
# Only a word of this length is tried with a head that is not in the dictionary.
_MIN_NESTED_COMPOUND_LENGTH = 12
_VOWELS = frozenset("aeiouy")

_Split = tuple[str, str]  # a modifier and a head


def split_compound(word: str, language: str) -> tuple[str, ...]:
    """Return the parts of the normalized `word` in `language`, including shorter compounds."""
    if len(word) in _COMPOUND_LENGTHS and word.isalpha():
        return _get_splitter(language).split_word(word)
    return ()


class _CompoundSplitter:
    def __init__(self, rules: _CompoundRules) -> None:
        self._rules = rules
        self._lexicon = load_lexicon(rules.lexicon_code)
        self._loanwords = load_lexicon("en")
        self._find_lemma = memoize(self._look_up_lemma)
        self.split_word = memoize(self._split_lemma)

    def _split_lemma(self, word: str) -> tuple[str, ...]:
        """Split the lemma of `word`, since an inflectional suffix can look like a head."""
        return tuple(self._list_parts(self._find_lemma(word) or word, {}))

    def _list_parts(self, word: str, parts_by_word: dict[str, list[str]]) -> list[str]:
        """Return the parts of `word` at every depth, and memoize them in `parts_by_word`."""
        if len(word) not in _COMPOUND_LENGTHS:
            return []
        if word not in parts_by_word:
            splits = list(self._iter_listed_splits(word))
            if not splits and len(word) >= _MIN_NESTED_COMPOUND_LENGTH:
                splits = list(self._iter_nested_splits(word, parts_by_word))
            # Loanwords split by chance, as Tran-sport does, and English has most of them.
            if splits and word in self._loanwords:
                splits = []
            best_rank = max(map(_rank_split, splits), default=0)
            parts = [part for split in splits if _rank_split(split) == best_rank for part in split]
            subparts = [sub for part in parts for sub in self._list_parts(part, parts_by_word)]
            parts_by_word[word] = list(dict.fromkeys(parts + subparts))
        return parts_by_word[word]

    def _iter_listed_splits(self, word: str) -> Iterator[_Split]:
        """Yield the splits of `word` whose head is in the dictionary."""
        for offset in range(self._rules.min_modifier_length, len(word) - _MIN_HEAD_LENGTH + 1):
            head = word[offset:]
            is_head = head not in self._rules.derivational_suffixes and self._is_part(head)
            if is_head and (modifier := self._find_modifier(word[:offset])):
                yield modifier, head

    def _iter_nested_splits(
        self, word: str, parts_by_word: dict[str, list[str]]
    ) -> Iterator[_Split]:
        """Yield the splits of `word` whose head is a compound."""
        for offset in range(_MIN_LONG_PART_LENGTH, len(word) - _COMPOUND_LENGTHS.start + 1):
            modifier = self._find_modifier(word[:offset])
            if modifier and self._list_parts(word[offset:], parts_by_word):
                yield modifier, word[offset:]

    def _find_modifier(self, text: str) -> str:
        """Return the word that has the form `text` at the start of a compound, or ""."""
        rules, candidates = self._rules, [text]
        if len(text) >= _MIN_LONG_PART_LENGTH and self._find_lemma(text) != text:
            candidates = [
                *(text[: -len(s)] for s in rules.linking_suffixes if text.endswith(s)),
                text,
                *(text + suffix for suffix in rules.dropped_suffixes),
            ]
        return next(filter(self._is_part, candidates), "")

    def _is_part(self, text: str) -> bool:
        """Return whether `text` is a word. A short one must be a lemma, and in German a noun."""
        if len(text) >= _MIN_LONG_PART_LENGTH:
            return bool(self._find_lemma(text))
        form = text.capitalize() if self._rules.has_capitalized_nouns else text
        return not _VOWELS.isdisjoint(fold_word(text)) and self._lexicon.get(form) == form

    def _look_up_lemma(self, word: str) -> str:
        """Return the normalized lemma of the normalized `word`, or "" if it is not listed."""
        forms = [word]
        if self._rules.has_capitalized_nouns:
            if "ss" in word:  # Case folding has replaced ß.
                forms.append(word.replace("ss", "ß"))
            forms = [*map(str.capitalize, forms), *forms]
        lemma = next(filter(None, map(self._lexicon.get, forms)), "")
        return lemma.casefold() if lemma.isalpha() else ""


def _rank_split(split: _Split) -> int:
    return min(*map(len, split), _MIN_LONG_PART_LENGTH)


@cache
def _get_splitter(language: str) -> _CompoundSplitter:
    return _CompoundSplitter(_RULES[language])
