"""The public API. `Sightline` composes the library's parts and delegates to them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from os.path import expanduser
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from sightline.admin import erasure_ledger, validation
from sightline.admin.erasure_ledger import ErasureLedger, Requester
from sightline.admin.explain.explanation import Explanation
from sightline.admin.explain.report import explain_document
from sightline.admin.readiness import ReadinessProbe
from sightline.admin.repair import IndexRepairer, ReconcileResult
from sightline.admin.status import Status, get_status, list_quarantined
from sightline.admin.workers import ProgressCallback, WorkerLauncher
from sightline.config.embedding import Embedding
from sightline.config.engines import Engine
from sightline.config.files import Files
from sightline.config.loader import read_config
from sightline.config.registry import Registry, SurfaceSummary
from sightline.config.reranking import Reranking
from sightline.config.settings import Auth, Http, Limits, Upkeep
from sightline.config.surface import IndexDeclaration
from sightline.engines.directory import IndexDirectory
from sightline.engines.registry import EngineContext, EngineRegistry
from sightline.errors import BadRequest, quote_value, suggest_name
from sightline.indexing.idle_sleep import IdleSleep
from sightline.indexing.lease import IDLE_TRANSACTION_TIMEOUT
from sightline.indexing.sync_barrier import SyncBarrier
from sightline.install import identity
from sightline.install.build_specs import create_build_specs, read_access_cases
from sightline.install.checks import CheckReport
from sightline.install.deployment import Deployment
from sightline.install.engine_selection import EngineSelector
from sightline.install.findings import Finding
from sightline.install.installer import InstallResult
from sightline.install.model_checks import check_embedding_server, check_reranking_server
from sightline.install.sql_script import InstallScript
from sightline.install.uninstaller import uninstall_all
from sightline.postgres import derivations, job_queue, schema
from sightline.postgres.database import Database
from sightline.postgres.ledger import Erasure
from sightline.postgres.startup import retry_until_available
from sightline.postgres.status import QuarantinedDocument
from sightline.scaffold.generate import InitResult, generate_config
from sightline.search.arguments import FilterArguments
from sightline.search.metrics import SearchMetrics
from sightline.search.request import Request, User, build_request
from sightline.search.results import Page, Result
from sightline.search.searcher import Searcher
from sightline.search.suggestions.results import Suggestions
from sightline.search.suggestions.suggester import DEFAULT_SUGGESTION_LIMIT, suggest_queries
from sightline.search.timestamps import DateArgument
from sightline.synonyms.parser import DictionarySource
from sightline.synonyms.store import Dictionary, DictionaryStore, PublishResult

if TYPE_CHECKING:
    from sightline.search.executor import SearchExecutor

T = TypeVar("T")


def read_constructor_arguments(path: Path) -> dict[str, Any]:
    """Return the picklable keyword arguments of `Sightline` for the sightline.toml at `path`."""
    config, directory = read_config(path), path.parent
    access_cases, files_directory = config.upkeep.access_cases, config.files.folder
    return {
        "declarations": config.declarations,
        "database_url": config.database_url,
        "path": (directory / expanduser(config.engine.path)).resolve(),  # noqa: PTH111
        "engine": config.engine,
        "embedding": config.embedding.resolve_model_path(directory),
        "reranking": config.reranking,
        "files": replace(
            config.files, folder=files_directory and directory.resolve() / files_directory
        ),
        "auth": config.auth,
        "http": config.http,
        "limits": config.limits,
        "upkeep": replace(config.upkeep, access_cases=access_cases and directory / access_cases),
        "prepare": config.database.prepare,
        "allow_standby": config.database.allow_standby,
    }


class Sightline:
    """The public API: search, installation, indexing and administration for one database.

    An instance is thread-safe, and connects on first use. Besides the errors that its docstring
    lists, a method that uses Postgres can raise `DatabaseUnavailable`, `QueryFailed` and, before
    `install`, `NotInstalled`. All are subclasses of `SightlineError`; see docs/reference/errors.md.

    Args:
        database_url: A libpq connection string.
        declarations: The surfaces.
        path: The directory of the embedded indexes. It overrides `engine.path`.
        engine, embedding, reranking, files, auth, http, limits, upkeep: The sightline.toml
            sections with these names.
        prepare: Whether searches use prepared statements. By default they do on a direct
            connection, and not through a pooler.
        allow_standby: Whether to search a standby, whose data may be stale.

    Raises:
        BadConfig: `database_url` is malformed, or the declarations conflict.

    Example:
        with Sightline("postgresql://localhost/app", [message]) as app:
            page = app.search("mount ntfs", actor=17)
    """

    def __init__(
        self,
        database_url: str,
        declarations: Iterable[IndexDeclaration] = (),
        *,
        path: str | Path | None = None,
        engine: Engine | None = None,
        embedding: Embedding | None = None,
        reranking: Reranking | None = None,
        files: Files | None = None,
        auth: Auth | None = None,
        http: Http | None = None,
        limits: Limits | None = None,
        upkeep: Upkeep | None = None,
        prepare: bool | None = None,
        allow_standby: bool = False,
    ) -> None:
        self.registry = registry = Registry(declarations)
        self.auth = auth = auth or Auth()
        self.http = http or Http()
        self.limits = limits = limits or Limits()
        self.upkeep = upkeep = upkeep or Upkeep()
        self._engine = engine = engine or Engine()
        self._embedding = (embedding or Embedding()).resolve_model_path(Path.cwd())
        self._reranking = reranking
        # Path.expanduser raises for an unknown ~user.
        self._path = Path(expanduser(path or engine.path)).resolve()  # noqa: PTH111

        # Four pools, so that none of these can exhaust another's connections: the worker and
        # administration, searches, monitoring, and the engines that store their data in Postgres.
        self._database = database = Database(
            database_url, limits.worker_seconds, prepare=prepare, allow_standby=allow_standby
        )
        self._search_database = database.create_pool(limits.search_seconds)
        self._monitoring_database = database.create_pool(limits.search_seconds)
        engine_database = database.create_pool(limits.worker_seconds, IDLE_TRANSACTION_TIMEOUT)

        self._engines = engines = EngineRegistry(EngineContext(self._path, engine_database, limits))
        self._search_metrics = SearchMetrics()
        self._searcher = Searcher(
            self._search_database,
            engines,
            auth.active,
            limits,
            reranking=reranking,
            metrics=self._search_metrics,
        )
        self._readiness = ReadinessProbe(
            Searcher(self._monitoring_database, engines, auth.active, limits, reranking=reranking),
            registry,
        )
        engine_selector = EngineSelector(engine, self._embedding, engines)
        self._deployment = Deployment(database, registry, engine_selector, auth, limits, upkeep)
        worker_database = database.create_pool(limits.worker_seconds, IDLE_TRANSACTION_TIMEOUT)
        self._workers = WorkerLauncher(
            worker_database,
            engines,
            self._path,
            registry,
            auth,
            limits,
            upkeep,
            files or Files(),
            IdleSleep(database, upkeep.idle_poll_seconds),
        )
        self._sync_barrier = SyncBarrier(self._search_database, limits, self._workers.create_worker)
        self._dictionaries = DictionaryStore(database, engines, IndexDirectory(self._path))
        self._ledger = ErasureLedger(database, registry)

    @classmethod
    def from_config(cls, path: str | Path = "sightline.toml") -> Self:
        """Create an instance from a sightline.toml.

        Args:
            path: The file. Relative paths in it are resolved against its directory.

        Raises:
            BadConfig: The file is unreadable or invalid, or no database URL is set.

        Example:
            app = Sightline.from_config("/etc/sightline/sightline.toml")
        """
        return cls(**read_constructor_arguments(Path(path)))

    @staticmethod
    def init(
        url: str | None = None, path: str | Path = "sightline.toml", tables: Sequence[str] = ()
    ) -> InitResult:
        """Generate a configuration file from the database's tables, with every surface disabled.

        Args:
            url: The database URL; by default SIGHTLINE_DATABASE_URL.
            path: The file to create.
            tables: The tables to draft; by default the five that are most likely to be searched.

        Raises:
            BadConfig: No URL is set, a table cannot be drafted, or `path` cannot be created.

        Example:
            print(Sightline.init("postgresql://localhost/app").surfaces)
        """
        return generate_config(url, Path(path), [tables] if isinstance(tables, str) else tables)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the indexes and the connection pools. The end of a `with` block calls this.

        Example:
            atexit.register(app.close)
        """
        self._sync_barrier.close()
        self._engines.close()
        self._database.close()

    def search(
        self,
        q: str = "",
        *,
        actor: object,
        claims: Mapping[str, Any] | None = None,
        types: Iterable[str] | str | None = None,
        filters: FilterArguments | None = None,
        before: DateArgument | None = None,
        after: DateArgument | None = None,
        within: object = None,
        sort: str = "relevance",
        cursor: str | None = None,
        limit: int | None = None,
        semantic_ratio: float | None = None,
        match: str | None = None,
        total: bool = False,
        facets: Iterable[str] | str | None = (),
        facet_prefix: str | None = None,
        facet_limit: int | None = None,
        predicates: Iterable[str] | str | None = (),
        page: int | None = None,
        typos: bool | None = None,
        time_zone: str | None = None,
    ) -> Page:
        """Return one page of the results that `actor` may see now.

        Args:
            q: The query text. If it is empty, every document matches.
            actor: The user id, or None for an anonymous user.
            claims: The value of `:claims` in access rules.
            types: The names of the surfaces to search; by default, the `universal` ones.
            filters: The accepted values by filter name. A name may end in ".gt", ".gte", ".lt" or
                ".lte" for a bound, ".all" to require every value, or ".not" to exclude them.
            before, after: Exclusive bounds on the document's time.
            within: The id of a grouped or chunked result, to list its other matches.
            sort: "relevance", "newest", "oldest", or the name of a declared sort.
            cursor: `next_cursor` of the previous page. Only `limit` may differ from that call.
            limit: The page size; 20 by default, and at most `limits.page_size`.
            semantic_ratio: From 0, keyword search only, to 1, vector search only.
            match: "auto", "all" or "any": which words a result needs. By default, each surface's
                own `match`.
            total: Whether to count the matches.
            facets: The names of the declared facets whose values to count.
            facet_prefix: Restricts each facet to the values, or labels, that start with it.
            facet_limit: The number of values of each facet; 20 by default.
            predicates: The names of the declared predicates that a result must satisfy.
            page: A page number from 1, in place of `cursor`.
            typos: Whether words also match with typos. By default, each surface's own `typos`.
            time_zone: The IANA time zone of dates and times that have none; UTC by default.

        Raises:
            BadRequest: An argument or the cursor is invalid, or exceeds a limit.
            IndexUnavailable: None of the selected surfaces has a usable index.
            RateLimited: `actor` has too many searches in progress.

        Example:
            page = app.search("mount ntfs", actor=17, filters={"channelIds": [7, 8]})
            for result in page.results:
                print(result.id, result.safe_snippet)
        """
        request = build_request(
            self.registry,
            self.limits,
            User.from_actor(actor, claims, self.limits),
            q,
            types=types,
            filters=filters,
            before=before,
            after=after,
            within=within,
            sort=sort,
            limit=limit,
            semantic_ratio=semantic_ratio,
            match=match,
            total=total,
            facets=facets,
            facet_prefix=facet_prefix,
            facet_limit=facet_limit,
            predicates=predicates,
            page=page,
            cursor=cursor,
            typos=typos,
            time_zone=time_zone,
        )
        is_fresh = self._wait_for_changes(request)
        found = self._searcher.search(request, cursor)
        return found if is_fresh else replace(found, degraded=[*found.degraded, "freshness"])

    async def asearch(self, q: str = "", **options: Any) -> Page:
        """Run `search` in a thread, without blocking the event loop.

        Args:
            q, options: The arguments of `search`.

        Raises:
            SightlineError: As `search` does.
            ServiceUnavailable: Too many searches of these surfaces are in progress.

        Example:
            page = await app.asearch("mount ntfs", actor=17)
        """
        return await self._run_in_thread(self.search, q, options)

    def suggest(
        self,
        q: str = "",
        *,
        actor: object,
        claims: Mapping[str, Any] | None = None,
        types: Iterable[str] | str | None = None,
        filters: FilterArguments | None = None,
        before: DateArgument | None = None,
        after: DateArgument | None = None,
        predicates: Iterable[str] | str | None = (),
        time_zone: str | None = None,
        limit: int | None = None,
    ) -> Suggestions:
        """Return `q` with its last word completed or corrected, or an operator's value completed.

        Each suggestion comes from what `actor` may see now, and has at least one result.

        Args:
            q: The query as typed so far.
            actor, claims, types, filters, before, after, predicates, time_zone: As for `search`.
            limit: The maximum number of suggestions; 5 by default, and at most `limits.page_size`.

        Raises:
            SightlineError: As `search` does.

        Example:
            texts = [item.text for item in app.suggest("mount nt", actor=17).suggestions]
        """
        build_query_request = partial(
            build_request,
            self.registry,
            self.limits,
            User.from_actor(actor, claims, self.limits),
            types=types,
            filters=filters,
            before=before,
            after=after,
            predicates=predicates,
            time_zone=time_zone,
            limit=min(DEFAULT_SUGGESTION_LIMIT, self.limits.page_size) if limit is None else limit,
        )
        request = build_query_request(q)
        is_fresh = self._wait_for_changes(request)
        found = suggest_queries(self._searcher, q, request, build_query_request, self.registry)
        return found if is_fresh else replace(found, degraded=[*found.degraded, "freshness"])

    async def asuggest(self, q: str = "", **options: Any) -> Suggestions:
        """Run `suggest` in a thread, without blocking the event loop.

        Args:
            q, options: The arguments of `suggest`.

        Raises:
            SightlineError: As `asearch` does.

        Example:
            found = await app.asuggest("mount nt", actor=17)
        """
        return await self._run_in_thread(self.suggest, q, options)

    def open(
        self, type: str, id: object, *, actor: object, claims: Mapping[str, Any] | None = None
    ) -> Result:
        """Authorize one document again, and return it with its `full_text`.

        Args:
            type, id: The `resource_type` and `id` of a result.
            actor, claims: The user, as for `search`.

        Raises:
            NotFound: The document does not exist, or `actor` may not see it. The two cases are
                indistinguishable.
            BadRequest: `actor` or `claims` is invalid.

        Example:
            text = app.open("message", 42, actor=17).full_text
        """
        user = User.from_actor(actor, claims, self.limits)
        surface = user.get_searchable_surfaces(self.registry).enabled.get(type)
        return self._searcher.open_result(surface, str(id), user)

    def explain(
        self,
        surface: str,
        key: object,
        q: str = "",
        *,
        actor: object,
        claims: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Explanation:
        """Explain why a search by `actor` does or does not return a document.

        The result discloses data that `actor` may not see, so show it only to operators.

        Args:
            surface, key: The document.
            q: The query text. If it is empty, only access and indexing are examined.
            actor, claims, options: As for `search`.

        Raises:
            BadRequest: An argument is invalid.

        Example:
            print(app.explain("message", 42, "mount ntfs", actor=17))
        """
        user = User.from_actor(actor, claims, self.limits)
        return explain_document(self._searcher, self.registry, user, surface, str(key), q, options)

    def surfaces(self) -> list[SurfaceSummary]:
        """Return a summary of every declaration, enabled or not, without querying Postgres.

        Example:
            disabled_names = [surface.name for surface in app.surfaces() if not surface.enabled]
        """
        return self.registry.list_surfaces(self._engine)

    def check(self, access: str | Path | None = None) -> CheckReport:
        """Validate the declarations against the database, without changing it.

        Args:
            access: A file of access cases to run. The declarations must be installed.

        Raises:
            BadConfig: An access case or a probe is invalid. Errors in the declarations are
                returned as findings instead.

        Example:
            app.check("access.toml").raise_errors()
        """
        report = self._deployment.check(thorough=True)
        create_build_specs(self.registry, self.upkeep)
        timeout = self.limits.search_seconds
        if report.ok:
            report.findings += check_embedding_server(self._embedding, self.registry, timeout)
        report.findings += check_reranking_server(self._reranking, self.registry, timeout)
        if access is not None and report.ok:
            cases = read_access_cases(Path(access), self.registry.declared)
            failures = validation.run_access_cases(
                self._searcher, cases, self.registry.enabled, self.limits
            )
            report.findings += [Finding(None, "error", f"{failure}.") for failure in failures]
        return report

    def install(self, *, grant: Sequence[str] | str = ()) -> InstallResult:
        """Create or update the schema and the triggers for exactly the enabled surfaces.

        Args:
            grant: Roles that may then call `sightline.erase` and `sightline.restore`.

        Raises:
            BadConfig: `check` finds an error.

        Example:
            changes, warnings = app.install(grant="app_user")
        """
        report = self.check()
        changes = self._deployment.install(report, prune=True, grant=grant)
        return InstallResult(changes, _get_warnings(report))

    def install_sql(self, *, grant: Sequence[str] | str = ()) -> InstallScript:
        """Return what `install` would execute, as a migration script. Nothing is changed.

        Args:
            grant: As for `install`.

        Raises:
            BadConfig: `check` finds an error.

        Example:
            Path("migrations/0042_search.sql").write_text(app.install_sql().sql)
        """
        report = self.check()
        return InstallScript(self._deployment.generate_script(report, grant), _get_warnings(report))

    def uninstall(self) -> None:
        """Remove the triggers, the indexes and the schema, including its erasures and synonyms.

        Example:
            app.uninstall()
        """
        uninstall_all(self._database, self._engines, IndexDirectory(self._path))

    def promote(
        self, progress: ProgressCallback = None, *, delete_original_indexes: bool = False
    ) -> Status:
        """Declare that this database is the original or replaces it, then `sync`.

        After a failover the indexes are kept.

        Args:
            progress: Called periodically with a list of the running backfills.
            delete_original_indexes: After a restore from a dump, whether to delete the indexes of
                the database that was dumped.

        Raises:
            SightlineError: As `sync` does.

        Example:
            status = app.promote()
        """
        directory = IndexDirectory(self._path)
        identity.promote_database(self._database, directory, delete_original_indexes)
        return self.sync(progress)

    def fork(self, progress: ProgressCallback = None) -> Status:
        """Declare that this database is a copy, and build separate indexes for it.

        Args:
            progress: Called periodically with a list of the running backfills.

        Raises:
            SightlineError: As `sync` does.

        Example:
            status = staging_app.fork()
        """
        identity.fork_database(self._database, IndexDirectory(self._path))
        self.sync(progress)  # This may discover more of the original's indexes.
        identity.discard_original_orphans(self._database)
        return self.sync()

    def takeover(
        self, progress: ProgressCallback = None, *, old_files_deleted: bool = False
    ) -> Status:
        """Assign the embedded indexes to this instance's `path`, then `sync`.

        Args:
            progress: Called periodically with a list of the running backfills.
            old_files_deleted: Confirms that the previous directory no longer exists, which a
                scrub needs to know.

        Raises:
            SyncFailed: A worker is still running in the previous directory, or as `sync` does.

        Example:
            status = app.takeover(old_files_deleted=True)
        """
        directory = IndexDirectory(self._path)
        identity.claim_directory(self._database, directory, self.limits, old_files_deleted)
        return self.sync(progress)

    def sync(self, progress: ProgressCallback = None) -> Status:
        """Backfill new surfaces, apply every pending change, and return the status.

        This works whether or not a worker is running.

        Args:
            progress: Called periodically with a list of the running backfills.

        Raises:
            BadConfig: A declaration does not match the database.
            SyncFailed: A job keeps failing, or the indexes belong to another directory.
            IndexUnavailable: An engine is unreachable, or the database may be a copy.

        Example:
            app.install()
            app.sync(progress=print)
        """
        self._deployment.apply_changes()
        self._workers.run_pending_jobs(progress)
        return self.status()

    @contextmanager
    def worker(self) -> Iterator[None]:
        """Return a context manager that applies changes in a background thread.

        Once started, the worker outlasts outages of Postgres and of the engines.

        Raises:
            BadConfig: A declaration does not match the database.
            DatabaseUnavailable: Postgres is down on entry; see `wait_for_database`.

        Example:
            with app.worker():
                uvicorn.run(site)
        """
        self._deployment.apply_changes()
        with self._workers.run_in_background():
            yield

    def status(self) -> Status:
        """Return document counts, lag, erasure progress, quarantine, alerts and warnings.

        Example:
            for alert in app.status().alerts:
                log.error("search: %s", alert)
        """
        return get_status(self._readiness, IndexDirectory(self._path), self.upkeep)

    def ping(self) -> None:
        """Check that Postgres responds and has the current sightline schema.

        It uses the monitoring connection pool, so searches and the worker cannot delay it.

        Raises:
            DatabaseUnavailable: Postgres is unreachable.
            NotInstalled: The schema is missing or has another version.

        Example:
            app.ping()
        """
        with self._monitoring_database.begin_read() as tx:
            schema.require_current(tx)

    def check_readiness(self) -> None:
        """Check that this process can search every enabled surface.

        Raises:
            SightlineError: The error of the first surface that cannot be searched.

        Example:
            app.check_readiness()
        """
        self._readiness.require_ready()

    def wait_for_database(self, timeout: float | None = None) -> None:
        """Retry `ping` while Postgres is down or starting.

        Args:
            timeout: The maximum wait in seconds, or None to wait indefinitely.

        Raises:
            DatabaseUnavailable: `timeout` expired, or the failure is permanent, such as a wrong
                password.

        Example:
            app.wait_for_database(timeout=60)
        """
        retry_until_available(self.ping, timeout)

    @property
    def search_metrics(self) -> SearchMetrics:
        """The latency of this instance's searches, and the candidates that they rejected."""
        return self._search_metrics

    @cached_property
    def search_executor(self) -> "SearchExecutor":
        """The thread limits that `asearch`, the HTTP routes and the MCP tools share."""
        from sightline.search.executor import SearchExecutor  # Imports anyio.

        return SearchExecutor(self.limits.search_seconds)

    def erase(
        self,
        surface: str,
        key: object,
        *,
        reason: str,
        actor: object = None,
        correlation_id: object = None,
    ) -> int:
        """Hide a document and its dependents from every later search, and return their count.

        The worker, or `finish_erasures`, then deletes them from the indexes.

        Args:
            surface, key: The document.
            reason: "deleted", "redacted", "gdpr" or "moderated".
            actor: The requester, recorded in the ledger.
            correlation_id: An id of your own, recorded in the ledger.

        Raises:
            BadRequest: `surface`, `key` or `reason` is invalid.

        Example:
            app.erase("message", 42, reason="gdpr", actor=admin_id)
        """
        requester = Requester(actor, correlation_id)
        return self._ledger.erase(requester, surface=surface, key=key, reason=reason)

    def erase_where(
        self,
        surface: str,
        filter: str,
        value: object,
        *,
        reason: str,
        actor: object = None,
        correlation_id: object = None,
    ) -> int:
        """Erase every document that has `value` for a declared filter, and return their count.

        Args:
            surface, filter: The names of the surface and of its filter.
            value: The filter value to match.
            reason, actor, correlation_id: As for `erase`.

        Raises:
            BadRequest: `surface`, `filter`, `value` or `reason` is invalid.

        Example:
            app.erase_where("message", "fromUserIds", 17, reason="gdpr")
        """
        requester = Requester(actor, correlation_id)
        return self._ledger.erase(
            requester, surface=surface, filter=filter, value=value, reason=reason
        )

    def restore(
        self,
        surface: str,
        key: object,
        *,
        reason: str | None = None,
        actor: object = None,
        correlation_id: object = None,
    ) -> int:
        """Revoke one erasure of a document, and return the count of documents that it covered.

        The count includes dependents.

        Args:
            surface, key: The document.
            reason: The reason of the erasure to revoke; by default, the document's own erasure.
            actor: The requester, recorded in the ledger.
            correlation_id: An id of your own, recorded in the ledger.

        Raises:
            BadRequest: An argument is invalid.

        Example:
            app.restore("message", 42, reason="moderated")
        """
        return self._ledger.restore(
            Requester(actor, correlation_id), reason, surface=surface, key=key
        )

    def restore_where(
        self,
        surface: str,
        filter: str,
        value: object,
        *,
        reason: str | None = None,
        actor: object = None,
        correlation_id: object = None,
    ) -> int:
        """Revoke an `erase_where`, and return the count of documents that it covered.

        Args:
            surface, filter, value: The arguments of that `erase_where`.
            reason, actor, correlation_id: As for `restore`.

        Raises:
            BadRequest: An argument is invalid.

        Example:
            app.restore_where("message", "fromUserIds", 17)
        """
        requester = Requester(actor, correlation_id)
        return self._ledger.restore(requester, reason, surface=surface, filter=filter, value=value)

    def finish_erasures(self) -> None:
        """Block until every erasure requested so far is complete, with or without a worker.

        Raises:
            SyncFailed, IndexUnavailable: As `sync` does. The documents stay hidden.

        Example:
            app.erase("message", 42, reason="gdpr")
            app.finish_erasures()
        """
        self._workers.run_pending_jobs(only_erasures=True)

    def erasures(
        self,
        *,
        surface: str | None = None,
        key: object = None,
        only_open: bool = False,
        limit: int = 100,
    ) -> list[Erasure]:
        """Return entries of the erasure ledger, newest first.

        Args:
            surface, key: If given, return only the entries that match.
            only_open: Whether to return only incomplete erasures.
            limit: The maximum number of entries.

        Raises:
            BadRequest: `limit` is out of range.

        Example:
            open_erasures = app.erasures(surface="message", only_open=True)
        """
        with self._database.begin_read() as tx:
            return erasure_ledger.list_entries(tx, surface, key, only_open, limit)

    def scrub(self, progress: ProgressCallback = None, *, wait: bool = True) -> None:
        """Rewrite every index, so that its files contain no deleted or overwritten text.

        Args:
            progress: Called periodically with a list of the running backfills.
            wait: If false, only queue the work for a worker.

        Raises:
            RebuildFailed: A rewritten index failed validation.
            SyncFailed: Old index files could not be deleted, or as `sync` does.

        Example:
            app.scrub()
        """
        self._create_repairer(progress, wait).scrub_indexes(self.upkeep)

    def reconcile(self, *, full: bool = False) -> list[ReconcileResult]:
        """Compare Postgres with the engines, repair differences, and return counts by surface.

        Args:
            full: Whether to compare every document, not only recent changes and tombstones.

        Raises:
            SyncFailed, IndexUnavailable: As `sync` does.

        Example:
            missing_count = sum(result.missing for result in app.reconcile(full=True))
        """
        return self._create_repairer(None, wait=True).reconcile_indexes(full)

    def rebuild(
        self, surface: str | None = None, progress: ProgressCallback = None, *, wait: bool = True
    ) -> None:
        """Build a new index version, validate it, and swap to it.

        Args:
            surface: The surface to rebuild; by default, all.
            progress: Called periodically with a list of the running backfills.
            wait: If false, only queue the work for a worker.

        Raises:
            BadRequest: `surface` is not an enabled surface.
            RebuildFailed: The new version failed validation. The old one is still serving.

        Example:
            app.rebuild("message", wait=False)
        """
        build_specs = create_build_specs(self.registry, self.upkeep)
        if surface is not None and surface not in build_specs:
            raise BadRequest(
                f"unknown surface {quote_value(surface)}.", suggest_name(surface, build_specs)
            )
        self._deployment.apply_changes()
        self._create_repairer(progress, wait).rebuild_indexes(
            {surface: build_specs[surface]} if surface else build_specs
        )

    def rollback(self, surface: str, *, wait: bool = True) -> None:
        """Bring the previous index version up to date, and swap back to it.

        Args:
            surface: The surface to roll back.
            wait: If false, only queue the work for a worker.

        Raises:
            BadRequest: `surface` is unknown or has no previous version.
            RebuildFailed: The previous version failed validation.

        Example:
            app.rollback("message")
        """
        self._create_repairer(None, wait).rollback_index(surface)

    def quarantine(self) -> list[QuarantinedDocument]:
        """Return the documents that are excluded from the index, each with the cause.

        Example:
            for surface, key, cause in app.quarantine():
                print(surface, key, cause)
        """
        with self._database.begin_read() as tx:
            return list_quarantined(tx, limit=None)

    def refusal(self, surface: str, key: object) -> str | None:
        """Return why all or part of a document's content is not searchable, for its author.

        The result is None if the content was not rejected.

        Args:
            surface, key: The document.

        Raises:
            BadRequest: `surface` or `key` is invalid.

        Example:
            message = app.refusal("lesson", 7)
        """
        with self._database.begin_read() as tx:
            return erasure_ledger.get_refusal(tx, surface, key)

    def retry_quarantine(self, *, wait: bool = True) -> None:
        """Retry the quarantined documents and the rejected content.

        Args:
            wait: If false, only queue the work for a worker.

        Raises:
            SyncFailed, IndexUnavailable: As `sync` does, if `wait` is true.

        Example:
            app.retry_quarantine()
        """
        with self._database.begin_write() as tx:
            derivations.retry_rejected_content(tx)
            if not wait:
                job_queue.retry_failed_jobs(tx)
        if wait:
            self._workers.run_pending_jobs()  # It first queues the quarantined documents.

    def synonyms(self, *, tenant: object = None) -> Dictionary:
        """Return the current synonym dictionary.

        Args:
            tenant: The tenant id, or None for the platform's dictionary.

        Raises:
            BadRequest: `tenant` is invalid.

        Example:
            entries = app.synonyms(tenant=7).entries
        """
        return self._dictionaries.get_current(tenant)

    def publish_synonyms(
        self,
        source: DictionarySource,
        *,
        tenant: object = None,
        expected_version: int | None = None,
    ) -> PublishResult:
        """Replace a synonym dictionary, for all subsequent searches.

        Args:
            source: A list of entries, JSON as str or bytes, or the `Path` of a JSON file.
            tenant: The tenant id, or None for the platform's dictionary.
            expected_version: If given, the version that must be current.

        Raises:
            Conflict: The current version is not `expected_version`.
            BadDictionary: `source` is unreadable, malformed or too large. The previous version
                stays current, and `status` reports the failure.
            BadRequest: `tenant` is invalid.

        Example:
            app.publish_synonyms([["quiz", "test"]], tenant=7)
        """
        return self._dictionaries.publish(source, tenant, expected_version)

    def rollback_synonyms(
        self, *, tenant: object = None, expected_version: int | None = None
    ) -> PublishResult:
        """Restore a dictionary's previous content as a new version. Each call goes further back.

        Args:
            tenant: The tenant id, or None for the platform's dictionary.
            expected_version: If given, the version that must be current.

        Raises:
            Conflict: The current version is not `expected_version`.
            BadRequest: `tenant` is invalid, or there is no earlier content.

        Example:
            app.rollback_synonyms(tenant=7)
        """
        return self._dictionaries.rollback(tenant, expected_version)

    async def _run_in_thread(self, method: Callable[..., T], q: str, options: dict[str, Any]) -> T:
        """Return `method(q, **options)`, within the thread limits of its user and surfaces."""
        actor = options.get("actor")
        client = None if actor is None else str(actor)
        call = partial(method, q, **options)
        return await self.search_executor.run_search(call, client, options.get("types"))

    def _wait_for_changes(self, request: Request) -> bool:
        """Return whether the `sync_on_write` surfaces of `request` became current in time."""
        self._workers.idle_sleep.record_activity()
        synchronous = [
            surface.name for surface in request.surfaces if surface.freshness == "sync_on_write"
        ]
        return not synchronous or self._sync_barrier.wait_for_changes(synchronous)

    def _create_repairer(self, progress: ProgressCallback, wait: bool) -> IndexRepairer:
        """Return a repairer that queues jobs and, if `wait`, also runs them."""
        process_jobs = partial(self._workers.run_pending_jobs, progress) if wait else lambda: None
        return IndexRepairer(self._database, process_jobs)


def _get_warnings(report: CheckReport) -> list[Finding]:
    return [finding for finding in report.findings if finding.level == "warning"]
