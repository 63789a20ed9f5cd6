"""Checks and installs one application's declarations, with its settings."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from sightline.config.registry import Registry
from sightline.config.settings import Auth, Limits, Upkeep
from sightline.install.build_specs import create_build_specs
from sightline.install.checks import CheckReport, check_declarations
from sightline.install.engine_selection import EngineSelector
from sightline.install.installer import InstallPlan, install_surfaces
from sightline.install.sql_script import generate_install_script
from sightline.install.surface_records import RecordSettings
from sightline.postgres import schema
from sightline.postgres.database import Database

log = logging.getLogger("sightline")


@dataclass(frozen=True)
class Deployment:
    """The declarations in `registry`, and everything needed to install them in `database`."""

    database: Database
    registry: Registry
    engine_selector: EngineSelector
    auth: Auth
    limits: Limits
    upkeep: Upkeep

    def check(self, *, thorough: bool) -> CheckReport:
        """Resolve the declarations against the catalog. `thorough` adds the slow checks."""
        with self.database.begin_write() as tx:
            return check_declarations(
                tx, self._record_settings, self.engine_selector, thorough=thorough
            )

    def install(
        self, report: CheckReport, *, prune: bool, grant: Sequence[str] | str = ()
    ) -> list[str]:
        """Install the surfaces that `report` resolved, and return a description of each change.

        With `prune`, surfaces that are no longer enabled are removed. The roles in `grant` may
        then erase and restore. Raises `BadConfig` if `report` has an error.
        """
        return install_surfaces(self.database, self._create_plan(report, prune, grant))

    def generate_script(self, report: CheckReport, grant: Sequence[str] | str) -> str:
        """Return the SQL script that is equivalent to `install` with `prune`."""
        return generate_install_script(self.database, self._create_plan(report, True, grant))

    def apply_changes(self) -> None:
        """Install the declarations that were added or changed since `install`. Remove none."""
        with self.database.begin_read() as tx:
            if not schema.is_structure_only(tx):
                schema.require_current(tx)
        for change in self.install(self.check(thorough=False), prune=False):
            log.info("%s", change)

    def _create_plan(
        self, report: CheckReport, prune: bool, grant: Sequence[str] | str
    ) -> InstallPlan:
        report.raise_errors()
        return InstallPlan(
            surfaces=report.resolved,
            disabled_parents=report.disabled_parents,
            build_specs=create_build_specs(self.registry, self.upkeep),
            settings=self._record_settings,
            max_characters=self.limits.document_characters,
            prune=prune,
            grant=[grant] if isinstance(grant, str) else grant,
        )

    @property
    def _record_settings(self) -> RecordSettings:
        return RecordSettings(self.registry, self.auth.active, self.upkeep.erasure_seconds)
