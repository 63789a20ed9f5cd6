"""Encodes documents as JSON, which Tantivy ingests faster than its own `Document` objects."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import compress, islice, repeat
from operator import xor

import msgspec
import tantivy

from sightline.config.languages import NO_STEMMING
from sightline.engines.ordinals import convert_to_ordinals
from sightline.engines.pagination import compute_tiebreak
from sightline.engines.positions import encode_suffix
from sightline.engines.protocols import MISSING_TIME, IndexSchema
from sightline.engines.tantivy import boost, fields, positions
from sightline.engines.tantivy.analyzer import TermAnalyzer
from sightline.engines.tantivy.dictionary import iter_missing_entries
from sightline.engines.text_columns import TextColumns

_WORDS_PER_DICTIONARY_DOCUMENT = 1000
_JSON_ENCODER = msgspec.json.Encoder()


class DocumentEncoder:
    """Encodes the documents of one index, and the dictionary entries of their new words.

    `is_index_empty` is whether every document of that index will pass through this encoder.
    """

    def __init__(self, index_schema: IndexSchema, is_index_empty: bool) -> None:
        self._index_schema = index_schema
        self._is_index_empty = is_index_empty
        self._filter_fields = {
            fields.get_filter_field(field_index): field_index
            for field_index in fields.list_text_filters(index_schema)
        }
        self._scope_hash_fields = [
            (path_index, fields.get_scope_hash_field(path_index))
            for path_index, is_array in enumerate(index_schema.scope_is_array)
            if not is_array
        ]
        self._analyzers: dict[str, TermAnalyzer] = {}  # by language

    def encode_documents(self, columns: TextColumns) -> list[str]:
        """Return the JSON of each document, and record its words for `encode_new_words`."""
        tiebreaks = list(map(compute_tiebreak, repeat(self._index_schema), columns.keys))
        times = [MISSING_TIME if time is None else time for time in columns.times]
        masks = list(map(fields.compute_mask, columns.text_hashes))
        recencies = list(map(fields.compute_recency, columns.times, tiebreaks))
        values_by_field: dict[str, Iterable[object]] = {
            "key": columns.keys,
            fields.LANGUAGE: columns.languages,
            "time": times,
            "tiebreak": tiebreaks,
            "text_hash": columns.text_hashes,
            "content_hash": columns.content_hashes,
            fields.RECENCY: recencies,
            fields.MASKED_TIME: map(xor, times, masks),
            fields.MASKED_TIEBREAK: map(xor, tiebreaks, masks),
            **dict(self._iter_text_fields(columns)),
            **{field: columns.filter_columns[i] for field, i in self._filter_fields.items()},
        }
        for path_index, field in self._scope_hash_fields:
            scopes = columns.filter_columns[path_index]
            hashes = {s: fields.hash_scope(s) for s in set(scopes) if isinstance(s, str)}
            values_by_field[field] = map(hashes.get, scopes)  # type: ignore[arg-type]
        for field_index, column_type in self._index_schema.range_types.items():
            column = columns.filter_columns[field_index]
            values_by_field[fields.get_ordinal_field(field_index)] = convert_to_ordinals(
                column_type, column
            )
        if columns.position_columns:
            suffixes = list(map(encode_suffix, times, tiebreaks))
            for sort_index, position_column in enumerate(columns.position_columns):
                values_by_field |= positions.iter_word_columns(
                    sort_index, position_column, suffixes
                )
        if self._index_schema.has_boost:
            values_by_field |= {
                fields.BOOST: columns.boosts,
                fields.BOOST_BAND: map(boost.compute_band, columns.boosts),
                fields.BOOST_WEIGHT: map(boost.compute_weight, columns.boosts, recencies),
            }
        return _encode_columns(values_by_field)

    def encode_new_words(self, searcher: tantivy.Searcher) -> Iterator[str]:
        """Yield JSON documents with the dictionary entries that `searcher` lacks for new words."""
        # A column with no missing values is read faster.
        columns = [field for _, field in self._scope_hash_fields]
        columns += ["text_hash", fields.RECENCY, fields.MASKED_TIME, fields.MASKED_TIEBREAK]
        columns += [fields.BOOST_WEIGHT] * self._index_schema.has_boost
        sort_indexes = range(len(self._index_schema.sort_names))
        columns += [fields.list_position_fields(sort_index)[0] for sort_index in sort_indexes]
        defaults = {**dict.fromkeys(columns, 0), fields.LANGUAGE: fields.NO_LANGUAGE}
        for language, analyzer in self._analyzers.items():
            are_terms_new = self._is_index_empty and not analyzer.was_cleared
            terms = analyzer.pop_new_terms()
            entries = iter_missing_entries(None if are_terms_new else searcher, terms, language)
            while joined := " ".join(islice(entries, _WORDS_PER_DICTIONARY_DOCUMENT)):
                yield _JSON_ENCODER.encode({fields.DICTIONARY: joined, **defaults}).decode()

    def _iter_text_fields(self, columns: TextColumns) -> Iterator[tuple[str, Iterable[str]]]:
        """Yield the name of each text field, and its terms for each document of `columns`."""
        field_types, separator = self._index_schema.text_fields, f" {fields.COLUMN_SEPARATOR} "
        for field_type in dict.fromkeys(field_types):
            text_columns = list(compress(columns.text_columns, map(field_type.__eq__, field_types)))
            languages = (NO_STEMMING,) if field_type.is_exact else columns.languages
            term_columns = [self._analyze_column(texts, languages) for texts in text_columns]
            terms: Iterable[str] = term_columns[0]
            if len(term_columns) > 1:  # An empty text gets no separator.
                rows = zip(*term_columns, strict=True), zip(*text_columns, strict=True)
                terms = map(separator.join, map(compress, *rows))
            yield fields.get_text_field(field_type), terms

    def _analyze_column(self, texts: Sequence[str], languages: Sequence[str]) -> list[str]:
        """Return the terms of each of `texts`. `languages` has one item for each, or for all."""
        if len(distinct_languages := set(languages)) == 1:
            return self._get_analyzer(languages[0]).analyze_texts(texts)
        terms_by_language = {}
        for language in distinct_languages:
            selected_texts = compress(texts, map(language.__eq__, languages))
            terms_by_language[language] = iter(
                self._get_analyzer(language).analyze_texts(selected_texts)
            )
        return [next(terms_by_language[language]) for language in languages]

    def _get_analyzer(self, language: str) -> TermAnalyzer:
        if language not in self._analyzers:
            self._analyzers[language] = TermAnalyzer(language)
        return self._analyzers[language]


def _encode_columns(values_by_field: dict[str, Iterable[object]]) -> list[str]:
    """Return a JSON object for each row of `values_by_field`, without the values that are None."""
    rows = map(_define_row_type(tuple(values_by_field)), *values_by_field.values())
    return _JSON_ENCODER.encode_lines(rows).decode().split("\n")[:-1]


@cache
def _define_row_type(field_names: tuple[str, ...]) -> type[msgspec.Struct]:
    struct_fields = [(name, object, None) for name in field_names]
    return msgspec.defstruct("Row", struct_fields, omit_defaults=True, gc=False)
