"""Checks whether a search of each enabled surface would work from this process."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from sightline.config.registry import Registry
from sightline.config.surface import IndexDeclaration
from sightline.deadline import Deadline
from sightline.engines.protocols import Filters, PredicateCondition, build_index_schema
from sightline.engines.registry import EngineRegistry
from sightline.errors import DatabaseUnavailable, IndexUnavailable, SightlineError
from sightline.postgres import (
    access_rule,
    index_versions,
    installation,
    schema,
    search_path,
    surfaces,
)
from sightline.postgres.errors import PostgresError, is_row_error
from sightline.postgres.index_versions import IndexRecord
from sightline.postgres.transaction import Transaction
from sightline.search.index_selection import IndexReplaced, IndexSelection, select_index
from sightline.search.operators import Operation
from sightline.search.request import User, build_request
from sightline.search.searcher import Searcher

ENGINE_TIMEOUT_SECONDS = 5.0
# Parses as an integer, a numeric, a UUID and text, so the statements execute for any id type.
_PROBE_ID = "0" * 32
_PROBE_USER = User(_PROBE_ID, f'{{"sub": "{_PROBE_ID}"}}')
_ANONYMOUS_USER = User(None, "{}")
_SYNC_HINT = "Run `sightline sync` or a worker, with the same engine.path, to rebuild it."


class EngineCall(NamedTuple):
    """A call on a daemon thread, so that an unresponsive engine cannot block process exit."""

    future: Future[Any]
    deadline: Deadline

    def get_result(self) -> Any:
        """Wait for the call's result. Raise `IndexUnavailable` at `deadline`."""
        try:
            return self.future.result(self.deadline.remaining)
        except TimeoutError:
            message = f"its engine did not respond within {ENGINE_TIMEOUT_SECONDS:g} s."
            raise IndexUnavailable(message) from None


