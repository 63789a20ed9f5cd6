"""One version's text index and vector index, written and read as one."""

from collections.abc import Collection

from sightline.engines.protocols import TextDocument, build_index_schema
from sightline.engines.registry import EngineRegistry
from sightline.engines.text_columns import ColumnWriter, TextColumns
from sightline.engines.vector_protocols import VectorDocument
from sightline.indexing.content_hash import merge_content_hashes
from sightline.postgres.index_versions import IndexRecord


def create_index(engines: EngineRegistry, index: IndexRecord) -> None:
    """Create `index`, empty, in each of its engines."""
    index_schema = build_index_schema(index.definition)
    for kind, endpoint in index.definition.endpoints:
        engines.get_store(kind, endpoint).create_index(index.name, index_schema)


def is_index_intact(engines: EngineRegistry, index: IndexRecord) -> bool:
    """Return whether the engines hold `index` undamaged, up to its recorded commit sequence."""
    vectors = index.definition.vectors
    return _has_commit(engines, index, index.commit_sequence) and (
        vectors is None or engines.get_vector_engine(vectors.endpoint).has_index(index.name)
    )


def is_index_ahead(engines: EngineRegistry, index: IndexRecord) -> bool:
    """Return whether the text engine has a later commit of `index` than Postgres has recorded."""
    return _has_commit(engines, index, index.commit_sequence + 1)


def _has_commit(engines: EngineRegistry, index: IndexRecord, commit_sequence: int) -> bool:
    engine = engines.get_text_engine(index.definition.endpoint)
    return engine.is_index_current(index.name, commit_sequence)


class IndexHandle:
    """The open readers and writers of one index version. One thread may use it at a time."""

    def __init__(self, engines: EngineRegistry, index: IndexRecord) -> None:
        definition = index.definition
        arguments = index.name, build_index_schema(definition)
        text_engine = engines.get_text_engine(definition.endpoint)
        vectors = definition.vectors
        vector_engine = engines.get_vector_engine(vectors.endpoint) if vectors else None
        self.reader = text_engine.open_reader(*arguments)
        self.vector_reader = vector_engine.open_reader(*arguments) if vector_engine else None
        self._vector_writer = vector_engine.open_writer(*arguments) if vector_engine else None
        self.text_writer = text_engine.open_writer(*arguments)
        self.write_count = 0  # of the calls that upsert or delete
        self._keys_without_vectors: list[str] = []

    @property
    def has_uncommitted(self) -> bool:
        """Whether the next commit would add a document."""
        return self.text_writer.has_uncommitted

    def record_trigger_entries(self, keys: list[str]) -> None:
        """Note what a trigger has indexed for `keys`. Call it before their rows are read."""
        self.text_writer.record_trigger_entries(keys)

    def upsert(self, document: TextDocument, vectors: VectorDocument | None) -> None:
        """Replace `document`, and replace its vectors or, if `vectors` is None, delete them."""
        self.write_count += 1
        self.text_writer.upsert(document)
        if self._vector_writer and vectors:
            self._delete_vectors()
            self._vector_writer.upsert(vectors)
        elif self._vector_writer:
            self._keys_without_vectors.append(document.key)

    def upsert_columns(self, columns: TextColumns) -> None:
        """Replace the documents of `columns`, in an index that has no vectors."""
        self.write_count += 1
        if isinstance(self.text_writer, ColumnWriter):
            self.text_writer.upsert_columns(columns)
        else:
            for document in columns.iter_documents():
                self.text_writer.upsert(document)

    def delete(self, keys: Collection[str]) -> None:
        self.write_count += 1
        self.text_writer.delete(keys)
        if self._vector_writer:
            self._keys_without_vectors += keys

    def commit(self) -> int:
        """Make every write durable, and return the text index's commit sequence."""
        if self._vector_writer:
            self._delete_vectors()
            self._vector_writer.commit()
        return self.text_writer.commit()

    def refresh(self) -> None:
        """Make the readers see every commit so far."""
        self.reader.refresh(0)
        if self.vector_reader:
            self.vector_reader.refresh()

    def read_hashes(self, keys: list[str]) -> dict[str, int]:
        """Return the content hash of each of `keys` that either engine durably holds."""
        self.refresh()
        text_hashes = self.reader.get_content_hashes(keys)
        if self.vector_reader is None:
            return text_hashes
        return merge_content_hashes(text_hashes, self.vector_reader.get_content_hashes(keys))

    def close(self, optimize: bool) -> None:
        """Discard uncommitted writes. With `optimize`, wait for running segment merges."""
        try:
            if self._vector_writer:
                self._vector_writer.close(optimize)
        finally:
            self.text_writer.close(optimize)

    def _delete_vectors(self) -> None:
        keys, self._keys_without_vectors = self._keys_without_vectors, []
        if self._vector_writer and keys:
            self._vector_writer.delete(keys)
