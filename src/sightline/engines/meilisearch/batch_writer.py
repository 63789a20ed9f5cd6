"""Buffers writes and sends them as large tasks, which a commit awaits."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable

from pydantic_core import to_json

from sightline.engines.meilisearch.client import Json, Session
from sightline.engines.meilisearch.store import RemoteIndex

# Each batch that the server processes has a fixed cost, which grows with the index.
_MAX_BUFFERED_BYTES = 32_000_000
# A commit waits `limits.worker_seconds` longer for each of these. A timeout does not cancel a task,
# so the retry of a large batch would only queue behind it.
_BYTES_PER_TIMEOUT = 2_000_000

# The encoded entries of the last write to each key. A delete has none.
Changes = dict[str, list[bytes]]


class BatchWriter(ABC):
    """The base of the text and vector writers. Several may write different keys of one index."""

    def __init__(self, index: RemoteIndex) -> None:
        self._index = index
        self._changes: Changes = {}
        self._buffered_bytes = 0
        self._enqueued_bytes = 0
        self._task_uids: list[int] = []

    def delete(self, keys: Collection[str]) -> None:
        self._changes.update({key: [] for key in keys})

    def close(self, optimize: bool) -> None:
        self._changes = {}

    @abstractmethod
    def _enqueue_changes(self, session: Session, changes: Changes) -> Iterable[int]:
        """Enqueue the tasks that replace the entries of each key, and return their uids."""

    def _put_entries(self, key: str, entries: Iterable[Json]) -> None:
        self._changes[key] = encoded = list(map(to_json, entries))
        self._buffered_bytes += sum(map(len, encoded))
        if self._buffered_bytes > _MAX_BUFFERED_BYTES:
            self._flush()

    def _flush(self) -> None:
        """Enqueue the buffered changes. The server applies tasks in order."""
        self._enqueued_bytes += self._buffered_bytes
        changes, self._changes, self._buffered_bytes = self._changes, {}, 0
        if changes:
            with self._index.open_worker_session() as session:
                self._task_uids += self._enqueue_changes(session, changes)

    def _enqueue_entries(self, session: Session, changes: Changes) -> list[int]:
        if not (body := b",".join(entry for entries in changes.values() for entry in entries)):
            return []
        return [session.index(self._index.uid).add_documents_json(b"[%b]" % body).task_uid]

    def _wait_for_tasks(self) -> None:
        """Flush, and return once every task has succeeded."""
        self._flush()
        task_uids, self._task_uids = self._task_uids, []
        timeout_factor, self._enqueued_bytes = 1 + self._enqueued_bytes / _BYTES_PER_TIMEOUT, 0
        with self._index.open_worker_session() as session:
            session.wait_for_tasks(*task_uids, timeout_factor=timeout_factor)
