"""`sync_on_write`: makes a search wait for the changes that were committed before it."""

import logging
import threading
import time
from collections.abc import Callable
from datetime import datetime

from sightline.config.settings import Limits
from sightline.deadline import Deadline
from sightline.errors import SightlineError
from sightline.indexing.worker import Worker
from sightline.postgres import backlog
from sightline.postgres.backlog import Lag
from sightline.postgres.database import Database

_POLL_INTERVAL = 0.005

log = logging.getLogger("sightline")


class SyncBarrier:
    """Runs an inline worker while searches wait. It writes only if no other holds the lease."""

    def __init__(
        self, database: Database, limits: Limits, create_worker: Callable[[], Worker]
    ) -> None:
        self._database = database
        self._timeout = limits.freshness_seconds
        self._create_worker = create_worker
        self._lock = threading.Lock()
        self._inline_worker: tuple[Worker, threading.Thread] | None = None
        self._waiting_thread_ids: set[int] = set()

    def wait_for_changes(self, surfaces: list[str]) -> bool:
        """Return whether all earlier changes to `surfaces` were applied within
        `limits.freshness_seconds`."""
        cutoff, is_behind = self._get_lag(surfaces, None)
        if not is_behind:
            return True
        deadline = Deadline(self._timeout)
        self._waiting_thread_ids.add(threading.get_ident())
        try:
            while is_behind and not deadline.is_expired:
                self._start_inline_worker()
                time.sleep(_POLL_INTERVAL)
                is_behind = self._get_lag(surfaces, cutoff).is_behind
        finally:
            self._waiting_thread_ids.remove(threading.get_ident())
        return not is_behind

    def close(self) -> None:
        """Stop the inline worker, and wait for its thread."""
        if self._inline_worker:
            worker, thread = self._inline_worker
            worker.stop()
            thread.join()

    def _get_lag(self, surfaces: list[str], cutoff: datetime | None) -> Lag:
        with self._database.begin_read() as tx:
            return backlog.get_lag(tx, surfaces, cutoff)

    def _start_inline_worker(self) -> None:
        with self._lock:
            if not (self._inline_worker and self._inline_worker[1].is_alive()):
                worker = self._create_worker()
                thread = threading.Thread(
                    target=self._run_inline_worker, args=[worker], daemon=True
                )
                self._inline_worker = worker, thread
                thread.start()

    def _run_inline_worker(self, worker: Worker) -> None:
        try:
            worker.run_while(lambda: bool(self._waiting_thread_ids))
        except SightlineError as error:
            log.warning("changes could not be applied before a search: %s", error)
            time.sleep(self._timeout)  # No other inline worker starts while this thread lives.
