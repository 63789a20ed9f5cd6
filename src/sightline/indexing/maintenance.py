"""The worker's periodic tasks: trigger repair, audits and pruning. Each may fail alone."""

import logging
from collections.abc import Callable
from functools import partial

from sightline.config.settings import Upkeep
from sightline.errors import DatabaseUnavailable, SightlineError
from sightline.indexing import audit, versions
from sightline.indexing.leased_database import LeasedDatabase
from sightline.postgres import (
    audits,
    document_locks,
    drift,
    erasure_queue,
    index_versions,
    schema,
    trigger_functions,
    triggers,
)
from sightline.postgres.database import Database
from sightline.postgres.transaction import SET_SHORT_LOCK_TIMEOUT, Transaction

_SECONDS_PER_DAY = 86_400.0

log = logging.getLogger("sightline")


def run_maintenance(database: Database, settings: Upkeep, run_scheduled_tasks: bool) -> bool:
    """Repair the triggers and resync changed sources. With `run_scheduled_tasks`, also start the
    audits and scrubs that are due, and prune old versions and ledger entries.

    Return False, since any work that it queues is found by the next poll.
    """
    with database.begin_write() as tx:
        index_versions.prune_receipts(tx)
        document_locks.prune_locks(tx)
        is_restoring = drift.is_restore_running(tx)
        watches = {} if is_restoring else triggers.list_watches(tx)
        incomplete = [item for item in watches.items() if triggers.needs_triggers(tx, *item)]
    # By the message that is logged if the task fails.
    tasks: dict[str, Callable[[Transaction], None]] = {
        f"{watch.table} lacks triggers, so run `sightline install`": partial(
            _attach_triggers, watch_id, watch
        )
        for watch_id, watch in incomplete
    }
    if not is_restoring:
        tasks["changed sources were not resynced"] = drift.resync_changed_sources
        tasks["stale triggers were not removed"] = drift.clean_up_triggers
    if run_scheduled_tasks:
        retention_seconds = settings.ledger_days * _SECONDS_PER_DAY
        tasks["audits were not started"] = partial(_start_audits, database.timeout)
        tasks["old versions were not dropped"] = partial(versions.prune_versions, settings=settings)
        tasks["the ledger was not pruned"] = partial(_prune_ledger, retention_seconds)
    for failure_message, task in tasks.items():
        try:
            with database.begin_write() as tx:
                task(tx)
        except DatabaseUnavailable:
            raise
        except SightlineError as error:
            log.warning("%s: %s", failure_message, error)
    return False


def relocate_trigger_functions(database: LeasedDatabase) -> bool:
    """Move trigger functions out of a schema that their tables have left. Return False."""
    with database.begin_write() as tx:
        trigger_functions.relocate_functions(tx)
    return False


def _attach_triggers(watch_id: int, watch: triggers.ResolvedWatch, tx: Transaction) -> None:
    schema.lock_exclusive(tx)
    if watch_id in triggers.list_watches(tx):
        triggers.attach_triggers(tx, watch_id, watch)


def _start_audits(write_timeout: float, tx: Transaction) -> None:
    schema.lock_shared(tx)
    for index_id in audits.list_late_write_indexes(tx, write_timeout):
        audits.start_audit(tx, index_id, "overdue")
    for kind, interval in audit.AUDIT_INTERVALS.items():
        for index_id in audits.list_due_indexes(tx, kind, interval):
            audits.start_audit(tx, index_id, kind)


def _prune_ledger(retention_seconds: float, tx: Transaction) -> None:
    tx.execute_script(SET_SHORT_LOCK_TIMEOUT)
    audits.prune_audits(tx)
    erasure_queue.prune_entries(tx, retention_seconds)
