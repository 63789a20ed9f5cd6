"""Creates workers that validate each new index version, and runs them."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from sightline.admin.validation import validate_version
from sightline.config.files import Files
from sightline.config.registry import Registry
from sightline.config.settings import Auth, Limits, Upkeep
from sightline.engines.directory import IndexDirectory
from sightline.engines.registry import EngineRegistry
from sightline.indexing.idle_sleep import IdleSleep
from sightline.indexing.worker import Worker
from sightline.postgres.database import Database
from sightline.postgres.index_versions import BuildSpec, IndexRecord
from sightline.postgres.status import BackfillProgress, fetch_backfill_progress
from sightline.search.searcher import Searcher

ProgressCallback = Callable[[list[BackfillProgress]], None] | None


@dataclass(frozen=True)
class WorkerLauncher:
    """The dependencies of a `Worker`. Each method creates a new worker from them."""

    database: Database
    engines: EngineRegistry
    index_directory: Path
    registry: Registry
    auth: Auth
    limits: Limits
    upkeep: Upkeep
    files: Files
    idle_sleep: IdleSleep

    def create_worker(self) -> Worker:
        return Worker(
            self.database,
            self.engines,
            IndexDirectory(self.index_directory),
            self.limits,
            self.upkeep,
            self.files,
            self._validate_version,
        )

    @contextmanager
    def run_in_background(self) -> Iterator[None]:
        """Run a worker in a thread until the block ends."""
        worker = self.create_worker()
        self.idle_sleep.record_activity()
        thread = threading.Thread(
            target=worker.run, args=[self.idle_sleep], name="sightline-worker", daemon=True
        )
        thread.start()
        try:
            yield
        finally:
            worker.stop()
            thread.join()

    def run_pending_jobs(
        self, progress: ProgressCallback = None, *, only_erasures: bool = False
    ) -> None:
        """Block until the pending jobs are done, calling `progress` with the running backfills."""

        def report_progress() -> None:
            if progress:
                with self.database.begin_read() as tx:
                    backfills = fetch_backfill_progress(tx)
                progress([backfill for backfill in backfills if backfill.done])

        self.create_worker().sync_changes(report_progress, only_erasures=only_erasures)

    def _validate_version(self, index: IndexRecord, build_spec: BuildSpec) -> list[str]:
        """Run the probes and access cases of `build_spec` on `index`, and return the failures."""
        database = self.database.with_timeout(self.limits.search_seconds)
        searcher = Searcher(database, self.engines, self.auth.active, self.limits, index.id)
        return validate_version(searcher, build_spec, self.registry, self.limits)
