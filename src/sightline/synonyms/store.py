"""Publishes and rolls back dictionaries. A change is one transaction, in effect from its commit."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from sightline.engines.directory import IndexDirectory
from sightline.engines.registry import EngineRegistry
from sightline.errors import BadDictionary, BadRequest, Conflict, SightlineError, quote_value
from sightline.postgres import dictionaries, schema
from sightline.postgres.database import Database
from sightline.postgres.statement import is_storable
from sightline.postgres.transaction import Transaction
from sightline.synonyms.engine_sync import EngineSync
from sightline.synonyms.parser import DictionarySource, Entry, parse_entries
from sightline.synonyms.phrases import expand_entries

MAX_RETAINED_VERSIONS = 20
MAX_TENANT_CHARACTERS = 200

_PLATFORM_KEY = ""


class Dictionary(NamedTuple):
    """A dictionary's current version. One that was never published is empty, at version 0."""

    tenant: str | None
    version: int
    published_at: datetime | None
    entries: list[Entry]
    failure: str | None = None  # the error of the last publish, if that failed

    def to_json(self) -> dict[str, Any]:
        """Return a valid dictionary file. It has the key `failure` only after a failed publish."""
        timestamp = self.published_at and f"{self.published_at.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
        return {
            "tenant": self.tenant,
            "version": self.version,
            "publishedAt": timestamp,
            **({"failure": self.failure} if self.failure else {}),
            "entries": self.entries,
        }


class PublishResult(NamedTuple):
    """The version that is current after a publish or a rollback."""

    tenant: str | None
    version: int
    entry_count: int
    changed: bool

    def to_json(self) -> dict[str, Any]:
        return dict(zip(("tenant", "version", "entryCount", "changed"), self, strict=True))


class DictionaryStore:
    """The dictionaries in `database`. In each method, a `tenant` of None selects the platform's."""

    def __init__(
        self, database: Database, engines: EngineRegistry, directory: IndexDirectory
    ) -> None:
        self._database = database
        self._engines = engines
        self._directory = directory

    def get_current(self, tenant: object) -> Dictionary:
        tenant_key = to_tenant_key(tenant)
        with self._database.begin_read() as tx:
            schema.require_current(tx)
            current = dictionaries.find_version(tx, tenant_key)
            failure = dictionaries.find_failure(tx, tenant_key)
        version, published_at, entries = current or (0, None, [])
        return Dictionary(tenant_key or None, version, published_at, entries, failure)

    def publish(
        self, source: DictionarySource, tenant: object, expected_version: int | None = None
    ) -> PublishResult:
        """Make `source` the current version, unless it has the current version's entries.

        A failure is raised and, unless it is a `Conflict`, recorded until the next change.
        """
        tenant_key = to_tenant_key(tenant)
        try:
            return self._publish_entries(parse_entries(source), tenant_key, expected_version)
        except Conflict:
            raise
        except SightlineError as error:
            message = _redact_error(error, source) if tenant_key else error.message
            self._record_failure(tenant_key, message)
            raise

    def rollback(self, tenant: object, expected_version: int | None = None) -> PublishResult:
        """Discard the current version, and publish the previous one under a new number."""
        tenant_key = to_tenant_key(tenant)
        with self._begin_change(tenant_key) as tx:
            current = _find_current_version(tx, tenant_key, expected_version)
            if previous := dictionaries.find_version(tx, tenant_key, offset=1):
                entries = previous.entries
            elif current and current.entries and current.version <= MAX_RETAINED_VERSIONS:
                entries = []  # No version was pruned, so the previous one is the empty version 0.
            else:
                raise BadRequest(
                    f"{describe_dictionary(tenant_key)} has no earlier version to return to.",
                    "Publish [] to empty it.",
                )
            dictionaries.pop_versions(tx, tenant_key, version_count=2)
            return _add_version(tx, tenant_key, entries, expand_entries(entries))

    def _publish_entries(
        self, entries: list[Entry], tenant_key: str, expected_version: int | None
    ) -> PublishResult:
        alternatives_by_phrase = expand_entries(entries)
        with self._begin_change(tenant_key) as tx:
            current = _find_current_version(tx, tenant_key, expected_version)
            if current and current.entries == entries:
                tenant = tenant_key or None
                return PublishResult(tenant, current.version, len(entries), changed=False)
            return _add_version(tx, tenant_key, entries, alternatives_by_phrase)

    @contextmanager
    def _begin_change(self, tenant_key: str) -> Iterator[Transaction]:
        """Lock a dictionary. A change of the platform's commits only once the engines have it."""
        engine_sync = EngineSync(self._database, self._engines, self._directory)
        try:
            with self._database.begin_write() as tx:
                dictionaries.lock_dictionary(tx, tenant_key)
                yield tx
                if tenant_key == _PLATFORM_KEY:
                    engine_sync.update_indexes(tx)
        except BaseException:
            engine_sync.revert_indexes()
            raise

    def _record_failure(self, tenant_key: str, message: str) -> None:
        # If this write fails too, the caller reports the original error.
        with suppress(SightlineError), self._database.begin_write() as tx:
            dictionaries.lock_dictionary(tx, tenant_key, failure=message)


def to_tenant_key(tenant: object) -> str:
    """Return the stored form of `tenant`. Raise `BadRequest` if it is not a valid id."""
    if tenant is None:
        return _PLATFORM_KEY
    # An empty id, as from an unset variable, must not select the platform's dictionary.
    key = str(tenant)
    if not (0 < len(key) <= MAX_TENANT_CHARACTERS and is_storable(key)):
        raise BadRequest(
            f"a tenant's id has 1 to {MAX_TENANT_CHARACTERS} characters, not {quote_value(key)}.",
            "Omit it for the platform's dictionary.",
        )
    return key


def describe_dictionary(tenant: str | None) -> str:
    """Return the name of `tenant`'s dictionary for messages."""
    if tenant:
        return f"the dictionary of tenant {quote_value(tenant)}"
    return "the platform's dictionary"


def _find_current_version(
    tx: Transaction, tenant_key: str, expected_version: int | None
) -> dictionaries.DictionaryVersion | None:
    """Return the current version. Raise `Conflict` if `expected_version` is another number."""
    current = dictionaries.find_version(tx, tenant_key)
    version = current.version if current else 0
    if expected_version not in (None, version):
        raise Conflict(
            f"{describe_dictionary(tenant_key)} has changed: it is at version {version}, "
            f"not {quote_value(expected_version)}.",
            "Load it again, and repeat the change.",
        )
    return current


def _redact_error(error: SightlineError, source: DictionarySource) -> str:
    """Return the message of `error` for a tenant to read, with no host, path or table name."""
    if not isinstance(error, BadDictionary):
        return f"the server failed with the error {error.code}."
    if isinstance(source, Path):
        return error.message.replace(quote_value(str(source)), "the file")
    return error.message


def _add_version(
    tx: Transaction,
    tenant_key: str,
    entries: list[Entry],
    alternatives_by_phrase: dict[str, list[str]],
) -> PublishResult:
    version = dictionaries.push_version(
        tx, tenant_key, entries, alternatives_by_phrase, MAX_RETAINED_VERSIONS
    )
    return PublishResult(tenant_key or None, version, len(entries), changed=True)
