"""Pagination cursors: encrypted, bound to a user and a query, and under 2 kB.

Each surface's entry has a count of returned results and a flags byte. The space that remains goes
to result digests and sort keys. A surface without its sort key resumes by reading its earlier
results again. The payload is padded, so its length depends only on what the user has seen.
"""

import os
import struct
from base64 import b64decode, urlsafe_b64encode
from collections.abc import Sequence
from io import BytesIO
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from xxhash import xxh32_digest

from sightline.analysis.match_modes import MatchLevel
from sightline.engines.protocols import SortKey
from sightline.errors import BadRequest
from sightline.postgres.ranking_columns import MAX_POSITION_LENGTH
from sightline.search.request import Request

DIGEST_BYTES = 4

# A letter for each `MatchLevel`, which is part of the associated data. As a prefix, it keeps a
# command line from parsing a cursor as an option.
_PREFIXES = "scfghdt"
_NONCE_BYTES = 12
_MAX_PAYLOAD_BYTES = 1470  # 1,999 characters, with the nonce and the tag
# A flag for the top score, the top score, the sort key and the scanned count. In the sort key, the
# position is replaced by its length. Its digits follow the whole structure.
_SORT_KEY = struct.Struct("<?bdbdqqQIHdQ")
_DIGEST_COUNT_BYTES = 2
_MAX_HEADER_BYTES = 12
# The low bits of the flags byte hold the bit length of `scanned_count`.
_MAGNITUDE_MASK, _HAS_SORT_KEY, _HAS_ONE_DIGEST, _HAS_DIGEST_COUNT = 0x1F, 0x20, 0x40, 0x80


class SurfaceCursor(NamedTuple):
    """One surface's pagination state. Encoding may drop `sort_key` and the oldest digests."""

    sort_key: SortKey | None = None  # of the last candidate that was consumed
    # The current tier and the unboosted score of its best authorized result. It scales the merge.
    top_score: tuple[int, float] | None = None
    returned_digests: bytes = b""  # of the most recent results, oldest first
    returned_count: int = 0
    scanned_count: int = 0  # includes rejected candidates; rounded up if `sort_key` was dropped


def compute_result_digest(identity: str) -> bytes:
    """Return the `DIGEST_BYTES` bytes that represent a result in `returned_digests`."""
    return xxh32_digest(identity.encode())


def get_match_level(cursor: str) -> MatchLevel:
    """Return the level at which `cursor` claims to continue. Decryption verifies it."""
    return MatchLevel(max(_PREFIXES.find(str(cursor)[0]), 0))


class CursorCipher:
    """Converts between surface cursors and an opaque string, with AES-GCM under `key`."""

    def __init__(self, key: bytes) -> None:
        self._cipher = AESGCM(key)

    def encrypt_cursor(self, request: Request, surface_cursors: Sequence[SurfaceCursor]) -> str:
        """Return the cursor for `surface_cursors`, one for each of `request.surfaces`."""
        nonce, payload = os.urandom(_NONCE_BYTES), _pack_cursors(surface_cursors)
        prefix = _PREFIXES[request.match_level]
        ciphertext = self._cipher.encrypt(nonce, payload, request.cursor_binding + prefix.encode())
        return prefix + urlsafe_b64encode(nonce + ciphertext).decode().rstrip("=")

    def decrypt_cursor(self, request: Request, cursor: str | None) -> list[SurfaceCursor]:
        """Return the state of each of `request.surfaces`; the initial state without a `cursor`.

        Raises:
            BadRequest: `cursor` is malformed, or was issued for another user or request.
        """
        if not cursor:
            return [SurfaceCursor()] * len(request.surfaces)
        prefix = _PREFIXES[request.match_level]
        encoded = str(cursor).removeprefix(prefix)
        try:
            data = b64decode(encoded + "=" * (-len(encoded) % 4), b"-_", validate=True)
            nonce, ciphertext = data[:_NONCE_BYTES], data[_NONCE_BYTES:]
            binding = request.cursor_binding + prefix.encode()
            buffer = BytesIO(self._cipher.decrypt(nonce, ciphertext, binding))
        except (InvalidTag, ValueError):
            hint = "Send it with the same parameters as before, or start again without it."
            raise BadRequest("the cursor is not from this user's search.", hint) from None
        return [_read_entry(buffer) for _ in request.surfaces]


def _pack_cursors(cursors: Sequence[SurfaceCursor]) -> bytes:
    """Return the padded entries of `cursors`, reduced to `_MAX_PAYLOAD_BYTES` if necessary."""
    sort_key_bytes = _SORT_KEY.size + (
        MAX_POSITION_LENGTH // 2 if _measure_positions(cursors) else 0
    )
    size = sum(
        _MAX_HEADER_BYTES + sort_key_bytes + max(DIGEST_BYTES, len(cursor.returned_digests))
        for cursor in cursors
    )
    if size > _MAX_PAYLOAD_BYTES:
        size, cursors = _MAX_PAYLOAD_BYTES, _reduce_cursors(cursors)
    return b"".join(map(_pack_entry, cursors)).ljust(size, b"\0")


