"""`check`: resolves every enabled declaration, runs all checks on it and collects the findings."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from sightline.errors import BadConfig
from sightline.install.access_checks import check_access_rule
from sightline.install.engine_selection import EngineSelector
from sightline.install.findings import Diagnostic, Finding
from sightline.install.query_checks import check_queries
from sightline.install.resolve import ResolvedSurface, resolve_surface
from sightline.install.row_security import check_policies, get_row_security_hint
from sightline.install.source_checks import check_key_uniqueness, check_watches
from sightline.install.surface_records import (
    RecordSettings,
    list_filter_columns,
    plan_records,
    resolve_disabled_parents,
    validate_key,
    validate_record,
)
from sightline.postgres import index_versions, schema, search_path, surfaces
from sightline.postgres.index_definition import IndexDefinition
from sightline.postgres.surfaces import SurfaceRecord, SurfaceRecords
from sightline.postgres.transaction import Transaction


@dataclass
class CheckReport:
    """The findings of `check`, and the resolved surfaces that `install` needs."""

    findings: list[Finding] = field(default_factory=list)
    resolved: list[ResolvedSurface] = field(default_factory=list, repr=False)
    disabled_parents: list[ResolvedSurface] = field(default_factory=list, repr=False)

    @property
    def ok(self) -> bool:
        """Whether no finding is an error."""
        return all(finding.level != "error" for finding in self.findings)

    def raise_errors(self) -> None:
        """Raise one `BadConfig` that lists every error, if there is any."""
        if errors := [str(finding) for finding in self.findings if finding.level == "error"]:
            raise BadConfig("\n".join(errors))

    def to_json(self) -> dict[str, Any]:
        return {"ok": self.ok, "findings": [asdict(finding) for finding in self.findings]}


def check_declarations(
    tx: Transaction, settings: RecordSettings, engine_selector: EngineSelector, *, thorough: bool
) -> CheckReport:
    """Check the enabled surfaces of `settings.registry`, and roll back any change to the database.

    Unless `thorough`, key uniqueness is verified only for new and changed surfaces.
    """
    report, registry = CheckReport(), settings.registry
    if not registry.enabled:
        hint = "Set enabled = true on one."
        report.findings.append(Finding(None, "warning", "no surface is enabled.", hint))
    with tx.begin_savepoint(keep=False):
        if not schema.is_current(tx):
            # The queries that are planned below call functions of the sightline schema.
            schema.lock_exclusive(tx)
            schema.migrate(tx)
        definitions = index_versions.get_latest_definitions(tx)
        records = surfaces.load_records(tx)
        for name, declaration in registry.enabled.items():
            installed, record = definitions.get(name), records.get(name)
            try:
                if record:
                    search_path.verify_declaration(tx, record, declaration, True)
                names = [*(record.names if record else ()), *declaration.renamed_from]
                resolved = resolve_surface(tx, declaration, list_filter_columns(records, names))
                resolved = engine_selector.select_engines(resolved, installed)
                diagnostics = [*_check_surface(tx, resolved, installed, record, settings)]
                versions = [v for v in index_versions.list_versions(tx) if v.surface == name]
                diagnostics += engine_selector.check_engines(resolved.definition, versions)
                if thorough or installed != resolved.definition:
                    diagnostics += check_key_uniqueness(tx, resolved)
            except BadConfig as error:
                error_hint = get_row_security_hint(error) or error.hint
                diagnostics = [Diagnostic("error", error.message, error_hint)]
            else:
                report.resolved.append(resolved)
                if installed and installed != resolved.definition:
                    diagnostics.append(Diagnostic("note", "it has changed, and will be reindexed."))
            report.findings += [Finding(name, *unique) for unique in dict.fromkeys(diagnostics)]
        if report.ok:
            report.disabled_parents += resolve_disabled_parents(tx, registry)
            report.findings += _check_records(tx, records, report, settings)
    for name in sorted(definitions.keys() - registry.enabled.keys()):
        message = "it is installed, but no longer declared and enabled."
        report.findings.append(Finding(name, "note", message, "`sightline install` removes it."))
    return report


def _check_surface(
    tx: Transaction,
    resolved: ResolvedSurface,
    installed: IndexDefinition | None,
    record: SurfaceRecord | None,
    settings: RecordSettings,
) -> Iterator[Diagnostic]:
    """Check the access rule, the SQL and the watches. Raise `BadConfig` at the first error."""
    yield from check_access_rule(resolved.declaration.access, settings.active_sql)
    yield from check_policies(tx, resolved)
    yield from check_queries(tx, resolved, settings.active_sql)
    previous = record and (record.erasure_schema or installed)
    if record and previous and surfaces.has_erasures(tx, record.names):
        validate_key(resolved, previous.key)
    yield from check_watches(tx, resolved)


def _check_records(
    tx: Transaction, previous: SurfaceRecords, report: CheckReport, settings: RecordSettings
) -> Iterator[Finding]:
    """Yield an error for each change that would undo an erasure, and a note for a changed rule."""
    sources = [*report.resolved, *report.disabled_parents]
    records = plan_records(tx, previous, sources, settings, is_install=True)
    for resolved in report.resolved:
        name = resolved.declaration.name
        try:
            validate_record(tx, previous, records, resolved, settings.registry)
        except BadConfig as error:
            yield Finding(name, "error", error.message, error.hint)
        old_rule = previous[name].access_rule if name in previous else None
        new_rule = records[name].access_rule
        if old_rule and new_rule and old_rule.digest != new_rule.digest:
            message = "its access rule differs from the installed one, so searches apply both."
            yield Finding(name, "note", message, "`sightline install` installs it.")
