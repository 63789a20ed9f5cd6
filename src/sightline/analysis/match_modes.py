"""Applies a match mode: decides from the query alone which clauses a document needs.

    Query                       auto                            any
    mount the disk              +mount (the) +disk              mount (the) disk
    mount "usb disk" on boot    mount +"usb disk" (on) boot     mount +"usb disk" (on) boot
    why not                     +why +not                       +why +not

A plus marks a required clause, and parentheses mark a stop word. No rule depends on the indexed
documents or on synonyms, so hidden data cannot change which visible documents match.
"""

from collections.abc import Sequence
from enum import IntEnum
from math import comb

from sightline.analysis.query import BooleanQuery, Clause, ClauseRole
from sightline.analysis.token_filters import is_stop_word, list_stop_word_languages, strip_particles
from sightline.config.surface import MatchMode

# Under "auto", a query with at most this many distinct content words needs all of them.
MAX_KEYWORDS = 2
# An engine may run a query for each combination of the words that a match level requires.
_MAX_COMBINATIONS = 20


class MatchLevel(IntEnum):
    """Which inexact matches a search admits. Each level includes the previous one's matches."""

    STRICT = 0  # stems, prefixes and synonyms
    TYPOS = 1
    # Under "auto", documents that lack up to that many content words, and then any number.
    ONE_MISSING = 2
    TWO_MISSING = 3
    THREE_MISSING = 4
    PARTIAL = 5
    LOOSE = 6  # see `search.typo_fallback`


def apply_match_mode(
    query: BooleanQuery,
    mode: MatchMode,
    stop_word_indexes: set[int],
    level: MatchLevel = MatchLevel.PARTIAL,
) -> BooleanQuery:
    """Return `query` with the role of each clause set. See `find_stop_words`."""
    content_words = {
        clause.terms[0].tokens
        for index, clause in enumerate(query.clauses)
        if index not in stop_word_indexes
    }
    if not content_words:
        return query
    if query.has_and_operator:
        allows_partial = False
    elif mode == "any":
        allows_partial = len(content_words) > 1
    else:
        allows_partial = (
            mode == "auto" and level > MatchLevel.TYPOS and len(content_words) > MAX_KEYWORDS
        )
    clauses = []
    for index, clause in enumerate(query.clauses):
        if index in stop_word_indexes:
            terms = tuple(term._replace(max_typos=0) for term in clause.terms)
            clauses.append(Clause(terms, ClauseRole.STOP_WORD))
        else:
            is_optional = allows_partial and not clause.is_quoted
            role = ClauseRole.OPTIONAL if is_optional else ClauseRole.REQUIRED
            clauses.append(Clause((*clause.terms, *strip_particles(clause.terms[0])), role))
    return query._replace(clauses=clauses, match_mode=mode)


def limit_missing_words(query: BooleanQuery, level: MatchLevel) -> BooleanQuery:
    """Return `query`, whose roles are set, with the `min_optional_count` of `level`."""
    if query.match_mode != "auto" or not MatchLevel.TYPOS < level < MatchLevel.PARTIAL:
        return query
    clauses = list(dict.fromkeys(query.clauses))  # A repeated word must not count twice.
    optional_count = sum(clause.role is ClauseRole.OPTIONAL for clause in clauses)
    min_count = optional_count - (level - MatchLevel.TYPOS)
    default_count = int(all(clause.role is not ClauseRole.REQUIRED for clause in clauses))
    if min_count <= default_count or comb(optional_count, min_count) > _MAX_COMBINATIONS:
        return query
    return query._replace(clauses=clauses, min_optional_count=min_count)


def disable_typos(query: BooleanQuery) -> BooleanQuery:
    """Return `query` with no typo in any term."""
    clauses = [
        Clause(tuple([term._replace(max_typos=0) for term in terms]), role)
        for terms, role in query.clauses
    ]
    return query._replace(clauses=clauses, allows_typos=False)


def find_stop_words(clauses: Sequence[Clause], language: str, is_multilingual: bool) -> set[int]:
    """Return the indexes of the `clauses` that are stop words in `language`.

    If `is_multilingual`, the language with the most stop words in `clauses` replaces `language`.
    """
    indexes = _find_in_language(clauses, language)
    if is_multilingual:
        languages = list_stop_word_languages()
        longest = max((_find_in_language(clauses, other) for other in languages), key=len)
        # One stop word does not identify a language: "car" and "war" are stop words elsewhere.
        if len(longest) > max(len(indexes), 1):
            return longest
    return indexes


def _find_in_language(clauses: Sequence[Clause], language: str) -> set[int]:
    return {
        index
        for index, clause in enumerate(clauses)
        if not clause.terms[0].has_wildcard
        and all(is_stop_word(term, language) for term in clause.terms if not term.is_synonym)
    }