def _measure_positions(cursors: Sequence[SurfaceCursor]) -> int:
    """Return the bytes that the longest position in `cursors` takes."""
    return max((len(c.sort_key.position) + 1) // 2 if c.sort_key else 0 for c in cursors)


def _reduce_cursors(cursors: Sequence[SurfaceCursor]) -> list[SurfaceCursor]:
    """Return `cursors` without the digests and sort keys that do not fit.

    Each surface first gets one digest. Sort keys go to the surfaces whose results would take
    longest to read again, and share the remaining space with the further digests of long content.
    """
    free_bytes = _MAX_PAYLOAD_BYTES - sum(
        len(_pack_varint(cursor.returned_count)) + 1 for cursor in cursors
    )
    digest_bytes = [0] * len(cursors)
    for index, cursor in enumerate(cursors):
        if cursor.returned_digests and free_bytes >= DIGEST_BYTES:
            digest_bytes[index] = DIGEST_BYTES
            free_bytes -= DIGEST_BYTES
    requests = sorted(
        (len(cursor.returned_digests) - DIGEST_BYTES + _DIGEST_COUNT_BYTES, index)
        for index, cursor in enumerate(cursors)
        if digest_bytes[index] and len(cursor.returned_digests) > DIGEST_BYTES
    )
    reserved_bytes = min(sum(size for size, _ in requests), free_bytes // 2)
    keyed_indexes = [index for index, cursor in enumerate(cursors) if cursor.sort_key]
    keyed_indexes.sort(key=lambda index: -cursors[index].scanned_count)
    sort_key_bytes = _SORT_KEY.size + _measure_positions(cursors)
    del keyed_indexes[max(0, (free_bytes - reserved_bytes) // sort_key_bytes) :]
    free_bytes -= len(keyed_indexes) * sort_key_bytes
    for served_count, (requested_bytes, index) in enumerate(requests):
        share = min(requested_bytes, free_bytes // (len(requests) - served_count))
        if (extra_count := (share - _DIGEST_COUNT_BYTES) // DIGEST_BYTES) > 0:
            digest_bytes[index] += extra_count * DIGEST_BYTES
            free_bytes -= extra_count * DIGEST_BYTES + _DIGEST_COUNT_BYTES
    return [
        cursor._replace(
            sort_key=cursor.sort_key if index in keyed_indexes else None,
            returned_digests=cursor.returned_digests[-size:] if size else b"",
        )
        for index, (cursor, size) in enumerate(zip(cursors, digest_bytes, strict=True))
    ]


def _pack_entry(cursor: SurfaceCursor) -> bytes:
    flags = min(cursor.scanned_count.bit_length(), _MAGNITUDE_MASK)
    details = cursor.returned_digests
    if len(details) == DIGEST_BYTES:
        flags |= _HAS_ONE_DIGEST
    elif details:
        flags |= _HAS_DIGEST_COUNT
        details = (len(details) // DIGEST_BYTES).to_bytes(_DIGEST_COUNT_BYTES) + details
    if cursor.sort_key:
        flags |= _HAS_SORT_KEY
        *values, position, boost = cursor.sort_key
        top_score = bool(cursor.top_score), *(cursor.top_score or (0, 0))
        details += _SORT_KEY.pack(*top_score, *values, len(position), boost, cursor.scanned_count)
        details += bytes.fromhex(position + "0" * (len(position) % 2))
    return _pack_varint(cursor.returned_count) + bytes([flags]) + details


def _read_entry(buffer: BytesIO) -> SurfaceCursor:
    returned_count, [flags] = _read_varint(buffer), buffer.read(1)
    digest_count = int(bool(flags & _HAS_ONE_DIGEST))
    if flags & _HAS_DIGEST_COUNT:
        digest_count = int.from_bytes(buffer.read(_DIGEST_COUNT_BYTES))
    digests = buffer.read(digest_count * DIGEST_BYTES)
    if not flags & _HAS_SORT_KEY:
        max_scanned_count = (1 << (flags & _MAGNITUDE_MASK)) - 1
        return SurfaceCursor(None, None, digests, returned_count, max_scanned_count)
    has_top_score, tier, score, *values, length, boost, scanned_count = _SORT_KEY.unpack(
        buffer.read(_SORT_KEY.size)
    )
    sort_key = SortKey._make([*values, buffer.read((length + 1) // 2).hex()[:length], boost])
    top_score = (tier, score) if has_top_score else None
    return SurfaceCursor(sort_key, top_score, digests, returned_count, scanned_count)


def _pack_varint(value: int) -> bytes:
    """Return `value` in unsigned LEB128."""
    remainder, low_bits = divmod(value, 0x80)
    return bytes([low_bits | 0x80]) + _pack_varint(remainder) if remainder else bytes([low_bits])


def _read_varint(buffer: BytesIO) -> int:
    [byte] = buffer.read(1)
    return byte if byte < 0x80 else byte - 0x80 + 0x80 * _read_varint(buffer)
