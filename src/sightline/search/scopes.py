"""Loads and caches the scopes that a user may search. Every search validates them in Postgres."""

import threading
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

from cachetools import LRUCache

from sightline.config.sql_lexer import find_placeholders
from sightline.config.surface import Access
from sightline.engines.protocols import Scope
from sightline.postgres.search_reader import ScopeLists, SnapshotRow, SynonymEntry
from sightline.search.index_selection import IndexReplaced, IndexSelection
from sightline.search.request import User

_MAX_CACHED_SCOPES = 500_000
_ENTRY_OVERHEAD = 10
_MAX_CACHED_PHRASES = 10_000


class Snapshot(NamedTuple):
    """What a search reads from Postgres before it queries one surface's engine."""

    state: str  # of the index
    commit_sequence: int
    scope: Scope | None  # None if the user is inactive or has no scopes
    synonyms: list[SynonymEntry]


class CachedScope(NamedTuple):
    version: str | None
    scope: Scope | None


def _measure_entry(entry: CachedScope) -> int:
    scope_count = sum(map(len, entry.scope.access_paths)) if entry.scope else 0
    return min(_MAX_CACHED_SCOPES, _ENTRY_OVERHEAD + scope_count)


class ScopeCache:
    """An LRU cache of scopes. Thread-safe. It prefers the entries of `parent`, but adds none."""

    def __init__(self, parent: "ScopeCache | None" = None) -> None:
        self._parent = parent
        self._entries: LRUCache[Hashable, CachedScope] = LRUCache(
            _MAX_CACHED_SCOPES, _measure_entry
        )
        self._lock = threading.Lock()

    def resolve_scope(
        self, cache_key: Hashable, row: SnapshotRow, fetch_scopes: Callable[[], ScopeLists]
    ) -> Scope | None:
        """Return the scope for the version in `row`, or None if it is empty.

        `fetch_scopes` runs after the version was read, so no grant is missed. A NULL version is
        never a cache hit.
        """
        entry, version = self.get_entry(cache_key), row.scope_version
        if entry and version is not None and entry.version == version:
            return entry.scope
        if row.is_digest and row.scopes is None:
            version = None  # The entry was evicted, and the scopes may no longer have that digest.
        # There are no lists if the user was rejected.
        if not (access_paths := tuple(row.scopes or fetch_scopes())):
            self.discard_scope(cache_key)
            return None
        scope = entry.scope if entry else None
        # An engine compiles each Scope object once, so an equal one is reused.
        if not (scope and list(map(set, scope.access_paths)) == list(map(set, access_paths))):
            scope = Scope(access_paths) if any(access_paths) else None
        with self._lock:
            self._entries[cache_key] = CachedScope(version, scope)
        return scope

    def discard_scope(self, cache_key: Hashable) -> None:
        with self._lock:
            self._entries.pop(cache_key, None)

    def get_entry(self, cache_key: Hashable) -> CachedScope | None:
        """Return the cached scope and its version, which may be outdated."""
        if self._parent and (entry := self._parent.get_entry(cache_key)):
            return entry
        with self._lock:
            return self._entries.get(cache_key)


class SnapshotCache:
    """Resolves one surface's snapshots, and predicts the next from the last. Thread-safe."""

    def __init__(self, access: Access, selection: IndexSelection, scope_cache: ScopeCache) -> None:
        self._selection = selection
        self._scope_cache = scope_cache
        self._depends_on_claims = bool(access.role) or any(
            "claims" in find_placeholders(path.scopes or "") for path in access.access_paths
        )
        self._index_status = selection.index.state, selection.index.commit_sequence
        # Only phrases that have synonyms.
        self._synonyms: LRUCache[str, list[SynonymEntry]] = LRUCache(_MAX_CACHED_PHRASES)
        self._lock = threading.Lock()

    def get_cached_scope(self, user: User) -> CachedScope | None:
        return self._scope_cache.get_entry(self._get_cache_key(user))

    def predict_snapshot(self, user: User, phrases: Iterable[str]) -> Snapshot:
        """Return the snapshot for `user` and the sorted `phrases` if nothing has changed."""
        entry = self.get_cached_scope(user)
        with self._lock:
            synonyms = [item for phrase in phrases for item in self._synonyms.get(phrase, ())]
        return Snapshot(*self._index_status, entry.scope if entry else None, synonyms)

    def resolve_snapshot(
        self,
        row: SnapshotRow | None,
        user: User,
        phrases: Iterable[str],
        fetch_scopes: Callable[[], ScopeLists],
    ) -> Snapshot | None:
        """Return the snapshot in `row`, if any. Call `fetch_scopes` if `access.version` changed.

        Raises:
            IndexReplaced: The surface's index versions have changed since the selection.
        """
        cache_key, scope = self._get_cache_key(user), None
        if not (row and row.is_active):
            self._scope_cache.discard_scope(cache_key)
        if row is None:
            return None
        if row.state is None or row.version_tags != self._selection.version_tags:
            raise IndexReplaced
        if row.is_active:
            scope = self._scope_cache.resolve_scope(cache_key, row, fetch_scopes)
        self._index_status = row.state, row.commit_sequence
        if row.synonyms or self._synonyms:
            self._store_synonyms(phrases, row.synonyms)
        return Snapshot(row.state, row.commit_sequence, scope, row.synonyms)

    def _get_cache_key(self, user: User) -> Hashable:
        return self._selection.index.token, user.actor, self._depends_on_claims and user.claims

    def _store_synonyms(self, phrases: Iterable[str], entries: list[SynonymEntry]) -> None:
        with self._lock:
            for phrase in phrases:
                self._synonyms.pop(phrase, None)
            for entry in entries:
                self._synonyms.setdefault(entry.phrase, []).append(entry)
