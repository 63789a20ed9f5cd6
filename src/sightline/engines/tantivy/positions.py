"""Stores and searches the positions of a declared sort.

A position and its suffix are divided into 64-bit words, each in a fast field. The first word is
seldom shared by many documents, so one query on it usually gives a page.
"""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from operator import itemgetter
from typing import cast

from tantivy import DocAddress, Query

from sightline.engines.positions import encode_suffix
from sightline.engines.protocols import SortKey
from sightline.engines.tantivy import fields
from sightline.engines.tantivy.collector import Hit, HitCollector
from sightline.engines.tantivy.fields import WORD_DIGITS
from sightline.engines.tantivy.snapshot import IndexSnapshot

_SIGN_OFFSET = 2**63
_Words = tuple[int, ...]


def iter_word_columns(
    sort_index: int, positions: Sequence[str], suffixes: Sequence[str]
) -> Iterator[tuple[str, Sequence[int | None]]]:
    """Yield each field that some of `positions` need, and its value for each of them."""
    rows = map(_split_words, map(str.__add__, positions, suffixes))
    return zip(fields.list_position_fields(sort_index), zip_longest(*rows), strict=False)


class PositionCollector:
    """Collects the matches of `collector` in the declared sort at `sort_index`."""

    def __init__(self, snapshot: IndexSnapshot, collector: HitCollector, sort_index: int) -> None:
        self._snapshot = snapshot
        self._collector = collector
        self._fields = fields.list_position_fields(sort_index)

    def collect_hits(self, limit: int, after: SortKey | None) -> tuple[list[Hit], list[str]]:
        """Return the `limit` hits that follow `after`, and their positions."""
        anchor = after and _split_words(after.position + encode_suffix(after.time, after.tiebreak))
        rows = self._collect_rows([], (), limit, anchor)
        hits = self._collector.load_hits([address for _, address in rows])
        return hits, list(map(_restore_position, map(itemgetter(0), rows), hits))

    def _collect_rows(
        self, conditions: list[Query], prefix: _Words, limit: int, anchor: _Words | None
    ) -> list[tuple[_Words, DocAddress]]:
        """Return the first `limit` matches of `conditions`, which all start with `prefix`.

        If there is an `anchor`, it also starts with `prefix`, and they follow it.
        """
        depth = len(prefix)
        if depth == len(self._fields) or (anchor and depth == len(anchor)):
            return []  # Only entries of one document can share all words.
        schema, field = self._snapshot.schema, self._fields[depth]
        bounds = [fields.match_range(schema, field, None, anchor[depth])] if anchor else []
        raw_hits, boundary = self._collector.fetch_by_field([*conditions, *bounds], field, limit)
        rows = self._load_rows(raw_hits, prefix)
        rows = [row for row in rows if anchor is None or row[0] < anchor][:limit]
        if boundary is None or len(rows) == limit:
            return rows
        is_tied = fields.match_range(schema, field, boundary, boundary)
        tied_anchor = anchor if anchor and anchor[depth] == boundary else None
        rows += self._collect_rows(
            [*conditions, is_tied], (*prefix, boundary), limit - len(rows), tied_anchor
        )
        if len(rows) < limit and boundary > -_SIGN_OFFSET:
            is_below = fields.match_range(schema, field, None, boundary - 1)
            rows += self._collect_rows([*conditions, is_below], prefix, limit - len(rows), None)
        return rows

    def _load_rows(
        self, raw_hits: list[tuple[int | None, DocAddress]], prefix: _Words
    ) -> list[tuple[_Words, DocAddress]]:
        """Return the sorted words and addresses of `raw_hits`, whose values follow `prefix`."""
        addresses = list(map(itemgetter(1), raw_hits))
        columns = [list(map(itemgetter(0), raw_hits))]
        for field in self._fields[len(prefix) + 1 :]:
            column = self._snapshot.searcher.fast_field_values(field, addresses)
            if column.count(None) == len(column):
                break
            columns.append(cast(list[int | None], column))
        rows = [
            (prefix + cast(_Words, words[: words.index(None)] if None in words else words), address)
            for words, address in zip(zip(*columns, strict=True), addresses, strict=True)
        ]
        return sorted(rows, key=itemgetter(0), reverse=True)


def _split_words(digits: str) -> _Words:
    """Return the hexadecimal `digits`, padded with zeros, as signed words."""
    padded = digits + "0" * (WORD_DIGITS - 1)
    return tuple(
        [
            int(padded[start : start + WORD_DIGITS], 16) - _SIGN_OFFSET
            for start in range(0, len(digits), WORD_DIGITS)
        ]
    )


def _restore_position(words: _Words, hit: Hit) -> str:
    digits = "".join([f"{word + _SIGN_OFFSET:016x}" for word in words])
    return digits.rstrip("0").removesuffix(encode_suffix(hit.time, hit.tiebreak).rstrip("0"))
