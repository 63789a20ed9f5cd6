"""Derives tombstones from erasure rules, so that covered documents leave the index and stay out."""

import logging
from collections.abc import Callable

from sightline.deadline import Deadline
from sightline.indexing.leased_database import LeasedDatabase
from sightline.postgres import erasure_sql, erasure_task_queue, surfaces
from sightline.postgres.erasure_task_queue import ErasureTask, TaskKind
from sightline.postgres.errors import PostgresError, describe_error
from sightline.postgres.index_versions import IndexRecord
from sightline.postgres.job_queue import Job
from sightline.postgres.surface_state import SurfaceCache, fetch_surface_state
from sightline.postgres.surfaces import SurfaceRecords
from sightline.postgres.transaction import SET_SHORT_LOCK_TIMEOUT, Transaction

_KEY_FIELD = ""
_MAX_BATCH_SECONDS = 1.0

log = logging.getLogger("sightline")


class TombstoneWriter:
    """Adds tombstones for the rows that a projector is about to read. Threads may share it."""

    def __init__(self, database: LeasedDatabase) -> None:
        self._database = database
        self._cache = SurfaceCache()

    def build_page_hook(self, index: IndexRecord, job: Job) -> Callable[[list[str]], None] | None:
        """Return a function that adds the missing tombstones of a page of the keys of `job`, or
        None if every covered document of `index` has one."""
        # A backfill job may be hours old, which would make its erasures overdue at once.
        requested_at = None if job.lane == "backfill" else job.created_at
        with self._database.unfenced.begin_read() as tx:
            state = fetch_surface_state(tx, index.surface)
            if not state.has_indirect_rules:
                return None
            records = self._cache.get_records(tx, index.surface, state)
        # A version with another key is being replaced, and no process may search it.
        if erasure_sql.get_schema(records, index.surface).key != index.definition.key:
            return None

        def write_tombstones(keys: list[str]) -> None:
            with self._database.begin_source(read_only=False) as tx:
                erasure_task_queue.insert_tombstones(
                    tx, records, index.surface, keys, requested_at, include_hidden=False
                )

        return write_tombstones


def run_tasks(
    tx: Transaction,
    rule_id: str | None = None,
    *,
    kind: TaskKind | None = None,
    surface: str | None = None,
) -> bool:
    """Run one batch of due tasks, and return whether there were any.

    `rule_id`, `kind` and `surface` each restrict the batch. A match task that fails is postponed
    with its error.
    """
    tx.execute_script(SET_SHORT_LOCK_TIMEOUT)
    if not (tasks := erasure_task_queue.claim_tasks(tx, rule_id, kind, surface)):
        return False
    erasure_task_queue.delete_lifted_tombstones(tx, tasks)
    records = surfaces.load_records(tx)
    finished_tasks, deadline = [], Deadline(_MAX_BATCH_SECONDS)
    for task in tasks:
        try:
            if task.kind == "propagate":
                _run_propagate_task(tx, records, task)
            else:
                with tx.begin_savepoint():
                    _run_match_task(tx, records, task)
            finished_tasks.append(task)
        except PostgresError as error:
            if tx.is_broken or task.kind == "propagate":
                raise
            cause = describe_error(error)
            if erasure_task_queue.postpone_task(tx, task, cause) != cause:
                log.warning("surface.%s: erasures will be tried again: %s", task.surface, cause)
            break  # Each further task on a locked table would wait for its own timeout.
        if deadline.is_expired:
            break
    erasure_task_queue.delete_tasks(tx, finished_tasks)
    return True


def _run_propagate_task(tx: Transaction, records: SurfaceRecords, task: ErasureTask) -> None:
    """Create a match task for the surface of `task`, its aliases and its dependent surfaces."""
    for record in records.values():
        if not (task.match_values and record.has_source and record.erasure_schema):
            continue
        is_alias = task.surface in (record.names if task.field else record.aliases)
        fields = [task.field] if is_alias else []
        if task.field == _KEY_FIELD:
            fields += (
                column.name
                for parent, column in record.erasure_schema.parent_columns.items()
                if task.surface in records[parent].names
            )
        for field in fields:
            erasure_task_queue.add_match_task(tx, task, record.name, field)


def _run_match_task(tx: Transaction, records: SurfaceRecords, task: ErasureTask) -> None:
    """Add the tombstones of a page of keys, or split a column's matches into such pages."""
    if not records[task.surface].has_source:
        return
    if task.field == _KEY_FIELD:
        erasure_task_queue.insert_tombstones(
            tx, records, task.surface, task.match_values, task.requested_at, include_hidden=True
        )
        return
    schema = erasure_sql.get_schema(records, task.surface)
    columns = [column for column in (*schema.key, *schema.columns) if column.name == task.field]
    # An install may have renamed the column since, and has then queued the rule again.
    if columns:
        erasure_task_queue.split_task(tx, records, task, columns[0])
