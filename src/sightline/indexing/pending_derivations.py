"""Collects what a projected batch still needs: derivations, and rejection records."""

from collections.abc import Collection

from sightline.content.document_content import DocumentContent
from sightline.postgres import derivations, job_queue, receipts
from sightline.postgres.derivations import Derivation
from sightline.postgres.index_versions import IndexRecord
from sightline.postgres.job_queue import Job
from sightline.postgres.transaction import Transaction

_MAX_WINDOWS_PER_JOB = 500


class PendingDerivations:
    """The derivation jobs and cleanup for the documents of one batch of `index`."""

    def __init__(self, index: IndexRecord) -> None:
        self._index = index
        self._extract_keys: list[str] = []
        self._embed_batches: list[list[str]] = []
        self._window_count = 0  # of the last batch
        self._rejection_reasons: dict[str, str] = {}
        # The current input hash of each document whose stored derivation has another.
        self._stale_extractions: dict[str, str] = {}
        self._obsolete_vectors: dict[str, str] = {}
        self._passage_indexes: dict[str, Derivation | None] = {}  # None deletes the stored one

    def add_document(self, key: str, content: DocumentContent) -> None:
        """Note what the document `key`, which has `content`, needs, and index its passages."""
        if content.has_outdated_passage_index:
            self._passage_indexes[key] = self._build_passage_index(content)
        if content.rejection_reason:
            self._rejection_reasons[key] = content.rejection_reason
        if content.has_stale_extraction:
            self._stale_extractions[key] = content.extraction_input_hash
        if content.has_obsolete_vectors:
            self._obsolete_vectors[key] = content.embedding_input_hash
        if content.needs_extraction or content.needs_reextraction:
            self._extract_keys.append(key)
        if content.needs_embedding and not self._index.definition.lazy_vectors:
            window_count = len(content.chunked.windows)
            self._window_count += window_count
            if not self._embed_batches or self._window_count > _MAX_WINDOWS_PER_JOB:
                self._embed_batches.append([])
                self._window_count = window_count
            self._embed_batches[-1].append(key)

    def discard_keys(self, keys: Collection[str]) -> None:
        """Delete the passage indexes of the quarantined `keys`, whose text may have been edited.

        Queue no job for them: its projection would queue it again.
        """
        if self._index.definition.has_passages:
            self._passage_indexes |= dict.fromkeys(map(receipts.truncate_key, keys))
        self._extract_keys = [key for key in self._extract_keys if key not in keys]
        batches = ([key for key in batch if key not in keys] for batch in self._embed_batches)
        self._embed_batches = list(filter(None, batches))

    def record_state(self, tx: Transaction) -> None:
        """Record rejections on the receipts, which must exist, and update the derivations."""
        surface, definition = self._index.surface, self._index.definition
        receipts.record_rejections(tx, self._index.id, self._rejection_reasons)
        for pipeline, input_hashes in (
            (definition.content, self._stale_extractions),
            (definition.vectors, self._obsolete_vectors),
        ):
            if pipeline:
                derivations.delete_outdated_derivations(
                    tx, surface, pipeline.pipeline_key, input_hashes
                )
        if self._passage_indexes:
            self._save_passage_indexes(tx)

    def enqueue_jobs(self, tx: Transaction, parent_job: Job) -> None:
        """Queue the `extract` and `embed` jobs that follow `parent_job`."""
        for key in self._extract_keys:
            job_queue.enqueue_job(tx, parent_job.to_derivation_job("extract", [key]))
        for keys in self._embed_batches:
            job_queue.enqueue_job(tx, parent_job.to_derivation_job("embed", keys))

    def _build_passage_index(self, content: DocumentContent) -> Derivation | None:
        if not (input_hash := content.passage_index_input_hash):
            return None
        header, blocks = content.pack_passage_index()
        pipeline_key = self._index.definition.passage_pipeline_key
        return Derivation(pipeline_key, input_hash, header, blocks=blocks)

    def _save_passage_indexes(self, tx: Transaction) -> None:
        """Replace the stored passage indexes, skipping documents that the batch later deleted."""
        index, keys = self._index, list(self._passage_indexes)
        pipeline_key = index.definition.passage_pipeline_key
        derivations.delete_derivations(tx, index.surface, [pipeline_key], keys)
        for key, content_hash in receipts.fetch_content_hashes(tx, index.id, keys).items():
            if content_hash is not None and (derivation := self._passage_indexes[key]):
                derivations.save_derivation(tx, index.surface, key, derivation)
