"""A worker that injects the fault named in the file ./fault when it next reaches that point.

A supervisor keeps `--workers` of them running. Each prints its process id.
"""

import argparse
import gc
import os
import signal
import time
from importlib import import_module
from itertools import count
from pathlib import Path

from sightline import Sightline
from sightline import app as app_module
from sightline.engines.registry import _ADAPTERS, EngineRegistry
from sightline.engines.text_columns import ColumnWriter
from sightline.errors import IndexUnavailable
from sightline.indexing import audit, erasures, task_pool, tombstones, versions, worker
from sightline.indexing.projector import Projector
from sightline.postgres import job_queue, receipts, scans

FAULT_FILE = Path("fault")
ENGINE, WRITER = "engine", "writer"  # of whichever adapter is in use
STEPS = {
    "dispatch": (job_queue, "dispatch_outbox"),
    "claim": (job_queue, "fetch_next_job"),
    "lock": (receipts, "lock_documents"),
    "upsert": (WRITER, "upsert"),
    "delete": (WRITER, "delete"),
    "commit": (WRITER, "commit"),
    "receipts": (Projector, "save_projection"),
    "read_back": (Projector, "read_indexed_hashes"),
    "erase": (erasures, "apply_erasures"),
    "tombstones": (tombstones, "run_tasks"),
    # These occur only in a rebuild.
    "create": (ENGINE, "create_index"),
    "scan": (scans, "fetch_source_keys"),
    "validate": (audit, "run_audit_job"),
    "swap": (versions, "_swap_versions"),
}


def inject_fault(point):
    """Inject the requested fault, and delete the request, if it names `point`."""
    try:
        kind, _, requested_point = FAULT_FILE.read_text().partition(" ")
        if requested_point != point:
            return
        FAULT_FILE.unlink()  # fails in all but one of the threads that reach the point
    except FileNotFoundError:
        return
    if kind == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if kind == "freeze":
        os.kill(os.getpid(), signal.SIGSTOP)
        return
    if kind == "fail":
        raise IndexUnavailable("a fault was injected.")
    time.sleep(0.3)


def instrument_step(step, owner, name):
    """Wrap the function `name` of `owner` in the fault points before and after `step`."""
    original = getattr(owner, name)

    def call_with_faults(*arguments, **options):
        inject_fault(f"before {step}")
        result = original(*arguments, **options)
        inject_fault(f"after {step}")
        return result

    setattr(owner, name, call_with_faults)


def patch_adapter(patch_class, patch=setattr):
    """Call `patch_class(part, class)` once for the text engine in use, and once for its writer."""
    patched_classes = set()

    def wrap_factory(owner, name, part):
        original = getattr(owner, name)

        def call_and_patch(*arguments):
            result = original(*arguments)
            if (adapter_class := type(result)) not in patched_classes:
                patched_classes.add(adapter_class)
                patch_class(part, adapter_class)
                if part == ENGINE:
                    wrap_factory(adapter_class, "open_writer", WRITER)
            return result

        patch(owner, name, call_and_patch)

    wrap_factory(EngineRegistry, "get_text_engine", ENGINE)


def drop_deletes(patch=setattr):
    """Make the text engine's writer ignore deletions."""

    def patch_class(part, adapter_class):
        if part == WRITER:
            patch(adapter_class, "delete", lambda self, keys: None)

    patch_adapter(patch_class, patch)


def instrument_adapter(part, adapter_class):
    for step, (owner, name) in STEPS.items():
        if owner == part:
            is_by_column = name == "upsert" and issubclass(adapter_class, ColumnWriter)
            instrument_step(step, adapter_class, "upsert_columns" if is_by_column else name)


def run_worker():
    os.write(1, b"%d\n" % os.getpid())
    while True:
        try:
            with Sightline.from_config() as app, app.worker():
                signal.pause()
        except Exception:
            time.sleep(0.05)  # Postgres is restarting.


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--engine", required=True)
    parser.add_argument("--workers", type=int, required=True)
    parser.add_argument("--lose-deletes", action="store_true")
    options = parser.parse_args()
    if options.lose_deletes:
        drop_deletes()
    patch_adapter(instrument_adapter)
    for step, (owner, name) in STEPS.items():
        if owner not in (ENGINE, WRITER):
            instrument_step(step, owner, name)
    worker._MAINTENANCE_INTERVAL = task_pool._MAX_RETRY_DELAY = job_queue._MAX_RETRY_DELAY = 0.3
    worker._FOLLOWER_RENEWAL_FRACTION = 1
    app_module.IDLE_TRANSACTION_TIMEOUT = 2
    # Imported before the fork, so that a killed worker is replaced sooner.
    import_module(f"sightline.engines.{_ADAPTERS['text', options.engine].rpartition('.')[0]}")
    gc.freeze()
    for worker_count in count(1):
        if not os.fork():
            break
        if worker_count >= options.workers:
            os.wait()
    run_worker()
