"""The index settings, mappings and entries. Sightline analyzes text; the server splits on spaces.

Field and analyzer names are a stored format: renaming one needs a rebuild of every index.
"""

from collections.abc import Callable
from functools import cache, partial
from hashlib import blake2b
from typing import NamedTuple

from sightline.analysis.fields import analyze_field, list_accent_terms
from sightline.analysis.token_filters import get_stemmer
from sightline.analysis.tokenizer import memoize
from sightline.analysis.typos import supports_typos
from sightline.engines.opensearch.responses import Json
from sightline.engines.ordinals import compute_ordinals
from sightline.engines.pagination import compute_tiebreak
from sightline.engines.protocols import IndexSchema, TextDocument
from sightline.engines.scoring import BM25_B, BM25_K1

# Appended to each text, so that no phrase spans two.
END_TOKEN = "."
# Occurs once in each stems field, so its score is that of any word that occurs once.
LENGTH_TOKEN = "."
BOOST = "boost"
EDGE_NGRAM_LENGTH = 3
MAX_TERM_LENGTH = 200
MAX_TERMS_PER_QUERY = 65_536
MAX_RESULT_WINDOW = 1_000_000
# Subtracted from the unsigned text hash, because the server's `long` is signed.
HASH_OFFSET = 2**63
_MAX_NUMERIC_ID_LENGTH = 20  # less than that of a hash

# BM25 without its IDF, which the query's boost supplies, so that all variants of a word share one.
_SIMILARITY_SCRIPT = (
    "double lengthRatio = 1.0 * doc.length * field.docCount / field.sumTotalTermFreq; "
    f"double norm = {BM25_K1} * ({1 - BM25_B} + {BM25_B} * lengthRatio); "
    f"return query.boost * {BM25_K1 + 1} * doc.freq / (doc.freq + norm);"
)

# In the form that the server returns, so that they can be compared for drift.
SETTINGS = {
    "index.analysis.tokenizer.spaces.type": "whitespace",
    "index.analysis.tokenizer.spaces.max_token_length": "1024",
    "index.analysis.filter.heads.type": "edge_ngram",
    "index.analysis.filter.heads.min_gram": "1",
    "index.analysis.filter.heads.max_gram": str(EDGE_NGRAM_LENGTH),
    "index.analysis.analyzer.spaces.tokenizer": "spaces",
    "index.analysis.analyzer.heads.tokenizer": "spaces",
    "index.analysis.analyzer.heads.filter": ["heads"],
    "index.similarity.frequency.type": "scripted",
    "index.similarity.frequency.script.source": _SIMILARITY_SCRIPT,
    "index.max_terms_count": str(MAX_TERMS_PER_QUERY),
    "index.max_result_window": str(MAX_RESULT_WINDOW),
    "index.translog.durability": "request",
    # With segment replication, a refresh does not wait for the replicas.
    "index.replication.type": "DOCUMENT",
    # How long the version of a delete is retained, to reject a delayed write.
    "index.gc_deletes": "10m",
    "index.default_pipeline": "_none",
    "index.final_pipeline": "_none",
    "index.search.default_pipeline": "_none",
}


class FieldGroup(NamedTuple):
    """The names of the fields that index all of a document's texts, or only its title."""

    tokens: str
    edge_ngrams: str  # the first one, two and three letters of each token
    stems: str  # of the words and subwords, each tagged with its language; and the accent terms
    typo_candidates: str  # the tokens that a fuzzy query may match


ALL = FieldGroup("forms", "forms.heads", "stems", "spelt")
TITLE = FieldGroup("title", "title.heads", "title_stems", "title_spelt")


def get_alias(name: str) -> str:
    """Return the alias through which the index `name` is read and written.

    An index name cannot have capitals, so a write to a deleted index cannot create it again.
    `require_alias` would not prevent that for a delete with an external version.
    """
    return f"{name}_LIVE"


def build_mappings(index_schema: IndexSchema) -> Json:
    """Return the mappings in the form that the server returns, so that they can be compared."""
    text = {"type": "text", "analyzer": "spaces"}
    scored_text = text | {"similarity": "frequency"}
    edge_ngrams = {"type": "text", "norms": False, "analyzer": "heads", "search_analyzer": "spaces"}
    properties: Json = {
        "key": {"type": "keyword", "index": False},
        **{name: {"type": "long"} for name in ("time", "position")},
        **{
            name: {"type": "long", "index": False}
            for name in ("tiebreak", "text_hash", "content_hash")
        },
    }
    for field_index in range(index_schema.field_count):
        properties[get_filter_field(field_index)] = {"type": "keyword"}
    for field_index in index_schema.range_types:
        properties[get_ordinal_field(index_schema, field_index)] = {"type": "long"}
    for sort_index in range(len(index_schema.sort_names)):
        properties[get_position_field(sort_index)] = {"type": "keyword", "index": False}
    if index_schema.has_boost:
        properties[BOOST] = {"type": "double", "index": False}
    for group in (ALL, TITLE) if index_schema.has_title else (ALL,):
        properties[group.tokens] = scored_text | {"fields": {"heads": edge_ngrams}}
        properties[group.stems] = scored_text | {"index_options": "freqs"}
        properties[group.typo_candidates] = text | {"index_options": "docs", "norms": False}
    return {"dynamic": "strict", "_source": {"enabled": False}, "properties": properties}


