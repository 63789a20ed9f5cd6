"""Encodes documents as the rows of an index's table, in the text format of COPY.

A short document gets its tsvector here, which is many times faster than `sightline.fts_analyse`.
A long one goes through that function, which handles the limits of a tsvector.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain
from operator import add

from sightline.analysis.fields import analyze_field, list_accent_terms
from sightline.analysis.tokenizer import memoize
from sightline.config.languages import NO_STEMMING
from sightline.engines.postgres_fts.stems import StemCache, prestem_words
from sightline.engines.postgres_fts.table import (
    MAX_LEXEME_LENGTH,
    SQL,
    FtsTable,
    begin_transaction,
    to_signed,
)
from sightline.engines.postgres_fts.term_queries import quote_lexeme
from sightline.engines.postgres_fts.trigger import build_tiebreak_sql
from sightline.engines.protocols import FilterValue, IndexSchema, TextDocument, list_values
from sightline.postgres.statement import format_array
from sightline.postgres.transaction import Transaction

# Of a document's tokens and stem words together. Up to this many stay below a tsvector's highest
# position, 16,383, and its size limit of a megabyte.
_MAX_SHORT_CHARACTERS = 16_000
_BODY_POSITIONS = [f":{position}" for position in range(1, _MAX_SHORT_CHARACTERS)]
_TITLE_POSITIONS = [f"{position}A" for position in _BODY_POSITIONS]

# The space-separated tokens of a text, its space-separated stem words, and its language.
_AnalyzedField = tuple[str, str, str]


def _escape(value: str) -> str:
    """Return `value` as a column of COPY."""
    return (
        value.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r").replace("\t", "\\t")
    )


_quote_token = memoize(lambda token: quote_lexeme(token[:MAX_LEXEME_LENGTH]))


class EntryEncoder:
    def __init__(self, table: FtsTable, index_schema: IndexSchema, stems: StemCache) -> None:
        self._context = table.context
        self._index_schema = index_schema
        self._stems = stems
        tiebreak_sql = build_tiebreak_sql(index_schema.has_integer_keys)
        self._tiebreaks_query = table.build_statement("get_tiebreaks", tiebreak=tiebreak_sql)

    def encode_rows(self, documents: Sequence[TextDocument]) -> tuple[str, int]:
        """Return the COPY input for `documents`, and their number of tokens."""
        if not documents:
            return "", 0
        analyzed = list(map(self._analyze_document, documents))
        stems = self._fetch_quoted_stems(analyzed)
        keys, _, text_hashes, content_hashes, _, filter_values, *_ = zip(*documents, strict=True)
        with begin_transaction(self._context) as tx:
            tiebreaks = tx.fetch_value(self._tiebreaks_query, keys=format_array(keys)).split()
            filter_hashes = [
                _fetch_filter_hashes(tx, *field)
                for field in enumerate(zip(*filter_values, strict=True))
            ]
            text_columns = [
                self._build_text_columns(fields, stems)
                if _is_short(fields)
                else self._fetch_text_columns(tx, fields)
                for fields in analyzed
            ]
        rows = [
            f"{_escape(key)}\t{document.sort_time}\t{tiebreak}\t{to_signed(text_hash)}\t"
            f"{content_hash}\t{{{','.join(filter(None, hashes))}}}\t{length}\t{columns}\t"
            f"{self._format_range_values(document)}\t{' '.join(document.positions)}\t"
            f"{document.boost:.15g}\n"
            for key, document, tiebreak, text_hash, content_hash, hashes, (length, columns) in zip(
                keys,
                documents,
                tiebreaks,
                text_hashes,
                content_hashes,
                zip(*filter_hashes, strict=True),
                text_columns,
                strict=True,
            )
        ]
        return "".join(rows), sum(length for length, _ in text_columns)

    def _format_range_values(self, document: TextDocument) -> str:
        """Return the column `range_values`. No number, date or time needs escaping."""
        values = map(document.filter_values.__getitem__, self._index_schema.range_types)
        return ";".join([v if isinstance(v, str) else ",".join(v or ()) for v in values])

    def _analyze_document(self, document: TextDocument) -> tuple[_AnalyzedField, ...]:
        texts, language, _ = document.plain_text
        fields, accent_terms = [], []
        for text, field_type in zip(texts, self._index_schema.text_fields, strict=True):
            field_language = field_type.get_language(language)
            tokens, stem_words = analyze_field(text, field_language)
            fields.append((tokens, *prestem_words(stem_words, field_language)))
            accent_terms += list_accent_terms(stem_words)
        if accent_terms:  # A further field with no tokens keeps them from being stemmed.
            fields.append(("", " ".join(accent_terms), NO_STEMMING))
        return tuple(fields)

    def _fetch_quoted_stems(
        self, analyzed: Sequence[Sequence[_AnalyzedField]]
    ) -> dict[str, dict[str, str]]:
        """Return the quoted stem of each word of the short documents, by language and word."""
        texts_by_language = defaultdict(list)
        for fields in filter(_is_short, analyzed):
            for _, stem_words, language in fields:
                texts_by_language[language].append(stem_words)
        quoted_stems = {}
        for language, texts in texts_by_language.items():
            words = set(" ".join(texts).split())
            [stems] = self._stems.fetch_stems(words, [language])
            quoted_stems[language] = {word: quote_lexeme(stems[word]) for word in words}
        return quoted_stems

    def _build_text_columns(
        self, fields: Sequence[_AnalyzedField], stems: Mapping[str, Mapping[str, str]]
    ) -> tuple[int, str]:
        """Return what `_fetch_text_columns` would, but for the positions of stems."""
        has_title = self._index_schema.has_title
        tokens: list[str] = []
        quoted_stems: list[str] = []
        token_positions = stem_positions = _BODY_POSITIONS
        texts: list[str] = []
        for token_text, stem_words, language in fields:
            field_tokens = token_text.split()
            tokens += field_tokens
            quoted_stems += map(stems[language].__getitem__, stem_words.split())
            if has_title and not texts:
                token_positions = _list_positions(len(tokens), fields)
                stem_positions = _list_positions(len(quoted_stems), fields)
            texts.append(" ".join(field_tokens))
        # Postgres merges the positions of a repeated lexeme.
        terms = " ".join(
            [
                *map(add, map(_quote_token, tokens), token_positions),
                *map(add, quoted_stems, stem_positions),
            ]
        )
        title = f" {texts.pop(0)} " if has_title else ""
        body = " \n ".join(texts)
        return len(tokens), f"{_escape(terms)}\t{{}}\t{_escape(title)}\t {_escape(body)} "

    def _fetch_text_columns(
        self, tx: Transaction, fields: Sequence[_AnalyzedField]
    ) -> tuple[int, str]:
        """Return the column `length`, and the COPY input for the columns after it."""
        tokens, stem_words, languages = zip(*fields, strict=True)
        [(length, *columns)] = tx.fetch_rows(
            SQL["analyze_document"],
            tokens=format_array(" ".join(text.split()) for text in tokens),
            stem_words=format_array(stem_words),
            languages=format_array(languages),
            has_title=self._index_schema.has_title,
        )
        return length, "\t".join(map(_escape, columns))


def _count_characters(fields: Sequence[_AnalyzedField]) -> int:
    return sum([len(tokens) + len(stem_words) for tokens, stem_words, _ in fields])


def _is_short(fields: Sequence[_AnalyzedField]) -> bool:
    return _count_characters(fields) < _MAX_SHORT_CHARACTERS


def _list_positions(title_length: int, fields: Sequence[_AnalyzedField]) -> list[str]:
    """Return enough position suffixes for `fields`. The first `title_length` have the weight A."""
    body_positions = _BODY_POSITIONS[title_length : _count_characters(fields)]
    return _TITLE_POSITIONS[:title_length] + body_positions


def _fetch_filter_hashes(
    tx: Transaction, field_index: int, column: Sequence[FilterValue]
) -> list[str]:
    """Return the comma-separated hashes of each document's values in `column`."""
    value_lists = list(map(list_values, column))
    values = list(set(chain.from_iterable(value_lists)))
    hashes = tx.fetch_value(
        SQL["get_filter_hashes"], field_index=field_index, values=format_array(values)
    )
    get_hash = dict(zip(values, hashes.split(), strict=True)).__getitem__
    return [",".join(map(get_hash, value_list)) for value_list in value_lists]
