"""Creates, inspects and drops the table of each index."""

from sightline.config.engines import EngineEndpoint
from sightline.engines.postgres_fts.reader import PostgresFtsReader
from sightline.engines.postgres_fts.stems import StemCache
from sightline.engines.postgres_fts.table import SQL, FtsTable, begin_transaction
from sightline.engines.postgres_fts.writer import PostgresFtsWriter
from sightline.engines.protocols import IndexSchema
from sightline.engines.registry import EngineContext
from sightline.errors import BadConfig


class PostgresFtsEngine:
    is_shared = False

    def __init__(self, endpoint: EngineEndpoint, context: EngineContext) -> None:
        self._context = context
        self._stems = StemCache(context)

    def check_server(self) -> None:
        with begin_transaction(self._context) as tx:
            encoding = tx.fetch_value(SQL["get_encoding"])
        if encoding != "UTF8":
            message = f"postgres_fts needs server_encoding UTF8, but this database has {encoding}."
            raise BadConfig(message, "Choose another engine.")

    def detect_drift(self, name: str, index_schema: IndexSchema) -> list[str]:
        table = FtsTable(self._context, name)
        with begin_transaction(self._context) as tx:
            is_missing = tx.fetch_value(SQL["is_gin_index_missing"], table=table.qualified_name)
        return ["the GIN index"] if is_missing else []

    def create_index(self, name: str, index_schema: IndexSchema) -> None:
        with begin_transaction(self._context, is_write=True) as tx:
            tx.execute(SQL["drop_index"], name=name)
            tx.execute(SQL["create_index"], name=name)

    def list_indexes(self) -> list[str]:
        with begin_transaction(self._context) as tx:
            # `uninstall` calls this even if the `sightline` schema has been dropped.
            rows = tx.fetch_rows(SQL["list_indexes"]) if tx.fetch_value(SQL["is_installed"]) else []
        return [name for (name,) in rows]

    def drop_index(self, name: str) -> None:
        with begin_transaction(self._context, is_write=True) as tx:
            tx.execute(SQL["drop_index"], name=name)

    def get_size_bytes(self, name: str) -> int:
        table = FtsTable(self._context, name)
        with begin_transaction(self._context) as tx:
            return int(tx.fetch_value(SQL["get_size_bytes"], table=table.qualified_name))

    def is_index_current(self, name: str, min_commit_sequence: int) -> bool:
        with begin_transaction(self._context) as tx:
            state = FtsTable(self._context, name).fetch_state(tx)
        return state is not None and state.commit_sequence >= min_commit_sequence

    def open_reader(self, name: str, index_schema: IndexSchema) -> PostgresFtsReader:
        return PostgresFtsReader(FtsTable(self._context, name), index_schema, self._stems)

    def open_writer(self, name: str, index_schema: IndexSchema) -> PostgresFtsWriter:
        return PostgresFtsWriter(FtsTable(self._context, name), index_schema, self._stems)

    def close(self) -> None:
        """Do nothing: the registry owns the connection pool."""
