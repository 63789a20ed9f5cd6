"""The Meilisearch text engine: one index per version of a surface, shared by all its users."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import cast

from sightline.config.engines import MatchSettings
from sightline.deadline import Deadline
from sightline.engines.meilisearch import documents, filtering, ordering, synonyms
from sightline.engines.meilisearch.batch_writer import BatchWriter, Changes
from sightline.engines.meilisearch.client import Json, MeilisearchError, Session
from sightline.engines.meilisearch.store import MeilisearchStore, RemoteIndex
from sightline.engines.meilisearch.terms import ABSENT_WORD
from sightline.engines.meilisearch.text_search import Steps, TextSearch, run_steps
from sightline.engines.protocols import (
    IndexSchema,
    ReaderSearch,
    SortKey,
    TextCandidate,
    TextDocument,
    TextQuery,
)
from sightline.postgres import dictionaries

_VERIFY_SECONDS = 1.0
_KEYS_PER_LOOKUP = 5000
_COMMITS_PER_CLEANUP = 100
_CHECKPOINT_KEY = "\0checkpoint"  # Postgres cannot store a NUL, so no document has this key.


class MeilisearchTextEngine(MeilisearchStore):
    uid_suffix = "text"
    min_version = (1, 5)

    def build_settings(self, uid: str, index_schema: IndexSchema) -> Json:
        match_settings = index_schema.match_settings or MatchSettings()
        typos, fields = match_settings.typo_tolerance, index_schema.text_fields
        attributes = documents.list_text_attributes(len(fields))
        rules: list[str] = [
            rule for rule in match_settings.ranking_rules if rule not in ("sort", "words")
        ]
        sortable = ordering.list_sort_attributes(index_schema)
        filterable = list(map(filtering.get_ordinal_attribute, index_schema.range_types))
        if index_schema.has_boost:
            filterable.append(ordering.BOOST_LEVEL)
            rules.append(f"{ordering.BOOST}:desc")
        return {
            "displayedAttributes": ["commit_sequence", "record", *sortable],
            "searchableAttributes": [*attributes, documents.SUBWORDS],
            "filterableAttributes": sorted(
                ["commit_sequence", *filtering.FILTER_ATTRIBUTES, *filterable]
            ),
            "sortableAttributes": sorted(["commit_sequence", "key_hash", "recency", *sortable]),
            # `sort` applies only to a query that is not ranked, and no other rule may precede it.
            # `query_builder` reads from the score of `words` whether a hit has every clause.
            "rankingRules": ["sort", "words", *rules, documents.NEWEST_FIRST],
            "typoTolerance": {
                "enabled": typos.enabled,
                "minWordSizeForTypos": {"oneTypo": typos.one_typo, "twoTypos": typos.two_typos},
                "disableOnWords": sorted(set(typos.disable_on_words)),
                "disableOnAttributes": sorted(
                    name for name, field in zip(attributes, fields, strict=True) if field.is_exact
                ),
                "disableOnNumbers": True,
            },
            "prefixSearch": "indexingTime",
            "proximityPrecision": "byWord",
            "stopWords": [],
            "dictionary": [],
            "separatorTokens": [],
            "nonSeparatorTokens": [],
            "localizedAttributes": None,
        }

    def create_index(self, name: str, index_schema: IndexSchema) -> None:
        super().create_index(name, index_schema)
        # A concurrent publish either finds this index, or commits before the dictionary is read.
        with self._context.database.begin_read_only() as tx:
            if dictionary := dictionaries.fetch_platform_phrases(tx):
                self.set_synonyms(name, dictionary)
        with self._open_write_session() as session:
            task = session.index(self.get_uid(name)).add_documents([documents.build_checkpoint(0)])
            session.wait_for_tasks(task.task_uid)

    def set_synonyms(self, name: str, dictionary: Mapping[str, list[str]]) -> None:
        if self.has_index(name):  # A change of settings would create it.
            entries = synonyms.select_native_entries(dictionary)
            with self._open_write_session() as session:
                index = session.index(self.get_uid(name))
                session.wait_for_tasks(index.update_synonyms(entries).task_uid)
                if index.get_synonyms() != entries:
                    # Meilisearch ignores an update that it normalizes to the current setting.
                    for setting in (entries | {ABSENT_WORD: [ABSENT_WORD]}, entries):
                        session.wait_for_tasks(index.update_synonyms(setting).task_uid)

    def detect_drift(self, name: str, index_schema: IndexSchema) -> list[str]:
        if not self.has_index(name):
            return []
        with self._context.database.begin_read_only() as tx:
            expected = synonyms.select_native_entries(dictionaries.fetch_platform_phrases(tx))
            with self._open_read_session() as session:
                actual = session.index(self.get_uid(name)).get_synonyms()
        return super().detect_drift(name, index_schema) + ["synonyms"] * (actual != expected)

    def is_index_current(self, name: str, min_commit_sequence: int) -> bool:
        if not self.has_index(name):
            return False
        with self._open_read_session() as session:
            [result] = session.run_queries([documents.build_checkpoint_query(self.get_uid(name))])
            return documents.parse_commit_sequence(result) >= min_commit_sequence

    def search_many(self, searches: Sequence[ReaderSearch]) -> list[list[TextCandidate]] | None:
        try:
            return _run_searches(searches)
        except (MeilisearchError, documents.IndexOutdated):
            return None

    def open_reader(self, name: str, index_schema: IndexSchema) -> "MeilisearchTextReader":
        return MeilisearchTextReader(self._get_index(name, index_schema))

    def open_writer(self, name: str, index_schema: IndexSchema) -> "MeilisearchTextWriter":
        return MeilisearchTextWriter(self._get_index(name, index_schema))


class MeilisearchTextReader:
    """Caches the commit sequence. A search verifies it, at most once in `_VERIFY_SECONDS`."""

    def __init__(self, index: RemoteIndex) -> None:
        self.index = index
        self._commit_sequence = -1
        self._next_verification = Deadline(0)

    def refresh(self, min_commit_sequence: int) -> None:
        if self._commit_sequence < min_commit_sequence:
            with self.index.open_search_session() as session:
                self._commit_sequence = _require_commit(session, self.index, min_commit_sequence)

    def search(self, query: TextQuery, after: SortKey | None, limit: int) -> list[TextCandidate]:
        return _run_searches([ReaderSearch(self, query, after, limit)])[0]

    def verify_commit_sequence(self) -> Steps[list[TextCandidate]]:
        """Raise if the commit sequence is due for a read, and has fallen. Return no candidates."""
        if not self._next_verification.is_expired:
            return []
        minimum = max(self._commit_sequence, 0)
        [result] = yield [documents.build_checkpoint_query(self.index.uid)]
        self._commit_sequence = documents.parse_commit_sequence(result)
        documents.require_commit_sequence(result, minimum)
        self._next_verification = Deadline(_VERIFY_SECONDS)
        return []

    def list_keys(self, after: str | None, limit: int) -> list[str]:
        return self.index.list_keys(after, limit)

    def get_content_hashes(self, keys: Collection[str]) -> dict[str, int]:
        queries = (
            {"indexUid": self.index.uid, "filter": [filtering.build_key_filter(batch)]}
            | {"limit": 2 * len(batch)}
            for batch in filtering.split_batches(keys, _KEYS_PER_LOOKUP)
        )
        with self.index.open_worker_session() as session:
            hits = [hit for result in session.run_queries(queries) for hit in result["hits"]]
            records = list(map(documents.Record.from_hit, hits))
        hashes = {record.key: record.content_hash for record in records}
        return {key: hashes[key] for key in keys if key in hashes}


class MeilisearchTextWriter(BatchWriter):
    def __init__(self, index: RemoteIndex) -> None:
        super().__init__(index)
        self.has_uncommitted = False
        with index.open_worker_session() as session:
            self.commit_sequence = _require_commit(session, index, 0)

    def record_trigger_entries(self, keys: Collection[str]) -> None:
        """Do nothing: no trigger writes to this engine."""

    def upsert(self, document: TextDocument) -> None:
        self.has_uncommitted = True
        self._put_entries(document.key, [documents.build_entry(self._index.index_schema, document)])

    def commit(self) -> int:
        if not (self._changes or self._task_uids):
            return self.commit_sequence
        with self._index.open_worker_session() as session:
            # Without this check, a commit would hide a restore of the server from an old snapshot.
            sequence = 1 + _require_commit(session, self._index, self.commit_sequence)
            self._put_entries(_CHECKPOINT_KEY, [documents.build_checkpoint(sequence)])
            if sequence % _COMMITS_PER_CLEANUP == 0:
                index = session.index(self._index.uid)
                task = index.delete_documents(filter=f"commit_sequence < {sequence - 1}")
                self._task_uids.append(task.task_uid)
        self._wait_for_tasks()
        self.commit_sequence, self.has_uncommitted = sequence, False
        return sequence

    def _enqueue_changes(self, session: Session, changes: Changes) -> Iterable[int]:
        if ids := [filtering.compute_key_digest(key) for key in changes if not changes[key]]:
            yield session.enqueue_task(f"indexes/{self._index.uid}/documents/delete-batch", ids)
        yield from self._enqueue_entries(session, changes)


def _run_searches(searches: Sequence[ReaderSearch]) -> list[list[TextCandidate]]:
    """Return the candidates of each of `searches`, whose readers are of one server."""
    try:
        return _run_searches_once(searches, has_score_details=True)
    except MeilisearchError as error:
        if error.reason != "feature_not_enabled":  # Score details are experimental before v1.7.
            raise
    return _run_searches_once(searches, has_score_details=False)


def _run_searches_once(
    searches: Sequence[ReaderSearch], has_score_details: bool
) -> list[list[TextCandidate]]:
    steps = []
    for text_reader, query, after, limit in searches:
        reader = cast(MeilisearchTextReader, text_reader)
        search = TextSearch(
            reader.index.uid, reader.index.index_schema, query, after, has_score_details
        )
        steps += [search.fetch_candidates(limit), reader.verify_commit_sequence()]
    with reader.index.open_search_session() as session:
        return run_steps(session, steps)[::2]


def _require_commit(session: Session, index: RemoteIndex, minimum: int) -> int:
    """Return the commit sequence of `index`. Raise if it is below `minimum`."""
    [result] = session.run_queries([documents.build_checkpoint_query(index.uid)])
    return documents.require_commit_sequence(result, minimum)
