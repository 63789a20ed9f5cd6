"""The dictionary, which resolves a stem or a misspelling to the indexed terms.

Its entries are terms of one Tantivy field, held by documents that no search returns. They commit
with the documents that introduced them. Each states a fact about a word alone, such as
`english:mount:mounted`, so an entry from a hidden or deleted document changes no match.
"""

from collections.abc import Collection, Iterator

import tantivy

from sightline.analysis.token_filters import get_stemmer, stem_words
from sightline.engines.tantivy import fields
from sightline.engines.tantivy.typo_matching import join_typo_entries


def find_stem_terms(searcher: tantivy.Searcher, word: str, language: str) -> tuple[str, ...]:
    """Return a superset of the indexed terms that have the stem of `word` in `language`."""
    stem = get_stemmer(language)
    word_stem = stem(word)
    key = _build_stem_key(language, word_stem)
    terms = [entry[len(key) :] for entry, _ in searcher.terms_with_prefix(fields.DICTIONARY, key)]
    if stem(word_stem) == word_stem:
        terms += [word_stem, fields.SECONDARY_MARK + word_stem]
    return tuple(terms)


def iter_missing_entries(
    searcher: tantivy.Searcher | None, terms: Collection[str], language: str
) -> Iterator[str]:
    """Yield the entries of each of `terms` of `language`, separated by spaces.

    Skip the terms whose entries `searcher` has.
    """
    words = [term.removeprefix(fields.SECONDARY_MARK) for term in terms]
    for term, word, stem in zip(terms, words, stem_words(words, language), strict=True):
        entries = join_typo_entries(term)
        # A word that is its own stem needs no entry: a lookup always tries the stem itself.
        if stem != word:
            entries = f"{_build_stem_key(language, stem)}{term} {entries}"
        if entries and not (
            searcher and searcher.doc_freq(fields.DICTIONARY, entries.partition(" ")[0])
        ):
            yield entries


def _build_stem_key(language: str, stem: str) -> str:
    return f"{language}:{stem}:"
