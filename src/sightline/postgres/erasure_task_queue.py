"""The queue of tasks that derive tombstones from erasure rules, and the statements they run."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from sightline.postgres import erasure_sql, job_queue
from sightline.postgres.columns import Column
from sightline.postgres.query_loader import load_queries
from sightline.postgres.statement import Statement, format_array
from sightline.postgres.surfaces import SurfaceRecords
from sightline.postgres.transaction import Transaction

_SQL = load_queries("erasure_task_queue")

TaskKind = Literal["propagate", "match"]


class ErasureTask(NamedTuple):
    """A row of sightline.erasure_task."""

    id: str
    rule_id: str
    kind: TaskKind
    surface: str
    field: str
    match_values: list[str]
    requested_at: datetime


def claim_tasks(
    tx: Transaction, rule_id: str | None, kind: TaskKind | None, surface: str | None
) -> list[ErasureTask]:
    """Lock and return one batch of the oldest due tasks. An argument of None matches any."""
    rows = tx.fetch_rows(
        _SQL["claim_tasks"],
        rule_id=rule_id,
        kind=kind,
        surface=surface,
        batch_size=job_queue.BATCH_SIZE,
    )
    return [ErasureTask(*row) for row in rows]


def delete_tasks(tx: Transaction, tasks: Sequence[ErasureTask]) -> None:
    tx.execute(_SQL["delete_tasks"], task_ids=format_array(task.id for task in tasks))


def postpone_task(tx: Transaction, task: ErasureTask, error: str) -> str | None:
    """Make `task` due again in one second with `error`, and return its previous error."""
    previous: str | None = tx.fetch_value(_SQL["postpone_task"], task_id=task.id, error=error)
    return previous


def add_match_task(tx: Transaction, task: ErasureTask, surface: str, field: str) -> None:
    """Queue a task that finds the rows of `surface` whose `field` has a value of `task`."""
    tx.execute(_SQL["add_match_task"], task_id=task.id, surface=surface, field=field)


def split_task(tx: Transaction, records: SurfaceRecords, task: ErasureTask, column: Column) -> None:
    """Queue a task for each page of the keys whose `column` has a value of `task`."""
    matches = erasure_sql.select_matching_keys(records, task.surface, column)
    tx.execute(
        Statement(_SQL["split_task"].template.replace("{matches}", matches)),
        task_id=task.id,
        match_values=format_array(task.match_values),
        batch_size=job_queue.BATCH_SIZE,
    )


def insert_tombstones(
    tx: Transaction,
    records: SurfaceRecords,
    surface: str,
    keys: list[str],
    requested_at: datetime | None,
    *,
    include_hidden: bool,
) -> None:
    """Add a tombstone for each rule that covers one of `keys` in `surface`.

    `include_hidden` also covers rows of the watched tables that `source` excludes.
    """
    statement = erasure_sql.insert_tombstones(records, surface, include_hidden=include_hidden)
    key_parameters = erasure_sql.get_schema(records, surface).definition.bind_keys(keys)
    tx.execute(statement, requested_at=requested_at, **key_parameters)


def delete_lifted_tombstones(tx: Transaction, tasks: Sequence[ErasureTask]) -> None:
    """Delete the tombstones that were added concurrently with a restore of the rules of `tasks`."""
    tx.execute(
        _SQL["delete_lifted_tombstones"],
        rule_ids=format_array({task.rule_id for task in tasks}),
        requested_at=min(task.requested_at for task in tasks),
    )
