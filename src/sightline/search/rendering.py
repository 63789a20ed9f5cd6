"""The render stage: builds a result from a live row, with its snippet, URL and merge key."""

import re
from collections.abc import Set
from itertools import pairwise
from typing import NamedTuple
from urllib.parse import quote

from pydantic_core import from_json

from sightline.analysis.query import MatchType
from sightline.analysis.tokenizer import split_words
from sightline.config.surface import IndexDeclaration
from sightline.content.markup import extract_text
from sightline.content.source_text import resolve_language
from sightline.postgres.index_definition import IndexDefinition
from sightline.search.highlight import Highlighter, MatchSpan
from sightline.search.recheck import LiveRow
from sightline.search.results import Citation, Result
from sightline.search.snippet import build_snippet
from sightline.search.timestamps import to_datetime

_ABSENT = "\0"
_UNRESERVED_TEXT = re.compile(r"[A-Za-z0-9_.~-]*")
# A query parameter or fragment is removed if the citation does not have its field.
_PARAMETER_WITH_ABSENT_FIELD = re.compile(r"(?<=[?&#])[^?&#]*\0[^&#]*&?")
_DANGLING_SEPARATORS = re.compile(r"[?&]+(?=#|$)|#$|\0")
_NON_ANCHOR_CHARACTERS = re.compile(r"[^\w\- ]")


class UrlTemplate:
    """A declaration's `url` template."""

    def __init__(self, declaration: IndexDeclaration) -> None:
        columns = declaration.url_columns
        self._template = "".join(
            text.replace("{", "{{").replace("}", "}}")
            + ("" if name is None else "{}" if name in columns else f"{{{name}}}")
            for text, name in declaration.url_parts
        )

    def format_url(self, url_values: list[str | None], citation: Citation | None) -> str | None:
        """Return the URL, or None if there is no template or one of `url_values` is NULL."""
        if not self._template or None in url_values:
            return None
        # Most values are ids, which need no escaping.
        values: list[str] = url_values  # type: ignore[assignment]
        if not _UNRESERVED_TEXT.fullmatch("".join(values)):
            values = [quote(value, safe="") for value in values]
        if citation is None:
            return self._template.format(*values)
        url = self._template.format(*values, **_format_citation_fields(citation))
        if _ABSENT not in url:
            return url
        return _DANGLING_SEPARATORS.sub(
            "", _DANGLING_SEPARATORS.sub("", _PARAMETER_WITH_ABSENT_FIELD.sub("", url))
        )


