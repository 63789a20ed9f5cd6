"""Finds the matches that ignore separators: split words, regrouped codes and substrings."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate

from sightline.analysis import markers, tokenizer
from sightline.analysis.segmentation import Tokens, list_segmentations


class JoinedText:
    """The tokens of `text` with nothing between them, and a map back to the offsets of `text`."""

    def __init__(self, text: str) -> None:
        parts = tokenizer.split_words(text)
        self._tokens = tuple(map(tokenizer.fold_word, parts[1::2]))
        self._characters = "".join(self._tokens)
        self._token_starts = [0, *accumulate(map(len, self._tokens))]
        # Word n of `text` is between the offsets at 2n and at 2n + 1.
        self._offsets = list(accumulate(map(len, parts)))

    def find_segmentations(self, tokens: Tokens) -> Iterator[tuple[int, int]]:
        """Yield the start and end of each occurrence of one of the segmentations of `tokens`."""
        word, segmentations = "".join(tokens), list_segmentations(tokens)
        start = self._characters.find(word)
        while start >= 0:
            first, last = self._find_token(start), self._find_token(start + len(word) - 1)
            is_match = self._tokens[first : last + 1] in segmentations
            if is_match:
                yield self._offsets[2 * first], self._offsets[2 * last + 1]
            start = self._characters.find(word, start + (len(word) if is_match else 1))

    def find_trigrams(self, trigram_markers: Tokens) -> Iterator[tuple[int, int]]:
        """Yield the start and end of each substring whose trigrams have `trigram_markers`."""
        text, phrase = (
            "".join(markers.list_trigram_markers(self._characters)),
            "".join(trigram_markers),
        )
        marker_length = len(trigram_markers[0])
        offset = text.find(phrase)
        while offset >= 0:
            start = offset // marker_length
            last = start + len(trigram_markers) + markers.TRIGRAM_LENGTH - 2
            yield self._locate_character(start)[0], self._locate_character(last)[1]
            offset = text.find(phrase, offset + len(phrase))

    def _find_token(self, position: int) -> int:
        """Return the index of the token that has the character at `position`."""
        return bisect_right(self._token_starts, position) - 1

    def _locate_character(self, position: int) -> tuple[int, int]:
        """Return the offsets of the character at `position`, or of a word that folding resized."""
        index = self._find_token(position)
        start, end = self._offsets[2 * index : 2 * index + 2]
        if end - start != len(self._tokens[index]):
            return start, end
        start += position - self._token_starts[index]
        return start, start + 1
