"""Analysis of one text column, the same for every text engine.

    tokens, stem_words = analyze_field("Call getUserId", "english")
    # tokens:     "call getuserid"
    # stem_words: "call getuserid get user id"

Stemming is left to the adapter, because Tantivy and Postgres stem while they index.
"""

from collections.abc import Sequence
from typing import NamedTuple

from sightline.analysis import markers, subwords, tokenizer, word_parts
from sightline.config.languages import NO_STEMMING


class TextFieldType(NamedTuple):
    """How one text column is indexed."""

    is_title: bool
    is_exact: bool  # neither stemmed nor matched with typos

    def get_language(self, document_language: str) -> str:
        """Return the language that stems this field in a document of `document_language`."""
        return NO_STEMMING if self.is_exact else document_language

    def list_languages(self, document_languages: Sequence[str]) -> Sequence[str]:
        """Return the languages that stem this field in documents of `document_languages`."""
        return (NO_STEMMING,) if self.is_exact else document_languages


def analyze_field(text: str, language: str) -> tuple[str, str]:
    """Return the folded tokens of `text` in order, and its words and subwords in `language`.

    Each is a string of words separated by one or more spaces, which is faster than a list.
    """
    text, marker_tokens = markers.split_off_markers(text)
    tokens, lowercased_words = tokenizer.join_tokens(text)
    parts = word_parts.list_text_parts(text, language)
    return tokens + marker_tokens, " ".join(
        [lowercased_words, subwords.join_subwords(text), *parts]
    )


def build_accent_term(word: str) -> str:
    """Return the term that indexes the accented, normalized `word`. No token or stem equals it."""
    return f"={word}"


def list_accent_terms(stem_words: str) -> list[str]:
    """Return the term of each accented word in `stem_words`, which `analyze_field` returned."""
    if stem_words.isascii():
        return []
    return list(map(build_accent_term, tokenizer.select_accented(stem_words.split())))
