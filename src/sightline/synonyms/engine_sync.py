"""Copies the platform's dictionary to the indexes whose engine applies synonyms itself."""

from contextlib import suppress
from typing import cast

from sightline.engines.directory import IndexDirectory
from sightline.engines.protocols import SynonymEngine
from sightline.engines.registry import EngineRegistry
from sightline.errors import SightlineError
from sightline.postgres import dictionaries, index_versions, installation
from sightline.postgres.database import Database
from sightline.postgres.index_versions import IndexRecord
from sightline.postgres.transaction import Transaction


class EngineSync:
    """The engines' part in one change of the platform's dictionary."""

    def __init__(
        self, database: Database, engines: EngineRegistry, directory: IndexDirectory
    ) -> None:
        self._database = database
        self._engines = engines
        self._directory = directory
        self._attempted_indexes: list[IndexRecord] = []

    def update_indexes(self, tx: Transaction) -> None:
        """Give every such index the dictionary that `tx` sees. Raise at the first failure."""
        dictionaries.lock_platform_phrases(tx)
        versions = index_versions.list_versions(tx)
        if indexes := [index for index in versions if index.definition.endpoint.is_meilisearch]:
            self._verify_ownership(tx)
            dictionary = dictionaries.fetch_platform_phrases(tx)
            for index in indexes:
                self._attempted_indexes.append(index)
                self._set_synonyms(index, dictionary)

    def revert_indexes(self) -> None:
        """Give the committed dictionary to the indexes that `update_indexes` may have changed.

        An index for which this fails too has drifted, which `check` reports.
        """
        for index in self._attempted_indexes:
            with suppress(SightlineError), self._database.begin_read_only() as tx:
                self._set_synonyms(index, dictionaries.fetch_platform_phrases(tx))

    def _verify_ownership(self, tx: Transaction) -> None:
        """Raise `UnconfirmedServer` on a physical copy, whose indexes are the original's."""
        current = installation.get_installation(tx)
        if not (current.is_confirmed or current.is_logical_copy):
            directory_id = self._directory.get_identity().directory_id
            installation.verify_writer(tx, self._database.address, directory_id)

    def _set_synonyms(self, index: IndexRecord, dictionary: dict[str, list[str]]) -> None:
        engine = self._engines.get_text_engine(index.definition.endpoint)
        cast(SynonymEngine, engine).set_synonyms(index.name, dictionary)
