"""Selects the entries of the platform's dictionary that Meilisearch applies itself.

The others, and every tenant's, are expanded by `query_builder`.
"""

from collections.abc import Mapping, Sequence

from sightline.analysis.tokenizer import is_unspaced, tokenize

# Meilisearch ignores a word's synonyms past these limits.
_MAX_ALTERNATIVES, _MAX_WORDS = 50, 100


def is_native(phrase: str, alternatives: Sequence[str]) -> bool:
    """Return whether Meilisearch finds all `alternatives` wherever a query has `phrase`.

    It misses a phrase of several words that is long, or that contains an omitted stop word.
    """
    return (
        phrase.isalnum()
        and not is_unspaced(phrase)
        and len(alternatives) <= _MAX_ALTERNATIVES
        and len(tokenize(" ".join(alternatives))) <= _MAX_WORDS
        and all(any(map(str.isalnum, alternative)) for alternative in alternatives)
    )


def select_native_entries(dictionary: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """Return the `synonyms` setting for `dictionary`, which has each phrase's alternatives."""
    return {phrase: terms for phrase, terms in dictionary.items() if is_native(phrase, terms)}
