"""The size of a cursor, and what survives its encoding."""

import random
from types import SimpleNamespace

import pytest

from sightline.analysis.match_modes import MatchLevel
from sightline.engines.protocols import SortKey
from sightline.errors import BadRequest
from sightline.postgres.ranking_columns import MAX_POSITION_LENGTH
from sightline.search.cursor import DIGEST_BYTES, CursorCipher, SurfaceCursor

CIPHER = CursorCipher(bytes(32))
SORT_KEY = SortKey(tier=1, score=2.5, time=-3, tiebreak=4, text_hash=2**64 - 1, rank=6)


def encode_and_decode(cursors):
    request = SimpleNamespace(
        match_level=MatchLevel.PARTIAL, cursor_binding=b"request", surfaces=cursors
    )
    text = CIPHER.encrypt_cursor(request, cursors)
    return text, CIPHER.decrypt_cursor(request, text)


def generate_cursor(rng):
    """Return the state of a surface that is unread, has documents, or has long content."""
    count = rng.choice([1, 5, 200, 20_000])
    return rng.choice(
        [
            SurfaceCursor(),
            SurfaceCursor(SORT_KEY, (1, 3.0), rng.randbytes(DIGEST_BYTES), count, 3 * count),
            SurfaceCursor(None, None, rng.randbytes(DIGEST_BYTES * min(count, 400)), count),
        ]
    )


def test_few_surfaces_lose_nothing():
    cursors = [
        SurfaceCursor(),
        SurfaceCursor(SORT_KEY, (1, 3.0), b"abcd", 300, 2**40),
        SurfaceCursor(SORT_KEY, None, b"abcd" * 100, 100),
        SurfaceCursor(SORT_KEY._replace(position="0a0", boost=2.5), None, b"abcd", 1),
    ]
    assert encode_and_decode(cursors)[1] == cursors


@pytest.mark.parametrize("surface_count", [1, 2, 20, 25, 200, 350])
@pytest.mark.parametrize("seed", range(5))
def test_cursor_stays_under_2_kb_and_keeps_each_position(surface_count, seed):
    rng = random.Random(seed)
    cursors = [generate_cursor(rng) for _ in range(surface_count)]
    text, decoded = encode_and_decode(cursors)
    assert len(text) < 2000
    for original, actual in zip(cursors, decoded, strict=True):
        assert actual.returned_count == original.returned_count
        assert actual.scanned_count >= original.scanned_count
        assert actual.sort_key in (None, original.sort_key)
        assert original.returned_digests.endswith(actual.returned_digests)


def test_each_of_200_surfaces_keeps_the_digest_of_its_last_result():
    _, decoded = encode_and_decode([SurfaceCursor(SORT_KEY, (1, 3.0), b"abcd", 1000, 1000)] * 200)
    assert {cursor.returned_digests for cursor in decoded} == {b"abcd"}


@pytest.mark.parametrize("surface_count", [2, 19, 20, 21, 200])
def test_length_does_not_reveal_rejected_candidates(surface_count):
    returned = SurfaceCursor(SORT_KEY, (1, 3.0), b"abcd", 1, 1)
    lengths = {
        len(encode_and_decode([returned, *[other] * (surface_count - 1)])[0])
        for other in (SurfaceCursor(), SurfaceCursor(SORT_KEY, scanned_count=50_000))
    }
    assert len(lengths) == 1


@pytest.mark.parametrize("surface_count", [1, 5, 6, 200])
def test_length_does_not_reveal_positions(surface_count):
    lengths = set()
    for position in ("3", "7" * MAX_POSITION_LENGTH):
        cursor = SurfaceCursor(SORT_KEY._replace(position=position), None, b"abcd", 1, 1)
        text, decoded = encode_and_decode([cursor] * surface_count)
        assert decoded[0].sort_key == cursor.sort_key or surface_count == 200
        lengths.add(len(text))
    assert len(lengths) == 1 and max(lengths) < 2000


def test_changed_format_letter_is_rejected():
    request = SimpleNamespace(
        match_level=MatchLevel.PARTIAL, cursor_binding=b"request", surfaces=[None]
    )
    text = CIPHER.encrypt_cursor(request, [SurfaceCursor()])
    with pytest.raises(BadRequest, match="cursor"):
        CIPHER.decrypt_cursor(request, "c" + text[1:])