def _format_citation_fields(citation: Citation) -> dict[str, str]:
    """Return the percent-encoded value of each citation placeholder, or `_ABSENT`."""
    heading, start, end = citation.heading, citation.start_seconds, citation.end_seconds
    fields = {
        "heading": heading,
        "anchor": heading and _NON_ANCHOR_CHARACTERS.sub("", heading.lower()).replace(" ", "-"),
        "page": citation.page,
        "startSeconds": None if start is None else int(start),
        "endSeconds": None if end is None else -int(-end // 1),
    }
    return {
        name: _ABSENT if value is None else quote(str(value), safe="")
        for name, value in fields.items()
    }


_MAX_ADJACENT_GAP = 3


class Excerpt(NamedTuple):
    """The part of long content that a result shows."""

    text: str
    spans: list[MatchSpan]
    citation: Citation
    matched_clauses: Set[int] = frozenset()  # the indexes of those that the whole document matches


class ResultRenderer:
    """What one surface's `MatchedRow` objects share."""

    def __init__(self, declaration: IndexDeclaration, definition: IndexDefinition) -> None:
        self.declaration = declaration
        self.definition = definition
        self.url_template = UrlTemplate(declaration)


class MatchedRow:
    """A live row with its highlighted matches. An `excerpt` replaces its body.

    With `is_complete`, the engine has matched every clause, whatever the highlighter finds.
    """

    def __init__(
        self,
        renderer: ResultRenderer,
        row: LiveRow,
        highlighter: Highlighter,
        excerpt: Excerpt | None = None,
        is_complete: bool = False,
    ) -> None:
        self._renderer = renderer
        self._row = row
        self._highlighter = highlighter
        self._title: str | None = None
        self._title_spans: list[MatchSpan] = []
        self._body = ""
        self._body_spans: list[MatchSpan] = []
        definition = renderer.definition
        language, tenant, _, _, texts = row.source_text
        language = resolve_language(definition, language)
        for index, column in enumerate(definition.texts):
            text, links = texts[index] or "", None
            if text and column.format != "text":
                text, links = extract_text(text, column.format)
            spans = highlighter.find_spans(text, language, column.exact, tenant)
            if links:
                spans = sorted(spans + highlighter.find_link_spans(text, links))
            if column.substring:
                spans = sorted(spans + highlighter.find_substring_spans(text))
            if column.title:
                self._title, self._title_spans = text or None, spans
            elif not self._body:
                self._body, self._body_spans = text, spans
            elif text:
                offset = len(self._body) + 1
                self._body += "\n" + text
                self._body_spans += [
                    span._replace(start=span.start + offset, end=span.end + offset)
                    for span in spans
                ]
        self._citation = Citation() if definition.content else None
        self._is_partial = not is_complete and self._is_missing_content_clause(excerpt)
        if excerpt:
            self._body, self._body_spans = excerpt.text, excerpt.spans
            self._citation = self._citation and excerpt.citation

    def compute_merge_key(self) -> tuple[bool, int, int, bool, bool, int]:
        """Return a measure of the match that is comparable across surfaces, unlike engine scores.

        A complete match is best. Then come the fewest content clauses that the shown text lacks,
        the fewest points lost to inexact matches, a title that has them all, a title that has no
        other word, and the most adjacent matches. Surfaces may differ in their stop words.
        """
        clauses, content_clauses = self._highlighter.clauses, self._highlighter.content_clauses
        match_types = dict(
            sorted(
                (span.clause_index, span.match_type)
                for span in self._title_spans + self._body_spans
                if span.clause_index in content_clauses
            )
        )
        is_in_title = content_clauses <= {span.clause_index for span in self._title_spans}
        return (
            not self._is_partial,
            len(match_types) - len(content_clauses),
            sum(
                clauses[index].get_points(match_type) - clauses[index].get_points(MatchType.EXACT)
                for index, match_type in match_types.items()
            ),
            is_in_title,
            is_in_title and self._is_whole_title_matched(),
            len(
                _find_adjacent_clauses(self._title_spans) | _find_adjacent_clauses(self._body_spans)
            ),
        )

    def render_result(self, include_full_text: bool = False) -> Result:
        """Return the result. Its snippet is from the body, or from the title if there is no
        body.
        """
        row, declaration = self._row, self._renderer.declaration
        stop_word_clauses = self._highlighter.stop_word_clauses
        text, spans = self._body, self._body_spans
        if not text:
            text, spans = self._title or "", self._title_spans
        return Result(
            declaration.name,
            row.key,
            self._title,
            build_snippet(text, spans, stop_word_clauses),
            to_datetime(row.time),
            self._renderer.url_template.format_url(row.url_values, self._citation),
            dict(zip(declaration.show, from_json(row.fields_json))),  # noqa: B905 (strict is slow)
            self._body if include_full_text else None,
            self._citation,
            self._is_partial,
            build_snippet(self._title, self._title_spans, stop_word_clauses)
            if self._title and self._title_spans
            else None,
        )

    def _is_missing_content_clause(self, excerpt: Excerpt | None) -> bool:
        """Return whether the row's text columns and its long content together miss a clause."""
        # A text engine has verified the required clauses, but a passage may match by vector alone.
        highlighter = self._highlighter
        clauses = highlighter.optional_clauses
        if excerpt:
            clauses = highlighter.content_clauses - excerpt.matched_clauses
        return bool(clauses) and not clauses <= {
            span.clause_index for span in self._title_spans + self._body_spans
        }

    def _is_whole_title_matched(self) -> bool:
        """Return whether the title has no word outside its matches."""
        title = self._title or ""
        ends = [0, *(span.end for span in self._title_spans)]
        starts = [*(span.start for span in self._title_spans), len(title)]
        return all(
            len(split_words(title[gap_start:gap_end])) == 1
            for gap_start, gap_end in zip(ends, starts, strict=True)
        )


def _find_adjacent_clauses(spans: list[MatchSpan]) -> set[int]:
    """Return the indexes of the clauses whose match is directly followed by the next clause's."""
    return {
        first.clause_index
        for first, second in pairwise(spans)
        if second.clause_index == first.clause_index + 1
        and second.start - first.end <= _MAX_ADJACENT_GAP
    }
