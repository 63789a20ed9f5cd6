"""Selects the part of a text that a result shows, and renders it as HTML."""

import re
from collections.abc import Sequence, Set
from html import escape

from sightline.analysis import tokenizer
from sightline.search.highlight import MatchSpan

_SNIPPET_LENGTH = 240
_MAX_LEADING_CONTEXT = 60
_MAX_SPACE_DISTANCE = 30
_MAX_RUN_GAP = 1
_ELLIPSIS = "…"
# Placeholders for the tags while the text is escaped.
_MARK_START, _MARK_END = "\0(", "\0)"
_THROUGH_FIRST_SPACE = re.compile(r"\S*\s+")
_BEFORE_LAST_SPACE = re.compile(r"(.*\S)\s", re.DOTALL)


def build_snippet(
    text: str, spans: Sequence[MatchSpan], stop_word_clauses: Set[int] = frozenset()
) -> str:
    """Return the best-matching part of `text` as escaped HTML, with `spans` in <mark> tags.

    Spans of `stop_word_clauses` do not affect which part that is.
    """
    content_spans = spans
    if stop_word_clauses:
        content_spans = [span for span in spans if span.clause_index not in stop_word_clauses]
        if len(content_spans) < len(spans):
            spans = _drop_isolated_stop_words(spans, stop_word_clauses)
    if len(text) <= _SNIPPET_LENGTH:
        return _render_html(text, spans, 0, len(text))
    match_start, match_end = _find_best_range(content_spans)
    context_length = min(_MAX_LEADING_CONTEXT, (_SNIPPET_LENGTH - (match_end - match_start)) // 2)
    start = _find_word_start(
        text, max(0, min(match_start - context_length, len(text) - _SNIPPET_LENGTH)), match_start
    )
    end = _find_word_end(text, match_end, start + _SNIPPET_LENGTH)
    before, after = _ELLIPSIS * (start > 0), _ELLIPSIS * (end < len(text))
    return before + _render_html(text, spans, start, end) + after


def _drop_isolated_stop_words(
    spans: Sequence[MatchSpan], stop_word_clauses: Set[int]
) -> list[MatchSpan]:
    """Return `spans` without the runs of adjacent spans that have only stop words."""
    runs: list[list[MatchSpan]] = []
    for span in spans:
        if not runs or span.start - runs[-1][-1].end > _MAX_RUN_GAP:
            runs.append([])
        runs[-1].append(span)
    return [
        span
        for run in runs
        if not all(span.clause_index in stop_word_clauses for span in run)
        for span in run
    ]


def _find_best_range(spans: Sequence[MatchSpan]) -> tuple[int, int]:
    """Return the offsets of the best run of `spans` that fits in a snippet.

    Runs are ordered by clause count, then match types, then proximity; the first wins a tie.
    """
    if len(spans) == 1:
        return spans[0].start, min(spans[0].end, spans[0].start + _SNIPPET_LENGTH)
    best, best_range = (0, 0, 0), (0, 0)
    latest: dict[tuple[int, int], MatchSpan] = {}
    for span in spans:
        # Ordered by start offset, so that spans that are too far back are at the front.
        latest.pop((span.clause_index, span.match_type), None)
        latest[span.clause_index, span.match_type] = span
        while span.start - (oldest := next(iter(latest.values()))).start > _SNIPPET_LENGTH:
            del latest[oldest.clause_index, oldest.match_type]
        if len(latest) < best[0]:
            continue
        end = min(span.end, span.start + _SNIPPET_LENGTH)
        span_by_clause = {
            other.clause_index: other
            for _, other in sorted(latest.items())
            if end - other.start <= _SNIPPET_LENGTH
        }
        start = min(other.start for other in span_by_clause.values())
        spread = span.start - start
        if (
            quality := (
                len(span_by_clause),
                sum(other.match_type for other in span_by_clause.values()),
                -spread,
            )
        ) > best:
            best, best_range = quality, (start, end)
    return best_range


def _find_word_start(text: str, start: int, max_offset: int) -> int:
    """Return a word boundary from `start` to `max_offset`."""
    if start == 0:
        return 0
    if match := _THROUGH_FIRST_SPACE.match(
        text, start - 1, min(max_offset, start + _MAX_SPACE_DISTANCE)
    ):
        return match.end()
    # With no whitespace nearby, drop the first word, which may be truncated.
    return start + sum(map(len, tokenizer.split_words(text[start:max_offset])[:3]))


def _find_word_end(text: str, min_offset: int, end: int) -> int:
    """Return a word boundary from `min_offset` to `end`."""
    if end >= len(text):
        return len(text)
    if match := _BEFORE_LAST_SPACE.match(
        text, max(min_offset - 1, end - _MAX_SPACE_DISTANCE), end + 1
    ):
        return match.end(1)
    return end - sum(map(len, tokenizer.split_words(text[min_offset:end])[-2:])) or end


def _render_html(text: str, spans: Sequence[MatchSpan], offset: int, end: int) -> str:
    """Return `text[offset:end]` escaped, with `spans` in <mark> tags."""
    html, text = "", text.replace("\0", " ")
    for span_start, span_end, _, _ in spans:
        if offset < span_end and span_start < end:
            if span_start > offset:
                html += text[offset:span_start] + _MARK_START
                offset = span_start
            elif html:
                html = html.removesuffix(_MARK_END)  # Adjacent or overlapping spans are merged.
            else:
                html = _MARK_START
            start, offset = offset, span_end if span_end < end else end
            html += text[start:offset] + _MARK_END
    html = escape(html + text[offset:end])
    return html.replace(_MARK_START, "<mark>").replace(_MARK_END, "</mark>")
