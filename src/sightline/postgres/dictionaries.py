"""The synonym tables: each dictionary's stack of versions, and the phrases of the current one.

`tenant` is a tenant's id, or the empty string for the platform's dictionary.
"""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

from sightline.postgres import schema
from sightline.postgres.query_loader import load_queries
from sightline.postgres.transaction import Transaction

_SQL = load_queries("dictionaries")


class DictionaryVersion(NamedTuple):
    version: int
    published_at: datetime
    entries: list[Any]


class PublishFailure(NamedTuple):
    tenant: str
    version: int  # the version that remains current
    message: str


def lock_dictionary(tx: Transaction, tenant: str, failure: str | None = None) -> None:
    """Wait for concurrent changes to the dictionary, then set or clear its `failure` message."""
    tx.execute(_SQL["disable_lock_timeout"])
    schema.lock_shared(tx)
    schema.require_current(tx)
    tx.execute(_SQL["lock_dictionary"], tenant=tenant, failure=failure)


def lock_platform_phrases(tx: Transaction) -> None:
    """Make `fetch_platform_phrases` in other transactions wait until `tx` has ended."""
    tx.execute(_SQL["lock_platform_phrases"])


def fetch_platform_phrases(tx: Transaction) -> dict[str, list[str]]:
    """Return the alternatives of the platform's phrases, which do not change until `tx` ends."""
    tx.execute(_SQL["disable_lock_timeout"])
    tx.execute(_SQL["lock_platform_phrases_shared"])
    return dict(tx.fetch_rows(_SQL["list_platform_phrases"]))


def find_version(tx: Transaction, tenant: str, offset: int = 0) -> DictionaryVersion | None:
    """Return the version that is `offset` positions before the current one, or None."""
    rows = tx.fetch_rows(_SQL["get_version"], tenant=tenant, offset=offset)
    return DictionaryVersion(*rows[0]) if rows else None


def push_version(
    tx: Transaction,
    tenant: str,
    entries: list[Any],
    alternatives_by_phrase: Mapping[str, list[str]],
    max_versions: int,
) -> int:
    """Make `entries` current and return its version number. Retain at most `max_versions`."""
    entries_json = json.dumps(entries, ensure_ascii=False)
    phrases_json = json.dumps(list(alternatives_by_phrase.items()), ensure_ascii=False)
    version = tx.fetch_value(_SQL["push_version"], tenant=tenant, entries=entries_json)
    tx.execute(_SQL["prune_versions"], tenant=tenant, max_versions=max_versions)
    tx.execute(_SQL["delete_phrases"], tenant=tenant)
    tx.execute(_SQL["insert_phrases"], tenant=tenant, phrases=phrases_json)
    return int(version)


def pop_versions(tx: Transaction, tenant: str, version_count: int) -> None:
    """Delete the newest `version_count` versions. The caller must then call `push_version`."""
    tx.execute(_SQL["pop_versions"], tenant=tenant, version_count=version_count)


def find_failure(tx: Transaction, tenant: str) -> str | None:
    """Return the error of the dictionary's last publish, or None if that succeeded."""
    message: str | None = tx.fetch_value(_SQL["get_failure"], tenant=tenant)
    return message


def list_failures(tx: Transaction, limit: int) -> list[PublishFailure]:
    """Return up to `limit` dictionaries whose last publish failed, the platform's first."""
    return [PublishFailure(*row) for row in tx.fetch_rows(_SQL["list_failures"], limit=limit)]
