"""Per-client request rate limiting, in memory that several processes can share.

The algorithm is GCRA, which is equivalent to a token bucket that holds one minute's requests and
refills evenly. Its only state is one theoretical arrival time per client. Those are kept in a
fixed-size, set-associative hash table.
"""

import fcntl
import hashlib
import math
import mmap
import secrets
import struct
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sightline.errors import RateLimited

_MINUTE_NS = 60 * 10**9
_SET_COUNT = 16_384
_SLOTS_PER_SET = 8
_SLOT = struct.Struct("=Qq")  # key fingerprint, theoretical arrival time in nanoseconds
_SET = struct.Struct("=" + "Qq" * _SLOTS_PER_SET)
_SET_BYTES = _SET.size
# The table starts with a random hash key, so that clients cannot choose colliding ids.
_HASH_KEY_BYTES = 16
_TABLE_BYTES = _HASH_KEY_BYTES + _SET_COUNT * _SET_BYTES


class RateLimiter:
    """Allows `per_minute` requests per key; 0 allows any number. Thread-safe.

    Limiters with the same `path` share their counts. Without one, the counts are private.
    `clock` must be the same in every process, as `time.monotonic` is.
    """

    def __init__(
        self, per_minute: int, clock: Callable[[], float] = time.monotonic, path: Path | None = None
    ) -> None:
        self._per_minute = per_minute
        self._clock = clock
        self._thread_lock = threading.Lock()
        self._file = path.open("a+b") if path else None
        with self._lock_table():
            if self._file is None:
                self._table = mmap.mmap(-1, _TABLE_BYTES, flags=mmap.MAP_PRIVATE)
            else:
                # Not sparse: a write to a mapped hole on a full disk would raise SIGBUS.
                self._file.write(bytes(_TABLE_BYTES - self._file.seek(0, 2)))
                self._file.flush()
                self._table = mmap.mmap(self._file.fileno(), _TABLE_BYTES)
            if not any(self._table[:_HASH_KEY_BYTES]):
                self._table[:_HASH_KEY_BYTES] = secrets.token_bytes(_HASH_KEY_BYTES)
            self._hash_key = self._table[:_HASH_KEY_BYTES]

    @property
    def retry_after(self) -> int:
        """The seconds, rounded up, after which a limited client may send one more request."""
        return math.ceil(60 / self._per_minute) if self._per_minute else 1

    def acquire(self, key: str) -> None:
        """Count one request for `key`, or raise `RateLimited`."""
        if not self._per_minute:
            return
        encoded_key = key.encode(errors="surrogatepass")
        digest = hashlib.blake2b(encoded_key, digest_size=8, key=self._hash_key).digest()
        fingerprint = int.from_bytes(digest)
        with self._lock_table():
            now = round(self._clock() * 10**9)
            offset, arrival_time = self._find_slot(fingerprint)
            arrival_time = max(arrival_time, now) + _MINUTE_NS // self._per_minute
            if arrival_time > now + _MINUTE_NS:
                raise RateLimited(f"more than {self._per_minute} requests a minute.")
            _SLOT.pack_into(self._table, offset, fingerprint, arrival_time)

    def _find_slot(self, fingerprint: int) -> tuple[int, int]:
        """Return the byte offset of the slot for `fingerprint`, and its arrival time or 0.

        A new key evicts the one in its set that is furthest from the limit.
        """
        start = _HASH_KEY_BYTES + fingerprint % _SET_COUNT * _SET_BYTES
        values = _SET.unpack_from(self._table, start)
        fingerprints, arrival_times = values[::2], values[1::2]
        if fingerprint in fingerprints:
            index = fingerprints.index(fingerprint)
            return start + index * _SLOT.size, arrival_times[index]
        return start + arrival_times.index(min(arrival_times)) * _SLOT.size, 0

    @contextmanager
    def _lock_table(self) -> Iterator[None]:
        """Exclude other threads and processes. The kernel releases a killed process's lock."""
        with self._thread_lock:
            if self._file:
                fcntl.flock(self._file, fcntl.LOCK_EX)
            try:
                yield
            finally:
                if self._file:
                    fcntl.flock(self._file, fcntl.LOCK_UN)