@cache
def get_filter_field(field_index: int) -> str:
    """Return the name of the field that indexes one access path or filter."""
    return f"held_{field_index}"


def get_ordinal_field(index_schema: IndexSchema, field_index: int) -> str:
    """Return the name of the field with a filter's ordinals. For integers, it is the only field."""
    if index_schema.is_integer_filter(field_index):
        return get_filter_field(field_index)
    return f"ordinal_{field_index}"


def get_position_field(sort_index: int) -> str:
    """Return the name of the field with the positions of one declared sort."""
    return f"sort_{sort_index}"


def compute_document_id(key: str) -> str:
    """Return `key` if it is a number, and else its hash, since an `_id` has a maximum length.

    The server stores numbers compactly, and looks up ascending ones in few segments.
    """
    is_number = len(key) <= _MAX_NUMERIC_ID_LENGTH and key.isascii() and key.isdigit()
    return key if is_number else _hash_text(key)


def truncate_term(term: str) -> str:
    """Return `term` or, above `MAX_TERM_LENGTH`, its prefix followed by its hash."""
    if len(term) <= MAX_TERM_LENGTH:
        return term
    return term[:MAX_TERM_LENGTH] + _hash_text(term)


def build_stem_term(word: str, language: str) -> str:
    """Return the stem of `word`, tagged with `language`.

    All languages share one field, because a query's number of clauses is limited.
    """
    return truncate_term(f"{language[:3]}:{get_stemmer(language)(word)}")


def build_entry(index_schema: IndexSchema, document: TextDocument) -> Json:
    """Return the source object that indexes `document`."""
    entry: Json = {
        "key": document.key,
        "time": document.sort_time,
        "tiebreak": compute_tiebreak(index_schema, document.key),
        "text_hash": document.text_hash - HASH_OFFSET,
        "content_hash": document.content_hash,
        ALL.stems: LENGTH_TOKEN,
    }
    for field_index, value in enumerate(document.filter_values):
        entry[get_filter_field(field_index)] = (
            truncate_term(value) if isinstance(value, str) else [*map(truncate_term, value or ())]
        )
    for field_index, column_type in index_schema.range_types.items():
        if not index_schema.is_integer_filter(field_index):
            ordinals = compute_ordinals(column_type, document.filter_values[field_index])
            entry[get_ordinal_field(index_schema, field_index)] = ordinals
    for sort_index, position in enumerate(document.positions):
        entry[get_position_field(sort_index)] = position
    if index_schema.has_boost:
        entry[BOOST] = document.boost
    for text, field_type in zip(document.plain_text.texts, index_schema.text_fields, strict=True):
        language = field_type.get_language(document.plain_text.language)
        terms, stem_words = analyze_field(text, language)
        tokens = terms.split()
        if len(terms) > MAX_TERM_LENGTH and max(map(len, tokens), default=0) > MAX_TERM_LENGTH:
            terms = " ".join(map(truncate_term, tokens))
        stems = " ".join(map(_get_stem_term_cache(language), stem_words.split()))
        if accent_terms := list_accent_terms(stem_words):
            stems = " ".join([stems, *map(truncate_term, accent_terms)])
        typo_candidates = "" if field_type.is_exact else " ".join(filter(_supports_typos, tokens))
        for group in (ALL, TITLE) if field_type.is_title else (ALL,):
            entry[group.tokens] = f"{entry.get(group.tokens, '')} {terms} {END_TOKEN}"
            entry[group.stems] = f"{entry.get(group.stems, LENGTH_TOKEN)} {stems}"
            entry[group.typo_candidates] = (
                f"{entry.get(group.typo_candidates, '')} {typo_candidates}"
            )
    return entry


def _hash_text(text: str) -> str:
    return blake2b(text.encode(), digest_size=16).hexdigest()


@cache
def _get_stem_term_cache(language: str) -> Callable[[str], str]:
    return memoize(partial(build_stem_term, language=language))


_supports_typos = memoize(supports_typos)
