"""The state that the stages of one search share: its user, its budget and its database access."""

from collections.abc import Callable
from functools import partial
from typing import Self, TypeVar

from sightline.config.settings import Limits
from sightline.deadline import Deadline
from sightline.postgres.database import Database
from sightline.postgres.errors import TableLocked
from sightline.postgres.transaction import Transaction
from sightline.search.request import User
from sightline.search.tasks import TaskRunner, TaskTimeout

T = TypeVar("T")


class SearchBudget:
    """The limits on the work of one search, over all its surfaces."""

    def __init__(self, limits: Limits) -> None:
        self.deadline = Deadline(limits.search_seconds)
        self.rejected_count = 0
        self._max_rejected_count = limits.rejected_candidates

    @property
    def is_exhausted(self) -> bool:
        """Whether `limits.rejected_candidates` candidates have been rejected."""
        return self.rejected_count >= self._max_rejected_count


class SearchSession:
    """One user's search. Leaving its `with` block abandons any unfinished task."""

    def __init__(self, database: Database, limits: Limits, user: User, read_only: bool) -> None:
        self.user = user
        self.read_only = read_only
        self.budget = SearchBudget(limits)
        self.tasks = TaskRunner(limits.slow_surface_seconds)
        self.used_standby = False
        self._database = database

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.tasks.close()

    def run_sql(
        self, surface: str | None, operation: Callable[[Transaction], T], is_batch: bool = False
    ) -> T:
        """Return `operation(tx)`, holding a pooled connection only during that call.

        The connection counts against the limits of the user and of `surface`. After a lock
        timeout it is released, so that other searches proceed, and `operation` is retried until
        the database's timeout. `operation` must not call an engine, a model or application code.
        Time in an advancing queue of the user's own queries does not make `surface` slow.
        `Database.begin_read` documents `is_batch`.
        """
        deadline = Deadline(self._database.timeout)
        while not self.tasks.is_abandoned(surface):
            try:
                with self._database.begin_read(
                    actor=self.user.actor,
                    surface=surface,
                    retry_locks=False,
                    is_batch=is_batch,
                    on_queue_progress=partial(self.tasks.exclude_time, surface),
                ) as tx:
                    if self.tasks.is_abandoned(surface):  # while it waited for the connection
                        break
                    result = operation(tx)
                    if tx.on_standby:
                        self.used_standby = True
                    return result
            except TableLocked:
                if deadline.is_expired:
                    raise
        raise TaskTimeout
