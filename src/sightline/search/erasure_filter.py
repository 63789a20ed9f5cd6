"""Evaluates erasure rules on live rows, following `erase_with` up to any depth."""

from collections.abc import Collection
from typing import NamedTuple
from uuid import UUID

from sightline.postgres.recheck_reader import AncestryReader
from sightline.postgres.surfaces import SurfaceRecords
from sightline.postgres.transaction import Transaction

DocumentId = tuple[str, str]  # a surface and a canonical key


class _Node(NamedTuple):
    rule_ids: set[UUID]
    exempted_ids: set[UUID]
    parents: list[DocumentId]


class ErasureFilter:
    """Finds the documents that a rule covers before the worker has given them tombstones."""

    def __init__(self, records: SurfaceRecords) -> None:
        self._reader = AncestryReader(records)

    def find_rules(
        self, tx: Transaction, surface: str, keys: Collection[str]
    ) -> dict[str, set[UUID]]:
        """Return the ids of the rules that cover each of `keys` that is in `surface`'s source."""
        documents = self._load_nodes(tx, surface, keys, include_hidden=False)
        nodes = dict(documents)
        requested = set(nodes)
        while missing := {parent for node in nodes.values() for parent in node.parents} - requested:
            requested |= missing
            for parent_surface in {name for name, _ in missing}:
                parent_keys = [key for name, key in missing if name == parent_surface]
                nodes |= self._load_nodes(tx, parent_surface, parent_keys, include_hidden=True)
        _propagate_rules(nodes)
        return {key: node.rule_ids for (_, key), node in documents.items()}

    def _load_nodes(
        self, tx: Transaction, surface: str, keys: Collection[str], include_hidden: bool
    ) -> dict[DocumentId, _Node]:
        """Return a node for each of `keys` that exists, with only its direct rules."""
        nodes: dict[DocumentId, _Node] = {}
        for row in self._reader.fetch_rows(tx, surface, keys, include_hidden):
            node = nodes.setdefault((surface, row.key), _Node(set(), set(row.exempted_ids), []))
            node.rule_ids.update(row.rule_ids)
            node.parents.extend(row.parents)
        return nodes


def _propagate_rules(nodes: dict[DocumentId, _Node]) -> None:
    """Add each node's rules to its descendants. `erase_with` may form a cycle."""
    changed = True
    while changed:
        changed = False
        for node in reversed(nodes.values()):
            inherited = set().union(
                *(nodes[parent].rule_ids for parent in node.parents if parent in nodes)
            )
            if added := inherited - node.exempted_ids - node.rule_ids:
                node.rule_ids.update(added)
                changed = True
