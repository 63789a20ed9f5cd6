"""Extracts the text of a document's file, and embeds a document's windows."""

import logging
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

from sightline.config.files import Files
from sightline.config.settings import Limits
from sightline.content.document_content import (
    DocumentContent,
    hash_embedding_input,
    pack_passages,
    split_content_columns,
    unpack_vectors,
)
from sightline.content.passages import UnreadableContent
from sightline.content.source_text import SourceText, compute_text_hash
from sightline.extraction.extractor import Extractor
from sightline.extraction.sandbox import Interrupted
from sightline.indexing.interrupts import WorkerStopped
from sightline.indexing.leased_database import LeasedDatabase
from sightline.postgres import derivation_queries, derivations
from sightline.postgres.derivations import Derivation
from sightline.postgres.index_versions import IndexRecord
from sightline.postgres.job_queue import Job
from sightline.postgres.statement import Statement
from sightline.postgres.transaction import Row

# The rest of the job goes to the back of its lane, so that a long document delays no other.
_MAX_WINDOWS_PER_RUN = 512

log = logging.getLogger("sightline")


class DerivationResult(NamedTuple):
    key: str
    # Whether the derivation is valid for the row's text at the time that it is saved.
    is_current: Callable[[SourceText], bool]
    derivation: Derivation
    is_complete: bool = True  # False while some windows have no vector
    retry_after: float = 0  # the seconds to wait before those are embedded


class Deriver:
    """Does the work of `extract` and `embed` jobs. Threads may share it."""

    def __init__(self, database: LeasedDatabase, limits: Limits, files: Files) -> None:
        self._database = database
        self._timeout = limits.worker_seconds
        self._max_characters = limits.document_characters
        self._extractor = Extractor(files)

    def derive(self, index: IndexRecord, job: Job) -> list[DerivationResult]:
        """Return a result for each key of `job` whose content still needs the job's work."""
        definition, max_characters = index.definition, self._max_characters
        statement = derivation_queries.select_contents(definition, max_characters)
        contents = {
            key: DocumentContent(definition, *split_content_columns(columns), max_characters)
            for key, *columns in self._fetch_rows(statement, index, job.keys)
        }
        if job.kind == "embed":
            contents = {key: item for key, item in contents.items() if item.needs_embedding}
            return self._embed(index, contents, job.attempts)
        return [
            self._extract(index, key, content)
            for key, content in contents.items()
            if content.needs_extraction or content.needs_reextraction
        ]

    def _fetch_rows(self, statement: Statement, index: IndexRecord, keys: list[str]) -> list[Row]:
        with self._database.begin_source(read_only=True) as tx:
            return derivation_queries.try_fetch_rows(
                tx, statement, index.definition, index.surface, keys
            )

    def _extract(self, index: IndexRecord, key: str, content: DocumentContent) -> DerivationResult:
        """Return the passages of the file of `key`, and why all or part is unreadable."""
        assert index.definition.content
        metadata = content.source_text.content

        def is_current(source_text: SourceText) -> bool:
            return source_text.content.identity == metadata.identity

        pipeline_key = index.definition.content.pipeline_key
        derivation = Derivation(pipeline_key, content.extraction_input_hash, None)
        statement = derivation_queries.select_files(index.definition, self._max_characters)
        files = [
            file
            for _, file, *text_columns in self._fetch_rows(statement, index, [key])
            if is_current(SourceText.from_columns(text_columns))
        ]
        try:
            if not files:
                raise UnreadableContent("The file could not be read from the database.")
            passages, warning = self._extractor.extract(
                files[0], metadata.format, self._database.stop_event, self._max_characters
            )
            derivation = derivation._replace(data=pack_passages(passages), rejection_reason=warning)
        except UnreadableContent as error:
            # Text that an earlier run read from this revision is kept.
            derivation = derivation._replace(
                data=content.packed_passages, rejection_reason=str(error)
            )
        except Interrupted:
            raise WorkerStopped from None
        if reason := derivation.rejection_reason:
            log.warning(
                "surface.%s: the file of %r was not read whole: %s", index.surface, key, reason
            )
        return DerivationResult(key, is_current, derivation)

    def _embed(
        self, index: IndexRecord, contents: dict[str, DocumentContent], failure_count: int
    ) -> list[DerivationResult]:
        """Embed one run of the windows of `contents` that no version has a vector for."""
        from sightline.embedding.batch_run import embed_leading_texts
        from sightline.embedding.embedder import get_embedder

        vectors = index.definition.vectors
        assert vectors
        with self._database.begin_write() as tx:
            stored = derivations.fetch_reusable_vectors(
                tx, index.surface, vectors.pipeline_key, contents
            )
        vectors_by_hash = {
            input_hash: vector
            for packed in (*stored, *(content.packed_vectors for content in contents.values()))
            for input_hash, vector in unpack_vectors(index.definition, packed).items()
        }
        inputs = {
            hash_embedding_input(text): text
            for content in contents.values()
            for text in content.embedding_inputs
        }
        missing = list(
            islice((h for h in inputs if h not in vectors_by_hash), _MAX_WINDOWS_PER_RUN)
        )
        texts = [inputs[input_hash] for input_hash in missing]
        embedder, stop_event = get_embedder(vectors.model), self._database.stop_event
        run = embed_leading_texts(embedder, texts, self._timeout, failure_count, stop_event)
        vectors_by_hash.update(zip(missing, run.vectors, strict=False))

        def build_result(key: str, content: DocumentContent) -> DerivationResult:
            input_hashes = map(hash_embedding_input, content.embedding_inputs)
            is_complete = all(input_hash in vectors_by_hash for input_hash in input_hashes)
            derivation = Derivation(
                vectors.pipeline_key,
                content.embedding_input_hash if is_complete else "",
                content.pack_vectors(vectors_by_hash),
            )
            text_hash = compute_text_hash(content.source_text)
            return DerivationResult(
                key,
                lambda text: compute_text_hash(text) == text_hash,
                derivation,
                is_complete,
                run.retry_after,
            )

        return [build_result(key, content) for key, content in contents.items()]
