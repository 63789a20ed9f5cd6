"""Converts a document's best window to the excerpt that is shown and its citation."""

from sightline.analysis.query import BooleanQuery, MatchType
from sightline.search.highlight import MatchSpan
from sightline.search.passages.batching import BatchedRead
from sightline.search.passages.scoring import DocumentFeatures, DocumentScores
from sightline.search.rendering import Excerpt
from sightline.search.results import Citation


def build_excerpt(
    features: DocumentFeatures, scores: DocumentScores, window: int, query: BooleanQuery
) -> BatchedRead[Excerpt]:
    """Return the text from the best sentence of the window with index `window` to its end."""
    document = features.document
    first, end, _ = document.windows[window]
    start = int(document.sentence_offsets[first + scores.sentences[first:end].argmax()])
    window_end = int(document.sentence_offsets[end])
    spans = _select_spans(features, start, window_end)
    # A phrase may extend past the window.
    stop = max([window_end, *(span.end for span in spans)])
    # If the sentence is blank, its last passage is that of the preceding character.
    passage_text = yield from document.read_text(max(start - 1, 0), stop)
    text = passage_text.get_text(start, stop).rstrip()
    # A question is cited at the start of the sentence, and a keyword or phrase at its match.
    anchor_spans = [
        span
        for span in spans
        if query.clauses[span.clause_index].is_quoted or not query.natural_language
    ]
    first_passage = passage_text.get_passage_at(anchor_spans[0].start if anchor_spans else start)
    last_passage = passage_text.get_passage_at(start + len(text) - 1)
    return Excerpt(
        text,
        [span._replace(start=span.start - start, end=span.end - start) for span in spans],
        Citation(
            next(reversed(first_passage.headings), None),
            first_passage.start,
            last_passage.end,
            first_passage.page,
        ),
        features.matched_clauses,
    )


def _select_spans(features: DocumentFeatures, start: int, end: int) -> list[MatchSpan]:
    """Return the spans that start from offset `start` to before `end`."""
    rows = features.spans[slice(*features.spans[:, 0].searchsorted([start, end]))].tolist()
    return [
        MatchSpan(span_start, stop, clause, MatchType(match_type))
        for span_start, stop, clause, match_type in rows
    ]