class ReadinessProbe:
    """Tests each surface's SQL and engines. Thread-safe; it uses no cache and writes nothing."""

    def __init__(self, searcher: Searcher, registry: Registry) -> None:
        self.searcher = searcher
        self.registry = registry
        self._running_calls: dict[Hashable, EngineCall] = {}
        self._lock = threading.Lock()

    def require_ready(self) -> None:
        """Raise the error of the first surface that cannot be searched."""
        for surface, error in self.find_failures().items():
            raise type(error)(describe_failure(surface, error), error.hint) from error

    def find_failures(self) -> dict[str, SightlineError]:
        """Return errors by surface name. Raise if Postgres or the schema is unavailable."""
        versions = self._read_versions()
        failures = self._probe_surfaces(versions)
        if failures:
            # A version swap during the probe may have deleted the index that it was opening.
            current = self._read_versions()
            if [v.version_tag for v in current] != [v.version_tag for v in versions]:
                return self._probe_surfaces(current)
        return failures

    def find_rule_conflicts(self, tx: Transaction) -> list[str]:
        """Return an alert for each surface whose declared access rule is not the installed one."""
        records = surfaces.load_records(tx)
        return [
            f"surface.{name}: its access rule is not the installed one, so searches apply both; "
            "restart with the installed declaration, or run `sightline install`"
            for name, declaration in self.registry.enabled.items()
            if name in records
            and (rule := records[name].access_rule)
            and (rule.access, rule.active)
            != (access_rule.dump_access(declaration.access), self.searcher.active_sql)
        ]

    def start_engine_call(self, key: Hashable, function: Callable[[], Any]) -> EngineCall:
        """Start `function`, unless a call with `key` has timed out and is still blocked."""

        def run_call() -> None:
            try:
                call.future.set_result(function())
            except BaseException as error:
                call.future.set_exception(error)

        with self._lock:
            running = {k: c for k, c in self._running_calls.items() if not c.future.done()}
            self._running_calls = running
            if key in running and running[key].deadline.is_expired:
                return running[key]
            call = EngineCall(Future(), Deadline(ENGINE_TIMEOUT_SECONDS))
            running.setdefault(key, call)
        threading.Thread(target=run_call, name="sightline-probe", daemon=True).start()
        return call

    def _read_versions(self) -> list[IndexRecord]:
        with self.searcher.database.begin_read() as tx:
            schema.require_current(tx)
            return index_versions.list_versions(tx)

    def _probe_surfaces(self, versions: list[IndexRecord]) -> dict[str, SightlineError]:
        """Open the selected index of each surface concurrently, run its SQL, and return errors."""
        engines = self.searcher.engines
        failures: dict[str, SightlineError] = {}
        selections: dict[str, IndexSelection] = {}
        for name, declaration in self.registry.enabled.items():
            try:
                selection = select_index(declaration, versions, None)
                # Import each adapter before the timeout starts.
                for engine_kind, endpoint in selection.index.definition.endpoints:
                    engines.get_store(engine_kind, endpoint)
                selections[name] = selection
            except SightlineError as error:
                failures[name] = error
        calls = {
            name: self.start_engine_call(c.index.name, partial(_open_index, engines, c.index))
            for name, c in selections.items()
        }
        for name, selection in selections.items():
            try:
                self._probe_sql(self.registry.enabled[name], selection)
                calls[name].get_result()
            except DatabaseUnavailable:
                raise
            except SightlineError as error:
                failures[name] = error
        return failures

    def _probe_sql(self, declaration: IndexDeclaration, selection: IndexSelection) -> None:
        """Run each statement of a search of `declaration` for a nonexistent user."""
        searcher, limits = self.searcher, self.searcher.limits
        surface = searcher.build_surface(declaration, selection, searcher.active_sql)
        users = [_PROBE_USER, *([_ANONYMOUS_USER] if declaration.access.anonymous else [])]
        operations = [Operation(name.lower(), _PROBE_ID, False) for name in declaration.operators]
        filters = Filters(predicates=list(map(PredicateCondition, declaration.predicates)))
        with searcher.database.begin_read() as tx:
            installation.verify_reader(tx, searcher.database.address)
            search_path.verify_surface(tx, declaration)
            for user in users:
                request = build_request(
                    self.registry, limits, user, "a", types=declaration.name, limit=1
                )
                request = replace(
                    request, operations=operations, predicates=tuple(declaration.predicates)
                )
                _run_probe(tx, partial(surface.load_snapshot, tx, user, ()))
                _run_probe(tx, partial(surface.filter_resolver.resolve_filters, tx, request))
                _run_probe(tx, partial(surface.recheck.fetch_visible_rows, tx, user, [], filters))
                _run_probe(tx, partial(surface.recheck.probe_installed_rules, tx, user))
                if selection.definition.has_passages:
                    _run_probe(tx, partial(surface.probe_content, tx, user))


def describe_failure(surface: str, error: SightlineError) -> str:
    return f"surface.{surface} cannot be searched: {error.message}"


def _run_probe(tx: Transaction, operation: Callable[[], object]) -> None:
    """Call `operation`, ignoring an error that an access rule raises for the nonexistent user."""
    try:
        operation()
    except IndexReplaced:
        pass  # The statement ran.
    except PostgresError as error:
        if not (is_row_error(error) or error.diag.source_function == "exec_stmt_raise"):
            raise
        tx.restart()


def _open_index(engines: EngineRegistry, index: IndexRecord) -> None:
    """Open a new reader of `index`. Raise `IndexUnavailable` if it is missing or out of date."""
    if index.state == "new":
        return  # No worker has created it yet, and a search returns degraded: ["backfill"].
    definition = index.definition
    text_engine = engines.get_text_engine(definition.endpoint)
    if not text_engine.is_index_current(index.name, index.commit_sequence):
        raise IndexUnavailable("its text index is missing, damaged or out of date.", _SYNC_HINT)
    text_engine.open_reader(index.name, build_index_schema(definition)).refresh(
        index.commit_sequence
    )
    vectors = definition.vectors
    if vectors and not engines.get_vector_engine(vectors.endpoint).has_index(index.name):
        raise IndexUnavailable("its vector index is missing or damaged.", _SYNC_HINT)
