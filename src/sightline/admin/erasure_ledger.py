"""Erases and restores from Python, through the same SQL functions that an application calls."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from sightline.config.registry import Registry
from sightline.errors import BadRequest, SightlineError, quote_value
from sightline.indexing import tombstones
from sightline.postgres import ledger, schema, search_path
from sightline.postgres.database import Database
from sightline.postgres.ledger import Erasure, ErasureTarget
from sightline.postgres.statement import is_storable
from sightline.postgres.transaction import Transaction

_MAX_ENTRIES = 10_000
_MAX_VALUE_BYTES = 2000
_POLL_SECONDS = 0.02

log = logging.getLogger("sightline")


class Requester(NamedTuple):
    """The actor and the correlation id that the ledger records. Either may be None."""

    actor: object
    correlation_id: object


class ErasureLedger:
    """Requests erasures and restores. `selector` is either `key`, or `filter` and `value`."""

    def __init__(self, database: Database, registry: Registry) -> None:
        self._database = database
        self._registry = registry

    def erase(self, requester: Requester, surface: str, reason: str, **selector: object) -> int:
        """Commit an erasure rule for `selector`, and return the number of documents it covers."""
        target = _build_target(surface, selector)
        with self._begin_request(requester, target) as tx:
            rule_id = ledger.add_rule(tx, target, _to_text("reason", reason))
        try:
            if not self._run_tasks(rule_id):
                with self._database.begin_read() as tx:
                    return ledger.count_covered_documents(tx, rule_id)
        except SightlineError as error:
            log.warning("the erasure is in force, but its documents were not counted: %s", error)
        with self._database.begin_read() as tx:
            return ledger.count_tombstones(tx, rule_id)

    def restore(
        self, requester: Requester, reason: str | None, surface: str, **selector: object
    ) -> int:
        """Remove one erasure rule for `selector`, and return the number of documents it covered."""
        target = _build_target(surface, selector)
        # A filter's or a parent's rule is found through the tombstones that it has produced.
        self._run_tasks(None)
        with self._begin_request(requester, target) as tx:
            return ledger.remove_rule(tx, target, _to_text("reason", reason or ""))

    @contextmanager
    def _begin_request(self, requester: Requester, target: ErasureTarget) -> Iterator[Transaction]:
        """Begin a write transaction whose ledger entries name `requester`."""
        actor, correlation_id = (
            "" if value is None else _to_text(name, value)
            for name, value in requester._asdict().items()
        )
        with self._database.begin_write() as tx:
            schema.require_current(tx)
            if declaration := self._registry.enabled.get(target.surface):
                search_path.verify_surface(tx, declaration)
            ledger.set_requester(tx, actor, correlation_id)
            yield tx

    def _run_tasks(self, rule_id: str | None) -> bool:
        """Run the tasks of `rule_id`, or of all rules. Return False if this role may not."""
        while True:
            with self._database.begin_write() as tx:
                schema.require_current(tx)
                if not ledger.can_run_tasks(tx):
                    return False
                schema.lock_shared(tx)
                has_run = tombstones.run_tasks(tx, rule_id)
                if not ledger.has_pending_tasks(tx, rule_id):
                    return True
            time.sleep(0 if has_run else _POLL_SECONDS)


def get_refusal(tx: Transaction, surface: str, key: object) -> str | None:
    """Return why the long content of the document `key` is not searchable, or None."""
    schema.require_current(tx)
    return ledger.find_refusal(tx, _to_text("surface", surface), _to_text("key", key))


def list_entries(
    tx: Transaction, surface: str | None, key: object, only_open: bool, limit: int
) -> list[Erasure]:
    """Return up to `limit` entries, newest first. A `surface` or `key` of None matches any."""
    if type(limit) is not int or not 1 <= limit <= _MAX_ENTRIES:
        raise BadRequest(f"limit must be from 1 to {_MAX_ENTRIES}, not {quote_value(limit)}.")
    schema.require_current(tx)
    surface_text = None if surface is None else _to_text("surface", surface)
    key_text = None if key is None else _to_text("key", key)
    return ledger.list_entries(tx, surface_text, key_text, only_open=only_open, limit=limit)


def _build_target(surface: str, selector: dict[str, object]) -> ErasureTarget:
    surface = _to_text("surface", surface)
    texts = {name: _to_text(name, value) for name, value in selector.items()}
    if "filter" in texts:
        return ErasureTarget(surface, texts["filter"], texts["value"])
    return ErasureTarget(surface, None, texts["key"])


def _to_text(parameter: str, value: object) -> str:
    """Return `value` as text. Raise a `BadRequest` that names `parameter` if it is not storable."""
    text = str(value)
    if value is None or not is_storable(text) or len(text.encode()) > _MAX_VALUE_BYTES:
        raise BadRequest(
            f"{parameter} must be text of at most {_MAX_VALUE_BYTES} bytes, with no NUL."
        )
    return text
