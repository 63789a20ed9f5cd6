"""The entries of a text index: one for each document, and the checkpoints of recent commits.

Attribute names and the field order of `Record` are a stored format: see `store.PRIMARY_KEY`.
"""

import re
from functools import cache
from typing import NamedTuple

from pydantic_core import from_json, to_json

from sightline.analysis import markers, tokenizer, word_parts
from sightline.content.source_text import PlainText
from sightline.engines.meilisearch import filtering, ordering
from sightline.engines.meilisearch.client import Json
from sightline.engines.meilisearch.store import PRIMARY_KEY
from sightline.engines.pagination import compute_tiebreak
from sightline.engines.protocols import IndexSchema, TextDocument
from sightline.errors import IndexUnavailable

NEWEST_FIRST, OLDEST_FIRST = "recency:desc", "recency:asc"
# Has the parts of compounds, words without their proclitics, and accent markers. It ranks lowest.
SUBWORDS = "subwords"
# Meilisearch indexes 65,536 positions of an attribute, and two characters can take eight.
_MAX_ATTRIBUTE_CHARACTERS = 16_000
_OVERLAP_CHARACTERS = 300  # so that a phrase is whole in one part
# Meilisearch keeps these inside a word, where each would count as a typo.
_INVISIBLE_CHARACTERS = re.compile("[\xad\u200b\u2060-\u2064\ufeff]")


class IndexOutdated(IndexUnavailable):
    """An index has lost commits, as after a restore of the server from a snapshot."""


class Record(NamedTuple):
    """All that a search returns for a document."""

    key: str
    text_hash: int
    content_hash: int
    time: int
    tiebreak: int

    @classmethod
    def from_hit(cls, hit: Json) -> "Record":
        return cls._make(from_json(hit["record"]))


@cache
def list_text_attributes(field_count: int) -> list[str]:
    """Return the attribute of each text field. The title is first, so it ranks highest."""
    return [f"text_{index}" for index in range(field_count)]


def build_entry(index_schema: IndexSchema, document: TextDocument) -> Json:
    """Return the Meilisearch document that indexes `document`."""
    key, plain_text, text_hash, content_hash, time, filter_values, _, _ = document
    digest, tiebreak = filtering.compute_key_digest(key), compute_tiebreak(index_schema, key)
    sort_time = document.sort_time
    entry = filtering.build_filter_attributes(time, filter_values, index_schema.range_types) | {
        PRIMARY_KEY: digest,
        "key_hash": filtering.compute_key_hash(digest),
        "recency": f"{sort_time + 2**63:016x}{tiebreak + 2**63:016x}",  # one rule sorts by both
        "record": to_json([key, text_hash, content_hash, sort_time, tiebreak]).decode(),
    }
    entry |= ordering.build_ordering_attributes(index_schema, document, tiebreak)
    attributes = list_text_attributes(len(index_schema.text_fields))
    texts = map(remove_invisible_characters, plain_text.texts)
    entry.update(zip(attributes, map(_split_long_text, texts), strict=True))
    if subwords := _join_subwords(index_schema, plain_text):
        entry[SUBWORDS] = _split_long_text(subwords)
    return entry


def remove_invisible_characters(text: str) -> str:
    return text if text.isascii() else _INVISIBLE_CHARACTERS.sub("", text)


def build_checkpoint(commit_sequence: int) -> Json:
    """Return the entry that records a commit. It has no scope, so no search finds it.

    Each sequence has its own entry, so a delayed commit cannot lower the highest.
    """
    return {PRIMARY_KEY: f"checkpoint_{commit_sequence}", "commit_sequence": commit_sequence}


def build_checkpoint_query(uid: str) -> Json:
    sort = ["commit_sequence:desc"]
    return {"indexUid": uid, "filter": "commit_sequence >= 0", "sort": sort, "limit": 1}


def parse_commit_sequence(result: Json) -> int:
    """Return the commit sequence in the `result` of a checkpoint query, or -1 if it has none."""
    return int(result["hits"][0]["commit_sequence"]) if result["hits"] else -1


def require_commit_sequence(result: Json, minimum: int) -> int:
    """Like `parse_commit_sequence`, but raise if the sequence is below `minimum`."""
    if (commit_sequence := parse_commit_sequence(result)) < minimum:
        raise IndexOutdated(
            f"the index {result['indexUid']} in Meilisearch is older than commit {minimum}.",
            "The worker rebuilds it.",
        )
    return commit_sequence


def _join_subwords(index_schema: IndexSchema, plain_text: PlainText) -> str:
    """Return the value of `SUBWORDS`. Its periods keep a phrase from matching across two words."""
    subwords: list[str] = []
    for text, field_type in zip(plain_text.texts, index_schema.text_fields, strict=True):
        if not field_type.is_exact:
            subwords += word_parts.list_text_parts(text, plain_text.language)
        if not text.isascii():
            words = tokenizer.join_tokens(markers.split_off_markers(text)[0])[1].split()
            subwords += map(markers.build_accent_marker, tokenizer.select_accented(words))
    return ". ".join(dict.fromkeys(subwords))


def _split_long_text(text: str) -> str | dict[str, str]:
    """Return `text` or, if it is too long for one attribute, nested attributes with its parts."""
    if len(text) <= _MAX_ATTRIBUTE_CHARACTERS:
        return text
    parts, start = [], 0
    while (limit := start + _MAX_ATTRIBUTE_CHARACTERS) < len(text):
        end = _find_word_boundary(text, limit)
        parts.append(text[start:end])
        start = _find_word_boundary(text, end - _OVERLAP_CHARACTERS)
    return {f"{index:03}": part for index, part in enumerate([*parts, text[start:]])}


def _find_word_boundary(text: str, offset: int) -> int:
    """Return the offset of a space or line break shortly before `offset`, or else `offset`."""
    boundary = max(text.rfind(space, offset - _OVERLAP_CHARACTERS, offset) for space in " \n")
    return offset if boundary < 0 else boundary
