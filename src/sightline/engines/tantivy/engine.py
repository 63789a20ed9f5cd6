"""Creates and opens Tantivy indexes."""

import tantivy

from sightline.config.engines import EngineEndpoint
from sightline.engines.local_store import LocalStore, translate_file_errors
from sightline.engines.protocols import IndexSchema
from sightline.engines.registry import EngineContext
from sightline.engines.tantivy import fields
from sightline.engines.tantivy.lazy_index import IdleIndexCloser, LazyIndex, open_index
from sightline.engines.tantivy.reader import TantivyReader
from sightline.engines.tantivy.writer import TantivyWriter
from sightline.errors import IndexUnavailable


class TantivyEngine(LocalStore):
    def __init__(self, endpoint: EngineEndpoint, context: EngineContext) -> None:
        super().__init__(context.index_directory, ".index")
        self._closer = IdleIndexCloser()

    def open_reader(self, name: str, index_schema: IndexSchema) -> TantivyReader:
        with translate_file_errors(path := self.get_index_path(name)):
            return TantivyReader(LazyIndex(path, index_schema, self._closer), index_schema)

    def open_writer(self, name: str, index_schema: IndexSchema) -> TantivyWriter:
        return TantivyWriter(self.get_index_path(name), index_schema)

    def create_index(self, name: str, index_schema: IndexSchema) -> None:
        self.drop_index(name)
        with translate_file_errors(path := self.get_index_path(name)):
            path.mkdir()
            tantivy.Index(fields.build_tantivy_schema(index_schema), str(path))

    def is_index_current(self, name: str, min_commit_sequence: int) -> bool:
        try:
            with translate_file_errors(path := self.get_index_path(name)):
                metadata = (path / fields.METADATA_FILE).read_bytes()
                open_index(path)
                return fields.parse_commit_sequence(metadata) >= min_commit_sequence
        except IndexUnavailable as error:
            if isinstance(error.__cause__, PermissionError):
                raise  # The index belongs to another OS user. It is not lost.
            return False

    def close(self) -> None:
        self._closer.close_all()
