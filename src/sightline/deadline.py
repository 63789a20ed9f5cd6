"""A time limit that several consecutive operations share."""

from time import monotonic


class Deadline:
    """The instant `timeout` seconds from now, on the monotonic clock.

    deadline = Deadline(5)
    while not deadline.is_expired:
        poll(timeout=deadline.remaining)
    """

    __slots__ = ("_expires_at", "timeout")

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self._expires_at = monotonic() + timeout

    @property
    def remaining(self) -> float:
        """The seconds until the deadline, or 0 once it has expired."""
        return max(0.0, self._expires_at - monotonic())

    @property
    def is_expired(self) -> bool:
        return monotonic() >= self._expires_at
