"""Typo matching: finds the indexed words within an edit distance of a query token.

Tantivy's fuzzy query scans every segment's term dictionary, which takes milliseconds, and does not
report the words it matched. This is a symmetric-delete index instead: two words within n edits
share a key, which is their prefix with n letters deleted. The dictionary holds each word under its
keys.
"""

from itertools import combinations
from typing import NamedTuple

import tantivy

from sightline.analysis.query import MatchType
from sightline.analysis.typos import find_typo_matches, supports_typos
from sightline.engines.tantivy import fields


class _DeletionIndex(NamedTuple):
    """The key scheme for one range of word lengths."""

    tag: str  # starts each key
    prefix_length: int
    max_typos: int
    query_lengths: range  # of the query tokens that are looked up here
    indexed_lengths: range  # of the words that those tokens can match

    def join_keys(self, word: str, suffix: str = "") -> str:
        """Return the keys of `word`, each followed by `suffix` and a space."""
        tag, prefix_length, max_typos, _, _ = self
        subsequences = combinations(word[:prefix_length], prefix_length - max_typos)
        return tag + f"{suffix} {tag}".join(map("".join, subsequences)) + f"{suffix} "


# Longer words get longer keys, which fewer words share.
_DELETION_INDEXES = (
    _DeletionIndex("0", 4, 1, query_lengths=range(4, 5), indexed_lengths=range(3, 6)),
    _DeletionIndex("1", 5, 1, query_lengths=range(5, 9), indexed_lengths=range(4, 10)),
    _DeletionIndex("2", 7, 2, query_lengths=range(7, 41), indexed_lengths=range(5, 41)),
)


def find_corrections(
    searcher: tantivy.Searcher, token: str, max_typos: int
) -> tuple[tuple[str, MatchType], ...]:
    """Return every other indexed word within `max_typos` edits of `token`, with its match type.

    There is no frequency cutoff: with one, hidden documents would affect what a user finds.
    """
    deletion_index = next(
        index
        for index in _DELETION_INDEXES
        if len(token) in index.query_lengths and index.max_typos >= max_typos
    )
    candidates = {
        term[len(key) :]
        for key in set(deletion_index.join_keys(token).split())
        for term, _ in searcher.terms_with_prefix(fields.DICTIONARY, key)
    }
    return tuple(sorted(find_typo_matches(token, candidates, max_typos).items()))


def join_typo_entries(word: str) -> str:
    """Return the entries that index `word`, separated by spaces: each key, followed by `word`."""
    if not supports_typos(word):
        return ""
    indexes = _DELETION_INDEXES
    return "".join([i.join_keys(word, word) for i in indexes if len(word) in i.indexed_lengths])
