"""Finds a query's matches in a passage index, without the text.

The highlighter runs on a proxy text of *entries*: the vocabulary, and the fragments in which a
phrase occurs. Each match in an entry is a match at every occurrence of it. So the matching rules
exist only in the highlighter, and apply as they would to the text.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import chain, pairwise

import numpy as np

from sightline.analysis.query import MatchType, Term
from sightline.analysis.segmentation import list_segmentations
from sightline.analysis.tokenizer import find_prefix_candidates, fold_word
from sightline.content.arrays import Array, compute_offsets, expand_ranges, find_runs
from sightline.content.passage_index import PassageIndex
from sightline.search.highlight import Highlighter, MatchSpan
from sightline.search.passages.batching import BatchedRead

# Returns the word ordinal and the character offset of each of the given postings.
ReadPostings = Callable[[Array], BatchedRead[Array]]

# A word that keeps a phrase from matching across two fragments.
_FRAGMENT_SEPARATOR = "\n0000000\n"


def to_span_array(spans: Iterable[MatchSpan]) -> Array:
    """Return an array with a row for each span. That many objects would trigger full
    collections.
    """
    return np.fromiter(chain.from_iterable(spans), np.intp).reshape(-1, len(MatchSpan._fields))


def find_indexed_spans(
    index: PassageIndex,
    read_postings: ReadPostings,
    highlighter: Highlighter,
    language: str,
    tenant: str | None,
) -> BatchedRead[Array]:
    """Return the distinct matches of `highlighter` in the text of `index`, in order."""
    terms = [term for clause in highlighter.clauses for term in clause.terms]
    terms += [Term(tokens) for t in terms if t.can_split for tokens in list_segmentations(t.tokens)]
    phrases = {term for term in terms if term.tokens[1:]}
    fragments = (yield from _find_fragments(index, read_postings, phrases)) if phrases else {}
    proxy_text = _FRAGMENT_SEPARATOR.join([index.vocabulary, *fragments])
    matches = to_span_array(highlighter.find_spans(proxy_text, language, False, tenant))

    vocabulary_end = len(index.vocabulary) + len(_FRAGMENT_SEPARATOR)
    fragment_offsets = compute_offsets([len(text + _FRAGMENT_SEPARATOR) for text in fragments])
    entry_ids, entry_matches = _locate_matches(matches, index.entry_offsets, 1)
    fragment_ids, fragment_matches = _locate_matches(
        matches, vocabulary_end + fragment_offsets, len(_FRAGMENT_SEPARATOR)
    )
    # A compound adds only its joined form. Its words are entries, and its phrases are fragments.
    is_needed = (entry_ids < index.word_count) | (entry_matches[:, 3] != MatchType.EXACT)
    entry_ids, entry_matches = entry_ids[is_needed], entry_matches[is_needed]
    rows, counts = _list_rows(index.entry_rows, entry_ids)
    entry_starts = (yield from read_postings(rows))[:, 1]
    spans = [_repeat_matches(entry_matches, counts, entry_starts)]
    if fragments:
        rows, counts = _list_rows(compute_offsets([*map(len, fragments.values())]), fragment_ids)
        fragment_starts = np.concatenate([*fragments.values()])[rows]
        spans.append(_repeat_matches(fragment_matches, counts, fragment_starts))
    return _sort_distinct_rows(np.concatenate(spans))


def _find_fragments(
    index: PassageIndex, read_postings: ReadPostings, phrases: set[Term]
) -> BatchedRead[dict[str, list[int]]]:
    """Return the offsets of each distinct run of words that `phrases` cover.

    A fragment has its words at their original distances, with spaces between them.
    """
    tokens = {token for term in phrases for token in term.tokens}
    prefixes = {term.tokens[-1] for term in phrases if term.is_prefix}
    word_list = index.vocabulary[: index.entry_offsets[index.word_count]]
    candidates = find_prefix_candidates(word_list, tokens)
    entry_ids = index.entry_offsets.searchsorted([start for start, _, _ in candidates]).tolist()
    words = dict(zip(entry_ids, (word for _, _, word in candidates), strict=True))
    ids_by_token: defaultdict[tuple[str, bool], list[int]] = defaultdict(list)  # with `is_prefix`
    for entry_id, word in words.items():
        token = fold_word(word)
        ids_by_token[token, False].append(entry_id)
        for prefix in filter(token.startswith, prefixes):
            ids_by_token[prefix, True].append(entry_id)
    # For each phrase whose tokens all occur, the entries that match each of its tokens.
    patterns = [
        pattern
        for term in phrases
        if all(
            pattern := [
                *(ids_by_token[token, False] for token in term.tokens[:-1]),
                ids_by_token[term.tokens[-1], term.is_prefix],
            ]
        )
    ]
    if not patterns:
        return {}

    used_ids = np.unique(np.concatenate([ids for pattern in patterns for ids in pattern]))
    rows, counts = _list_rows(index.entry_rows, used_ids)
    ordinals, starts = (yield from read_postings(rows)).T
    order = ordinals.argsort()
    ordinals, starts, word_ids = ordinals[order], starts[order], used_ids.repeat(counts)[order]
    covered = _find_covered_words(ordinals, word_ids, patterns)
    texts = [words[entry_id] for entry_id in word_ids[covered].tolist()]
    offsets = starts[covered].tolist()
    bounds = compute_offsets(np.diff(find_runs(ordinals[covered])).ravel()).tolist()
    fragments: defaultdict[str, list[int]] = defaultdict(list)
    for first, end in pairwise(bounds):
        padded = [texts[n].ljust(offsets[n + 1] - offsets[n]) for n in range(first, end - 1)]
        fragments["".join(padded) + texts[end - 1]].append(offsets[first])
    return fragments


def _find_covered_words(ordinals: Array, word_ids: Array, patterns: list[list[list[int]]]) -> Array:
    """Return the indexes of the words, at ascending `ordinals`, that are in one of `patterns`."""
    is_covered = np.zeros(len(ordinals), bool)
    for pattern in patterns:
        last = len(pattern) - 1
        firsts = np.flatnonzero(ordinals[last:] - ordinals[:-last] == last)
        for position, entry_ids in enumerate(pattern):
            firsts = firsts[np.isin(word_ids[firsts + position], entry_ids)]
        is_covered[expand_ranges(firsts, np.full(len(firsts), len(pattern)))] = True
    return np.flatnonzero(is_covered)


def _locate_matches(matches: Array, offsets: Array, separator_length: int) -> tuple[Array, Array]:
    """Return those of `matches` that are within one of the entries that start at `offsets`.

    The result is the index of each one's entry, and its row with offsets relative to that entry.
    """
    matches = matches[slice(*matches[:, 0].searchsorted(offsets[[0, -1]]))]
    ids = offsets.searchsorted(matches[:, 0], "right") - 1
    is_within = matches[:, 1] <= offsets[ids + 1] - separator_length
    ids, matches = ids[is_within], matches[is_within]
    matches[:, :2] -= offsets[ids, None]
    return ids, matches


def _list_rows(entry_rows: Array, entry_ids: Array) -> tuple[Array, Array]:
    """Return the rows of each of `entry_ids`, concatenated, and how many each has."""
    counts = entry_rows[entry_ids + 1] - entry_rows[entry_ids]
    return expand_ranges(entry_rows[entry_ids], counts), counts


def _repeat_matches(matches: Array, counts: Array, starts: Array) -> Array:
    """Return each of `matches` `counts` times, moved to the successive offsets in `starts`."""
    spans = matches.repeat(counts, axis=0)
    spans[:, :2] += starts[:, None]
    return spans


def _sort_distinct_rows(rows: Array) -> Array:
    """Return `np.unique(rows, axis=0)`, several times faster."""
    rows = rows[np.lexsort(rows.T[::-1])]
    return rows[np.diff(rows, axis=0, prepend=-1).any(axis=1)]
