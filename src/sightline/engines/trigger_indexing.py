"""Trigger indexing: an optional capability of a text engine that is stored in Postgres.

Under `freshness = "sync_on_write"`, such an engine adds a block to the table's trigger function.
The block indexes the changed rows in the application's own transaction.
"""

from collections.abc import Mapping
from importlib import import_module
from typing import Protocol, cast

from sightline.config.engines import EngineEndpoint
from sightline.postgres import index_versions, trigger_functions, triggers
from sightline.postgres.index_definition import IndexDefinition
from sightline.postgres.transaction import Transaction

# By engine name, the module that implements `TriggerIndexer`.
_INDEXER_MODULES = {"postgres_fts": "sightline.engines.postgres_fts.trigger"}


class TriggerIndexer(Protocol):
    def supports_source(self, source: str, table: str) -> bool:
        """Return whether a trigger on `table` can evaluate `source` from the changed rows alone."""

    def build_block(
        self, surface: str, definition: IndexDefinition, max_characters: int, watch_id: int | None
    ) -> str:
        """Return the PL/pgSQL block that indexes rows of up to `max_characters`.

        If the source fails, the block raises an alert on `watch_id`. With None it raises no alert,
        because the source of a version that is being replaced is allowed to fail.
        """


def supports_trigger_indexing(endpoint: EngineEndpoint, source: str, table: str) -> bool:
    """Return whether the engine at `endpoint` can index `source` from a trigger on `table`."""
    if endpoint.engine not in _INDEXER_MODULES:
        return False
    return _load_indexer(endpoint).supports_source(source, table)


def install_trigger_blocks(
    tx: Transaction,
    surface: str,
    max_characters: int,
    prune: bool,
    extra_blocks: Mapping[triggers.ResolvedWatch, str],
) -> bool:
    """Add blocks to the trigger functions of `surface`, and return whether any was missing.

    Each index version gets a block, because a rollback can make any of them serve again. Each watch
    also gets its entry of `extra_blocks`, which must give `old_rows` and `new_rows` an alias: see
    `convert_for_row_triggers`. With `prune`, all other blocks are removed.
    """
    latest = index_versions.get_latest_definitions(tx)[surface]
    versions = [v.definition for v in index_versions.list_versions(tx) if v.surface == surface]
    definitions = {d.digest: d for d in [*versions, latest] if d.trigger_table}
    was_missing = False
    for watch_id, watch in triggers.list_watches(tx, surface).items():
        blocks = [
            _load_indexer(definition.endpoint).build_block(
                surface, definition, max_characters, watch_id if definition == latest else None
            )
            for _, definition in sorted(definitions.items())
            if definition.trigger_table == watch.table and not watch.documents
        ]
        runs_source = bool(blocks)
        if extra_block := extra_blocks.get(watch):
            blocks.append(trigger_functions.convert_for_row_triggers(extra_block))
        was_missing |= triggers.ensure_function_blocks(
            tx, watch_id, watch, blocks, prune, runs_source
        )
    return was_missing


def _load_indexer(endpoint: EngineEndpoint) -> TriggerIndexer:
    return cast(TriggerIndexer, import_module(_INDEXER_MODULES[endpoint.engine]))
