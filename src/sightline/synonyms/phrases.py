"""Expands entries into the lookup table of searches: each normalized phrase's alternatives."""

from functools import cache

from sightline.analysis.tokenizer import MAX_PHRASE_WORDS, tokenize
from sightline.errors import BadDictionary, quote_value
from sightline.synonyms.parser import Entry, build_entry_error

# Every alternative becomes a query clause, and all tenants share one table.
MAX_ALTERNATIVES = 100
MAX_TERMS = 100_000
MAX_STORED_CHARACTERS = 20_000_000
# Folding can lengthen a term, and a phrase with its tenant must fit in a B-tree's key.
_MAX_PHRASE_BYTES = 1600


def expand_entries(entries: list[Entry]) -> dict[str, list[str]]:
    """Return the alternatives of each phrase in `entries`, or raise `BadDictionary`.

    Entries that share a phrase are merged, but not transitively: a=b and b=c do not imply a=c.
    """
    _check_size(entries)
    normalize = cache(_normalize_term)
    merged: dict[str, dict[str, str]] = {}
    for number, entry in enumerate(entries, start=1):
        source_terms, target_terms = _split_entry(entry)
        try:
            alternatives = [(normalize(term), term) for term in target_terms]
            for term in source_terms:
                _merge_alternatives(merged, normalize(term), alternatives)
        except BadDictionary as error:
            raise build_entry_error(number, entry, error.message) from None
    return {phrase: list(terms.values()) for phrase, terms in merged.items() if terms}


def _split_entry(entry: Entry) -> tuple[list[str], list[str]]:
    """Return the terms that `entry` matches in a query, and the terms that it expands them to."""
    return (entry, entry) if isinstance(entry, list) else ([entry["from"]], entry["to"])


def _check_size(entries: list[Entry]) -> None:
    """Raise `BadDictionary` at the entry that exceeds the total term or character limit."""
    term_count = character_count = 0
    for number, entry in enumerate(entries, start=1):
        source_terms, target_terms = _split_entry(entry)
        term_count += len(target_terms) + isinstance(entry, dict)
        character_count += len(source_terms) * sum(map(len, target_terms))
        if term_count > MAX_TERMS:
            raise build_entry_error(
                number, entry, f"it takes the dictionary past {MAX_TERMS:,} terms"
            )
        if character_count > MAX_STORED_CHARACTERS:
            problem = f"it takes the dictionary past {MAX_STORED_CHARACTERS:,} stored characters"
            raise build_entry_error(
                number, entry, problem, "A mutual entry is stored once for each term."
            )


def _normalize_term(term: str) -> str:
    """Return the folded tokens of `term`, joined by spaces."""
    tokens = tokenize(term)
    if not tokens:
        raise BadDictionary(f"{quote_value(term)} has no words")
    if len(tokens) > MAX_PHRASE_WORDS:
        raise BadDictionary(f"{quote_value(term)} has more than {MAX_PHRASE_WORDS} words")
    phrase = " ".join(tokens)
    if len(phrase.encode()) > _MAX_PHRASE_BYTES:
        raise BadDictionary(
            f"{quote_value(term)} is longer than {_MAX_PHRASE_BYTES:,} bytes when folded"
        )
    return phrase


def _merge_alternatives(
    merged: dict[str, dict[str, str]], phrase: str, alternatives: list[tuple[str, str]]
) -> None:
    """Add `alternatives`, pairs of normalized phrase and original term, to `merged[phrase]`."""
    terms = merged.setdefault(phrase, {})
    for alternative_phrase, term in alternatives:
        if alternative_phrase != phrase:
            terms.setdefault(alternative_phrase, term)
    if len(terms) > MAX_ALTERNATIVES:
        raise BadDictionary(
            f"it gives {quote_value(phrase)} more than {MAX_ALTERNATIVES} alternatives"
        )
