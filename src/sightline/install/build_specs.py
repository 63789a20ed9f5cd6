"""Creates each surface's `BuildSpec`: its declaration, and the cases that validate a rebuild."""

from collections.abc import Collection, Iterable
from dataclasses import asdict, replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from sightline.config.loader import read_text_file
from sightline.config.registry import Registry
from sightline.config.settings import AccessCase, Upkeep
from sightline.config.surface import IndexDeclaration
from sightline.errors import BadConfig, quote_value, suggest_name
from sightline.postgres.index_versions import BuildSpec

_CASES_ADAPTER = TypeAdapter(list[AccessCase])
_DECLARATION_ADAPTER = TypeAdapter(IndexDeclaration)


def read_access_cases(path: Path, surfaces: Collection[str]) -> list[AccessCase]:
    """Parse the JSON file at `path`. Raise `BadConfig` if a case names none of `surfaces`."""
    text = read_text_file(path)
    try:
        cases = _CASES_ADAPTER.validate_json(text)
    except ValidationError as error:
        hint = 'Write a list of {"user", "surface", "key", "visible"}.'
        raise BadConfig(f"{path}: {error.errors()[0]['msg']}.", hint) from None
    except BadConfig as error:
        raise BadConfig(f"{path}: {error.message}", error.hint) from None
    _require_known_surfaces(str(path), (case.surface for case in cases), surfaces)
    return cases


def create_build_specs(registry: Registry, settings: Upkeep) -> dict[str, BuildSpec]:
    """Return a build spec for each enabled surface, with its probes and access cases."""
    declared, cases_path = registry.declared, settings.access_cases
    cases = read_access_cases(cases_path, declared) if cases_path else []
    _require_known_surfaces("upkeep.probes", (probe.surface for probe in settings.probes), declared)
    return {
        name: BuildSpec(
            declaration=_DECLARATION_ADAPTER.dump_python(
                replace(declaration, access_control=None), mode="json"
            ),
            probes=[asdict(probe) for probe in settings.probes if probe.surface == name],
            access_cases=[
                asdict(case) | {"number": number}
                for number, case in enumerate(cases, 1)
                if case.surface == name
            ],
            rows_per_second=settings.rebuild_rows_per_second,
        )
        for name, declaration in registry.enabled.items()
    }


def _require_known_surfaces(setting: str, names: Iterable[str], surfaces: Collection[str]) -> None:
    for name in names:
        if name not in surfaces:
            message = f"{setting}: there is no surface {quote_value(name)}."
            raise BadConfig(message, suggest_name(name, surfaces))
