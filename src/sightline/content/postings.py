"""A text's vocabulary, and the positions of each entry.

An entry is a word as it is spelled, or a compound such as wi-fi. Nothing is folded or stemmed, so a
search can apply its usual matching rules to the vocabulary in place of the text.
"""

from typing import NamedTuple

import numpy as np

from sightline.analysis.subwords import join_compound
from sightline.analysis.tokenizer import split_words
from sightline.content.arrays import Array, compute_offsets, find_runs


class Postings(NamedTuple):
    entries: list[str]  # the words, then the compounds
    word_count: int
    entry_rows: Array  # the first row in `positions` of each entry, then the row count
    positions: Array  # for each occurrence: its first word's ordinal, and its character offset


def build_postings(text: str) -> Postings:
    """Return the occurrences of every word and compound in `text`."""
    parts = split_words(text)
    offsets = np.cumsum(np.fromiter(map(len, parts), np.intp, len(parts)))
    words, starts, ends = parts[1::2], offsets[:-1:2], offsets[1::2]
    # Separator n is between words n and n + 1, so a run of separators ends at its last word.
    first_words, last_words = find_runs(_find_joined_words(parts[2:-1:2])).T
    compound_ranges = zip(starts[first_words].tolist(), ends[last_words].tolist(), strict=True)
    compounds = [text[start:end] for start, end in compound_ranges]
    occurrences = words + compounds
    ordinals = np.concatenate([np.arange(len(words)), first_words])

    # The forms of a word are then adjacent, so that their postings tend to share a block.
    word_entries = sorted(dict.fromkeys(words), key=str.casefold)
    entries = word_entries + sorted(set(compounds))
    entry_ids = {entry: entry_id for entry_id, entry in enumerate(entries)}
    ids = np.fromiter(map(entry_ids.__getitem__, occurrences), np.intp, len(occurrences))
    ordinals = ordinals[np.argsort(ids, kind="stable")]
    entry_rows = compute_offsets(np.bincount(ids))
    return Postings(
        entries, len(word_entries), entry_rows, np.column_stack([ordinals, starts[ordinals]])
    )


def _find_joined_words(separators: list[str]) -> Array:
    """Return the indexes of those `separators` that can join two words into a compound."""
    joiners = {text for text in set(separators) if len(text) == 1 and join_compound(f"a{text}a")}
    return np.flatnonzero(np.fromiter(map(joiners.__contains__, separators), bool))
