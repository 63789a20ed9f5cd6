"""Runs probe queries and access cases, which state what each user is expected to find."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace

from sightline.admin.case_references import CaseReferences
from sightline.config.registry import Registry
from sightline.config.settings import AccessCase, Limits, Probe
from sightline.config.surface import IndexDeclaration
from sightline.errors import BadRequest, NotFound, QueryFailed, quote_value
from sightline.postgres.index_versions import BuildSpec
from sightline.search.request import User, build_request
from sightline.search.searcher import Searcher

log = logging.getLogger("sightline")


def validate_version(
    searcher: Searcher, build_spec: BuildSpec, registry: Registry, limits: Limits
) -> list[str]:
    """Run the access cases and probes of `build_spec`, and return a message for each failure.

    The messages are logged, so they quote no query.
    """
    declaration = IndexDeclaration(**build_spec.declaration)
    # A build spec cannot store a function, so the worker's declaration supplies it.
    if current := registry.enabled.get(declaration.name):
        declaration = replace(declaration, access_control=current.access_control)
    cases = {}
    for position, stored_case in enumerate(build_spec.access_cases, 1):
        fields = dict(stored_case)
        number = fields.pop("number", position)
        cases[number] = AccessCase(**fields)
    surfaces = {declaration.name: declaration}
    try:
        return _run_cases(searcher, cases, surfaces, limits, skip_deleted=True) + [
            f"its probe {probe_number} does not return the expected results"
            for probe_number, probe in enumerate(build_spec.probes, 1)
            if not _is_probe_satisfied(searcher, Probe(**probe), declaration, limits)
        ]
    except (BadRequest, QueryFailed) as error:
        return [error.message]


def run_access_cases(
    searcher: Searcher,
    cases: Iterable[AccessCase],
    surfaces: Mapping[str, IndexDeclaration],
    limits: Limits,
) -> list[str]:
    """Run `cases` against the serving indexes, and return a message for each failure."""
    return _run_cases(searcher, dict(enumerate(cases, 1)), surfaces, limits, skip_deleted=False)


def _run_cases(
    searcher: Searcher,
    cases_by_number: Mapping[int, AccessCase],
    surfaces: Mapping[str, IndexDeclaration],
    limits: Limits,
    *,
    skip_deleted: bool,
) -> list[str]:
    """Return the failures. With `skip_deleted`, a case whose row was deleted is only logged."""
    failures = []
    references = CaseReferences(searcher, cases_by_number.values())
    for number, case in cases_by_number.items():
        user = User.from_actor(case.user, case.claims, limits)
        declaration = surfaces.get(case.surface)
        if declaration and not references.has_row(declaration, case.key):
            if skip_deleted and references.is_deleted(declaration, case.key):
                log.warning("access case %d is skipped: its row was deleted", number)
            else:
                cause = f"no row of {case.surface} has the key {quote_value(case.key)}"
                failures.append(f"access case {number}: {cause}")
            continue
        if declaration and (user_error := references.find_user_error(declaration, case, user)):
            failures.append(f"access case {number}: {user_error}")
            continue
        try:
            visible = bool(searcher.open_result(declaration, case.key, user))
        except NotFound:
            visible = False
        if visible != case.visible:
            verb = "can" if visible else "cannot"
            failures.append(
                f"user {quote_value(case.user)} {verb} see {case.surface} {quote_value(case.key)}"
            )
    return failures


def _is_probe_satisfied(
    searcher: Searcher, probe: Probe, declaration: IndexDeclaration, limits: Limits
) -> bool:
    """Return whether the first page for `probe` is not empty and has every key in `finds`."""
    user = User.from_actor(probe.user, None, limits)
    request = build_request(
        Registry([declaration]),
        limits,
        user,
        probe.q,
        types=declaration.name,
        limit=limits.page_size,
    )
    result_ids = {result.id for result in searcher.search(request, None).results}
    return bool(result_ids) and result_ids.issuperset(probe.finds)
