"""Finds the words of a live text that complete or correct the last word of a query."""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from sightline.analysis import tokenizer
from sightline.analysis.query import MatchType
from sightline.analysis.typos import find_typo_matches
from sightline.search.suggestions.fragments import WordFragment

# The tokenizer splits max_pool_size and doesn't, whose first parts are poor suggestions.
_WORD_CONTINUATION = re.compile(rf"(?:_[A-Za-z0-9]+)+(?!\w)|(?<=n)[{tokenizer.APOSTROPHES}]t(?!\w)")
# How many characters are read for each word that precedes a match.
_CHARACTERS_PER_WORD = 48
# How many characters on each side of a match in an unspaced script are segmented.
_SEGMENTED_CHARACTERS = 16


class Occurrence(NamedTuple):
    spelling: str
    match_type: MatchType  # PREFIX also for the typed word itself
    follows_previous_word: bool  # whether the word before it is the one before it in the query


class WordFinder:
    """Finds the replacements for `fragment`. With `max_typos`, corrections are among them."""

    def __init__(self, fragment: WordFragment, max_typos: int) -> None:
        *self._leading_tokens, self._prefix = fragment.term.tokens
        self._max_typos = max_typos
        self._is_unspaced = tokenizer.is_unspaced(self._prefix)
        self._preceding_tokens = tokenizer.tokenize(fragment.head)[-len(fragment.term.tokens) :]

    @property
    def needs_positions(self) -> bool:
        """Whether a match depends on adjacent words, so that a vocabulary cannot show it."""
        return self._is_unspaced or bool(self._leading_tokens)

    def find_occurrences(self, text: str, allows_typos: bool = True) -> Iterator[Occurrence]:
        """Yield each occurrence in `text` of the typed word, a completion or a correction."""
        corrections = {}
        if self._max_typos and allows_typos:
            tokens = set(tokenizer.join_folded_words(text).split())
            corrections = find_typo_matches(self._prefix, tokens, self._max_typos)
        for start, end, word in tokenizer.find_prefix_candidates(
            text, [self._prefix, *corrections]
        ):
            token = tokenizer.fold_word(word)
            is_completion = token.startswith(self._prefix)
            if not (is_completion or token in corrections):
                continue
            preceding = self._list_preceding_tokens(text, start)
            leading_count = len(self._leading_tokens)
            if leading_count and preceding[-leading_count:] != self._leading_tokens:
                continue
            yield Occurrence(
                text[start : self._find_word_end(text, end)],
                MatchType.PREFIX if is_completion else corrections[token],
                len(preceding) > leading_count and preceding == self._preceding_tokens,
            )

    def _list_preceding_tokens(self, text: str, offset: int) -> list[str]:
        """Return as many tokens before `offset` as the query's are compared with."""
        if not (count := len(self._preceding_tokens)):
            return []
        start = max(0, offset - count * _CHARACTERS_PER_WORD)
        return tokenizer.tokenize(text[start:offset])[-count:]

    def _find_word_end(self, text: str, token_end: int) -> int:
        """Return the end of the word to suggest for the token that ends at `token_end`."""
        if self._is_unspaced:
            return _find_next_break(text, token_end)
        continuation = _WORD_CONTINUATION.match(text, token_end)
        return continuation.end() if continuation else token_end


def _find_next_break(text: str, offset: int) -> int:
    """Return the first end of a dictionary word after `offset`, within its unspaced run."""
    parts = tokenizer.split_words(text[offset : offset + _SEGMENTED_CHARACTERS])
    run = takewhile(lambda part: not part or tokenizer.is_unspaced(part), parts)
    run_end = offset + sum(map(len, run))
    start = max(0, offset - _SEGMENTED_CHARACTERS)
    breaks = (start + end for end in tokenizer.find_dictionary_breaks(text[start:run_end]))
    return min((end for end in breaks if end > offset), default=run_end)
