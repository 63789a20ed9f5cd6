"""`upkeep.idle_poll_seconds`: an idle worker disconnects, so that Postgres can scale to zero."""

import threading
import time

from sightline.deadline import Deadline
from sightline.postgres import backlog
from sightline.postgres.database import Database

_MIN_IDLE_SECONDS = 10.0
_WAKE_POLL_INTERVAL = 0.1


class IdleSleep:
    """Suspends an idle process's workers for `poll_seconds` at a time, or never if that is 0.

    `database` is the process's root pool, so that closing it closes every connection.
    """

    def __init__(self, database: Database, poll_seconds: float) -> None:
        self._database = database
        self._poll_seconds = poll_seconds
        self._last_active_at = time.monotonic()

    def record_activity(self) -> None:
        """Wake the workers, and keep them awake, because this process is using Postgres."""
        self._last_active_at = time.monotonic()

    def is_due(self) -> bool:
        """Return whether there has been no activity for a while, and no work is queued."""
        if not self._poll_seconds or time.monotonic() - self._last_active_at < _MIN_IDLE_SECONDS:
            return False
        with self._database.begin_read() as tx:
            if has_work := backlog.has_queued_work(tx):
                self.record_activity()
        return not has_work

    def sleep_disconnected(self, stop_event: threading.Event) -> None:
        """Close every connection, and wait for the next poll, any activity or `stop_event`."""
        last_active_at, deadline = self._last_active_at, Deadline(self._poll_seconds)
        if time.monotonic() - last_active_at < _MIN_IDLE_SECONDS:
            return
        self._database.close()
        while not (deadline.is_expired or self._last_active_at > last_active_at):
            if stop_event.wait(_WAKE_POLL_INTERVAL):
                return
        self.record_activity()
