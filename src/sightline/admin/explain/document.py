"""Finds why a row is absent from the index or out of date in it, for any user."""

from collections.abc import Iterator

from sightline.admin.explain.explanation import Reason
from sightline.engines.protocols import INCONSISTENT_HASH
from sightline.errors import IndexUnavailable, quote_value
from sightline.indexing.source_reader import SourceReader, SourceRow
from sightline.postgres import explain
from sightline.postgres.database import Database
from sightline.postgres.errors import PostgresError, describe_error, is_row_error
from sightline.postgres.receipts import truncate_key
from sightline.postgres.statement import is_storable
from sightline.postgres.surfaces import load_records
from sightline.postgres.transaction import Transaction
from sightline.search.erasure_filter import ErasureFilter
from sightline.search.surface import BoundSurface

_SYNC_HINT = "Run `sightline sync`, or start a worker."
_NO_ROW = Reason("not_in_source", "No row has this key.")
_EXCLUDED_ROW = Reason("not_in_source", "The row exists, but `source` excludes it.")


def read_document(
    tx: Transaction, surface: BoundSurface, key: str, max_characters: int
) -> SourceRow | list[Reason]:
    """Return the row `key` as the worker would index it now, or the reasons why it would not."""
    if not is_storable(key):
        return [_NO_ROW]
    index = surface.index
    watched_key = explain.find_watched_key(tx, index.surface, index.definition, key)
    try:
        source_key = explain.find_source_key(tx, index.definition, key)
        is_in_source = source_key is not None
        rows = SourceReader(index, max_characters).read_rows(tx, [key]) if is_in_source else []
    except PostgresError as error:
        if not is_row_error(error):
            raise
        tx.restart()
        return [Reason("quarantined", f"`source` fails on this row: {describe_error(error)}.")]
    normalized_key = source_key or watched_key or key
    reasons = list(_find_erasures(tx, index.surface, normalized_key, is_in_source))
    if rows and not reasons:
        return rows[0]
    if not (is_in_source and reasons):
        reasons.append(_NO_ROW if watched_key is None else _EXCLUDED_ROW)
    return reasons


def find_index_reasons(
    database: Database, surface: BoundSurface, row: SourceRow
) -> Iterator[Reason]:
    """Yield a reason if the engines do not have the current state of `row`."""
    index = surface.index
    with database.begin_read() as tx:
        cause = explain.find_quarantine_cause(tx, index.id, truncate_key(row.key))
        # Read before the engines, so that a job which completes in between is not missed.
        pending = explain.fetch_pending_work(tx, index.surface, index.id, row.key)
    if cause:
        hint = "Fix the row, or run `sightline quarantine --retry`."
        yield Reason("quarantined", f"It is in quarantine: {cause}.", hint)
        return
    try:
        hashes = [None] if index.state == "new" else _fetch_indexed_hashes(surface, row)
    except IndexUnavailable as error:
        yield to_unavailable_reason(error)
        return
    # An entry that a trigger wrote has no content hash until the worker rewrites it.
    is_trigger_entry = index.definition.trigger_table and hashes == [INCONSISTENT_HASH]
    if is_trigger_entry or set(hashes) == {row.content_hash}:
        return
    state = "The index lacks it" if None in hashes else "The index has an earlier state of it"
    if not pending.is_queued:
        hint = "A table may lack a watch: run `sightline check`, then `sightline reconcile --full`."
        yield Reason("out_of_step", f"{state}, and no change is pending.", hint)
    elif pending.error:
        message = f"{state}, and its job fails: {pending.error}"
        yield Reason("pending", message, "See `sightline status`.")
    elif surface.declaration.freshness == "sync_on_write":
        yield Reason("pending", f"{state}.", "A search would apply the change first.")
    else:
        yield Reason("pending", f"{state}, and a change is pending.", _SYNC_HINT)


def find_content_reasons(surface: BoundSurface, row: SourceRow) -> Iterator[Reason]:
    """Yield the reasons why the long content or the vectors of `row` are not searchable."""
    if (content := row.content) is None:
        return
    if cause := content.rejection_reason:
        subject = "Part of its content" if content.packed_passages else "Its content"
        yield Reason("content_refused", f"{subject} is not searchable: {cause}")
    if content.needs_extraction:
        yield Reason("awaiting_extraction", "Its file's text is not extracted yet.", _SYNC_HINT)
    elif content.needs_embedding:
        is_lazy = surface.index.definition.lazy_vectors
        hint = "Under async_lazy, a search requests them." if is_lazy else _SYNC_HINT
        yield Reason("awaiting_vectors", "It has no vectors yet, so only keywords match it.", hint)


def to_unavailable_reason(error: IndexUnavailable) -> Reason:
    return Reason(error.code, error.message[0].upper() + error.message[1:], error.hint)


def _find_erasures(tx: Transaction, surface: str, key: str, is_in_source: bool) -> Iterator[Reason]:
    """Yield a reason for each erasure rule that has a tombstone for `key` or matches its row."""
    rule_ids = []
    if is_in_source:
        rules_by_key = ErasureFilter(load_records(tx)).find_rules(tx, surface, [key])
        rule_ids = list(rules_by_key.get(key, ()))
    for rule in explain.list_erasure_rules(tx, surface, key, rule_ids):
        message = f"It was erased, as {rule.reason}"
        if rule.field:
            message += f", with each {rule.surface} whose {rule.field} is {quote_value(rule.value)}"
        elif (rule.surface, rule.value) != (surface, key):
            message += f", with {rule.surface} {quote_value(rule.value)}"
        hint = f"`sightline restore --reason {rule.reason}` lifts that."
        yield Reason("erased", f"{message}.", hint)


def _fetch_indexed_hashes(surface: BoundSurface, row: SourceRow) -> list[int | None]:
    """Return the content hash of `row` in each engine that should have it, or None if absent."""
    surface.text_reader.refresh(surface.index.commit_sequence)
    hashes = [surface.text_reader.get_content_hashes([row.key]).get(row.key)]
    if row.content and row.content.vectors is not None:
        surface.vector_reader.refresh()
        hashes.append(surface.vector_reader.get_content_hashes([row.key]).get(row.key))
    return hashes
