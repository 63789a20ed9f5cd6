"""Selects the version of a surface's index that serves a process with a given declaration."""

from dataclasses import dataclass

from sightline.config.surface import IndexDeclaration
from sightline.errors import IndexUnavailable
from sightline.postgres.index_definition import IndexDefinition, compute_declaration_digest
from sightline.postgres.index_versions import IndexRecord


class IndexReplaced(Exception):
    """The surface's index versions have changed since this process selected one."""


@dataclass(frozen=True)
class IndexSelection:
    index: IndexRecord  # supplies the candidates
    definition: IndexDefinition  # for the recheck: always that of this process's declaration
    version_tags: str  # of all the surface's versions; a change invalidates the selection
    degraded_reason: str | None


def select_index(
    declaration: IndexDeclaration, all_versions: list[IndexRecord], index_id: int | None
) -> IndexSelection:
    """Return the version to search for `declaration`, or that with `index_id` whatever its role.

    Raises:
        IndexUnavailable: No version was built from `declaration`.
    """
    versions = [index for index in all_versions if index.surface == declaration.name]
    version_tags = "".join(index.version_tag for index in versions)
    digest = compute_declaration_digest(declaration)
    matching = {
        index.role: index
        for index in versions
        if index.definition.digest == digest and index_id in (None, index.id)
    }
    if not matching:
        raise IndexUnavailable(
            f"no index has been built for this declaration of surface.{declaration.name}.",
            "Run `sightline sync`, and restart any process that has an older declaration.",
        )
    own = matching.get("serving") or matching.get("building") or matching["retired"]
    if own.role == "serving" or index_id:
        return IndexSelection(own, own.definition, version_tags, None)
    serving = next(index for index in versions if index.role == "serving")
    index = serving if serving.definition.is_compatible_with(own.definition) else own
    degraded_reason = "backfill" if own.role == "building" else "outdated"
    return IndexSelection(index, own.definition, version_tags, degraded_reason)
