"""Suggests completions of a query's last word or, if there are none, corrections."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from sightline.analysis import tokenizer
from sightline.analysis.match_modes import disable_typos, find_stop_words
from sightline.analysis.query import BooleanQuery, Clause, MatchType
from sightline.analysis.typos import get_max_typos
from sightline.config.sorts import NEWEST
from sightline.config.surface import IndexDeclaration
from sightline.search.request import Request
from sightline.search.searcher import Searcher
from sightline.search.suggestions.fragments import WordFragment
from sightline.search.suggestions.sampling import SAMPLE_SIZE, Tokens, WordSampler, WordScore
from sightline.search.surface_search import SurfaceSearch


def suggest_words(
    searcher: Searcher, request: Request, fragment: WordFragment
) -> tuple[list[str], list[str]]:
    """Return the queries that replace the word of `fragment`, best first, and `degraded`."""
    # A surface that is searched only by vector need not return a document that has the word.
    surfaces = tuple(surface for surface in request.surfaces if surface.index_type != "vector")
    context = _drop_stop_words(request.query.clauses[:-1], surfaces)
    # A quoted term is never a stop word, and has no synonyms.
    term = fragment.term._replace(word_to_stem="", is_prefix=True, max_typos=0, is_quoted=True)
    exact_query = disable_typos(request.query._replace(clauses=[*context, Clause((term,))]))
    words, degraded = _sample_words(searcher, request, fragment, surfaces, exact_query)
    if not words:
        max_typos = 0 if term.tokens[1:] else get_max_typos(term.tokens[0], is_loose=True)
        clauses = [*context, Clause((term._replace(max_typos=max_typos),))]
        surfaces = tuple(s for s in surfaces if s.typos and s.name not in degraded)
        if surfaces and clauses != exact_query.clauses:
            query = request.query._replace(clauses=clauses)
            words, reasons = _sample_words(searcher, request, fragment, surfaces, query)
            degraded = list(dict.fromkeys(degraded + reasons))
    return list(map(fragment.replace_word, _rank_words(words, fragment))), degraded


def _drop_stop_words(
    clauses: Sequence[Clause], surfaces: Iterable[IndexDeclaration]
) -> list[Clause]:
    """Return those of `clauses` that a result on any of `surfaces` may need."""
    ignored = set(range(len(clauses)))
    for surface in surfaces:
        if surface.match == "all" or not ignored:
            return list(clauses)
        ignored &= find_stop_words(clauses, surface.language, bool(surface.language_column))
    return [clause for index, clause in enumerate(clauses) if index not in ignored]


def _sample_words(
    searcher: Searcher,
    request: Request,
    fragment: WordFragment,
    surfaces: tuple[IndexDeclaration, ...],
    query: BooleanQuery,
) -> tuple[dict[Tokens, WordScore], list[str]]:
    """Return the words in the newest documents that match all of `query`, and `degraded`."""

    def sample_surface(search: SurfaceSearch) -> WordSampler:
        sampler = WordSampler(search, fragment)
        sampler.collect_words(request.limit)
        return sampler

    sample_request = replace(
        request,
        query=query,
        surfaces=surfaces,
        sort=NEWEST,
        match_mode="all",
        limit=SAMPLE_SIZE,
    )
    samplers, degraded = searcher.map_surfaces(sample_request, sample_surface)
    words: dict[Tokens, WordScore] = {}
    for sampler in samplers:
        for tokens, word in sampler.words.items():
            if (merged := words.setdefault(tokens, word)) is not word:
                merged.score += word.score
                merged.spellings += word.spellings
    if any(sampler.is_incomplete for sampler in samplers):
        degraded.append("incomplete")
    return words, degraded


def _rank_words(words: dict[Tokens, WordScore], fragment: WordFragment) -> list[str]:
    """Return the spellings to suggest: completions, then corrections, each by score."""
    if typed_word := words.get(fragment.term.tokens[-1:]):
        # A word that occurs is not misspelled, and is complete if anything follows it.
        completions = [w for w in words.values() if w.match_type is MatchType.PREFIX]
        ranked = [typed_word] if fragment.tail else completions
    else:
        ranked = list(words.values())
    ranked.sort(key=lambda word: (-word.match_type, -word.score, len(word.spelling), word.spelling))
    typed = tokenizer.normalize_word(fragment.word)
    return [word.spelling for word in ranked if tokenizer.normalize_word(word.spelling) != typed]
