"""The content hash, which receipts and engines store to show which state of a row they hold.

It is a stored format. Its lowest bit is set if the document has vectors.
"""

from collections.abc import Sequence

from xxhash import xxh3_64_intdigest

from sightline.content.document_content import DocumentContent
from sightline.engines.protocols import INCONSISTENT_HASH, FilterValue

_HAS_VECTORS_BIT = 1


def compute_content_hashes(
    text_hashes: Sequence[int],
    timestamps: Sequence[int | None],
    value_columns: Sequence[Sequence[FilterValue]],
    contents: Sequence[DocumentContent] | None,
) -> list[int]:
    """Return a 63-bit hash of everything that is indexed of each row.

    Each argument has one item per row, except `value_columns`, each of whose columns does. Those
    are the filter values, the positions and the boost.
    """
    states = [c.derivation_state for c in contents] if contents else ["None"] * len(text_hashes)
    template = f"%s[{', '.join(['%r'] * len(value_columns))}]%s"
    rows = zip(timestamps, *map(_sort_arrays, value_columns), states, strict=True)
    digests = map(xxh3_64_intdigest, map(str.encode, map(template.__mod__, rows)), text_hashes)
    hashes = [digest >> 2 << 1 for digest in digests]
    for row_index, content in enumerate(contents or ()):
        if content.has_vectors:
            hashes[row_index] |= _HAS_VECTORS_BIT
    return hashes


def merge_content_hashes(
    text_hashes: dict[str, int], vector_hashes: dict[str, int]
) -> dict[str, int]:
    """Return one content hash for each key that the text engine or the vector engine holds.

    A key on which they disagree gets `INCONSISTENT_HASH`.
    """
    expected = {key: value for key, value in text_hashes.items() if value & _HAS_VECTORS_BIT}
    return text_hashes | {
        key: INCONSISTENT_HASH for key, _ in vector_hashes.items() ^ expected.items()
    }


def _sort_arrays(column: Sequence[FilterValue]) -> Sequence[FilterValue]:
    """Sort each array in `column`, since an aggregate's order can change with the query plan."""
    if not isinstance(next(filter(None, column), None), list):
        return column
    return [values and sorted(values) for values in column]
