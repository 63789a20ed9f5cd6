"""Selects the text of long content in which to find suggestions."""

from collections.abc import Mapping

import numpy as np

from sightline.analysis.match_modes import MAX_KEYWORDS, disable_typos
from sightline.analysis.query import BooleanQuery
from sightline.content.source_text import resolve_language
from sightline.search.highlight import Highlighter
from sightline.search.passages.batching import BatchedRead, run_reads
from sightline.search.passages.documents import ChunkedDocument
from sightline.search.passages.query_rewrite import count_required_matches
from sightline.search.recheck import LiveRow
from sightline.search.surface_search import SurfaceSearch

_MAX_CHUNKS_PER_DOCUMENT = 3


def read_contents(
    search: SurfaceSearch, rows: Mapping[str, LiveRow], needs_positions: bool
) -> dict[str, list[str]]:
    """Return, by key, the texts of the long content of `rows` in which to find the last clause.

    That is a document's vocabulary, unless `needs_positions` or the query is a question. It is then
    the first chunks that have the last clause, and enough other clauses to answer the question.
    """
    documents = search.load_documents(rows)
    *context, last_clause = clauses = search.query.boolean_query.clauses
    is_question = len(clauses) > MAX_KEYWORDS
    if not (needs_positions or is_question):
        return {key: [document.vocabulary] for key, document in documents.items()}
    question = BooleanQuery(clauses, match_mode="auto", natural_language=True)
    required_count = count_required_matches(question) if is_question else 1
    # A question matches without typos.
    highlighter = Highlighter([*disable_typos(BooleanQuery(context)).clauses, last_clause])

    def read_chunks(document: ChunkedDocument, row: LiveRow) -> BatchedRead[list[str]]:
        language = resolve_language(search.definition, row.source_text.language)
        spans = yield from document.find_spans(highlighter, language, row.source_text.tenant)
        if not len(document.chunks):
            return []
        bounds = document.sentence_offsets[document.chunks]
        has_clause = np.zeros((len(bounds), len(clauses)), bool)
        has_clause[bounds[:, 0].searchsorted(spans[:, 0], "right") - 1, spans[:, 2]] = True
        is_selected = has_clause[:, -1] & (has_clause.sum(axis=1) >= required_count)
        texts = []
        for start, end in bounds[is_selected][:_MAX_CHUNKS_PER_DOCUMENT].tolist():
            passage_text = yield from document.read_text(start, end)
            texts.append(passage_text.get_text(start, end))
        return texts

    reads = {key: read_chunks(document, rows[key]) for key, document in documents.items()}
    return run_reads(reads, search.fetch_byte_ranges)
