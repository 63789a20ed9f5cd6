"""Collects the words that can replace a query's last word from one surface's newest matches.

A sample has a fixed number of authorized documents, in an order that depends only on their own
times and keys. So hidden documents change neither its contents nor the number of samples.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise

from sightline.analysis import tokenizer
from sightline.analysis.query import BooleanQuery, Clause, MatchType, Term
from sightline.analysis.token_filters import is_stop_word
from sightline.content.source_text import to_plain_text
from sightline.search.passages.retrieval import collect_candidates, iter_text_candidates
from sightline.search.recheck import LiveRow
from sightline.search.stream import get_first_batch_size
from sightline.search.suggestions.fragments import WordFragment
from sightline.search.suggestions.word_finder import Occurrence, WordFinder
from sightline.search.surface_search import SurfaceSearch

SAMPLE_SIZE = 24
_MAX_SAMPLES = 3
# Where the words that were found cannot be excluded, each sample is this many times the last.
_GROWTH_FACTOR = 4
# What a document adds to a word's score besides 1, if the word is in its title or is adjacent.
_TITLE_BONUS = 1
_ADJACENCY_BONUS = 2
# A longer word is more likely a hash or an encoded file than something to search for.
_MAX_WORD_LENGTH = 40
_MIN_SHORTENED_PREFIX_LENGTH = 3

Tokens = tuple[str, ...]


@dataclass
class WordScore:
    """The evidence for one word, which may have several spellings with the same tokens."""

    match_type: MatchType
    score: float = 0
    spellings: Counter[str] = field(default_factory=Counter)

    @property
    def spelling(self) -> str:
        """The most frequent spelling. Lower case wins a tie."""
        return max(self.spellings, key=lambda spelling: (self.spellings[spelling], spelling))


class WordSampler:
    """Samples the matches of `search`, whose last clause is the term of `fragment`."""

    def __init__(self, search: SurfaceSearch, fragment: WordFragment) -> None:
        self.words: dict[Tokens, WordScore] = {}  # with the typed word, if it was found
        self.is_incomplete = False
        *context, last_clause = search.query.boolean_query.clauses
        term = last_clause.terms[0]
        endpoint = search.definition.endpoint
        if term.max_typos and endpoint.engine == "postgres_fts":
            clauses = [*context, Clause((term, *_iter_likely_corrections(term)))]
            search = _replace_query(search, search.query.boolean_query._replace(clauses=clauses))
        self._search = search
        self._fragment = fragment
        self._finder = WordFinder(fragment, term.max_typos)
        self._typed_tokens = term.tokens[-1:]
        self._context_words = {other.tokens for clause in context for other in clause.terms}
        self._found_words: dict[Tokens, None] = {}  # also those that are not worth suggesting
        self._can_exclude = not endpoint.is_meilisearch  # Its adapter reads every excluded match.

    def collect_words(self, limit: int) -> None:
        """Fill `words` from up to `_MAX_SAMPLES` samples, until it has `limit` suggestions.

        A frequent word can fill a sample, so the next one excludes the words found so far.
        """
        size, weight = SAMPLE_SIZE, self._search.declaration.weight
        candidates = iter_text_candidates(self._search, get_first_batch_size(size))
        for _ in range(_MAX_SAMPLES):
            sample, self.is_incomplete = collect_candidates(candidates, size)
            found_count = len(self._found_words)
            self._score_rows({row.key: row for row, _ in sample}, weight)
            if self.is_incomplete or len(sample) < size or self._is_sufficient(limit):
                return
            if self._can_exclude and len(self._found_words) > found_count:
                candidates = iter_text_candidates(self._exclude_found_words(), size)
            else:
                size *= _GROWTH_FACTOR
            # A word that an earlier sample lacked is rarer than those that it had.
            weight /= size * (1 + _TITLE_BONUS + _ADJACENCY_BONUS) + 1

    def _is_sufficient(self, limit: int) -> bool:
        has_typed_word = self._typed_tokens in self.words
        is_finished = has_typed_word and bool(self._fragment.tail)
        return is_finished or len(self.words) - has_typed_word >= limit

    def _exclude_found_words(self) -> SurfaceSearch:
        query = self._search.query.boolean_query
        leading_tokens = self._fragment.term.tokens[:-1]
        terms = [Term(leading_tokens + tokens, is_quoted=True) for tokens in self._found_words]
        return _replace_query(self._search, query._replace(excluded=[*query.excluded, *terms]))

    def _score_rows(self, rows: dict[str, LiveRow], weight: float) -> None:
        """Add to the score of each word `weight` times its best occurrence in each of `rows`."""
        definition, finder, contents = self._search.definition, self._finder, {}
        is_title_only = self._search.query.filters.is_title_only
        if definition.has_passages and rows and not is_title_only:
            from sightline.search.suggestions.long_content import read_contents  # imports NumPy

            contents = read_contents(self._search, rows, finder.needs_positions)
        for key, row in rows.items():
            if self._search.budget.deadline.is_expired:
                self.is_incomplete = True
                return
            texts, language, _ = to_plain_text(definition, row.source_text)
            occurrences = {
                (occurrence, column.title): None
                for text, column in zip(texts, definition.texts, strict=True)
                if column.title or not is_title_only
                for occurrence in finder.find_occurrences(text, allows_typos=not column.exact)
            }
            for text in contents.get(key, ()):
                occurrences |= {(item, False): None for item in finder.find_occurrences(text)}
            points_by_word: dict[Tokens, int] = {}
            for occurrence, is_in_title in occurrences:
                if tokens := self._record_occurrence(occurrence, language):
                    points = 1 + is_in_title * _TITLE_BONUS
                    points += occurrence.follows_previous_word * _ADJACENCY_BONUS
                    points_by_word[tokens] = max(points, points_by_word.get(tokens, 0))
            for tokens, points in points_by_word.items():
                self.words[tokens].score += points * weight

    def _record_occurrence(self, occurrence: Occurrence, language: str) -> Tokens | None:
        """Count the spelling of `occurrence`, and return its tokens if it is worth suggesting."""
        spelling = occurrence.spelling
        tokens = tuple(tokenizer.tokenize(spelling))
        if (word := self.words.get(tokens)) is None:
            is_typed, is_repeat = tokens == self._typed_tokens, tokens in self._context_words
            # Every match has an earlier word of the query, and a typed word that is unspaced.
            if not (is_repeat or (is_typed and tokenizer.is_unspaced(spelling))):
                self._found_words[tokens] = None
            if not is_typed and (is_repeat or _is_noise(spelling, tokens, language)):
                return None
            word = self.words[tokens] = WordScore(occurrence.match_type)
        word.spellings[spelling] += 1
        return tokens


def _replace_query(search: SurfaceSearch, query: BooleanQuery) -> SurfaceSearch:
    return search.replace_query(replace(search.query, boolean_query=query))


def _is_noise(spelling: str, tokens: Tokens, language: str) -> bool:
    """Return whether a word is too long or a stop word, or adds only a particle if unspaced."""
    if tokenizer.is_unspaced(spelling):
        return bool(tokens[1:]) and is_stop_word(Term(tokens[1:]), language)
    term = Term(tokens, tokenizer.normalize_word(spelling))
    return len(spelling) > _MAX_WORD_LENGTH or is_stop_word(term, language)


def _iter_likely_corrections(term: Term) -> Iterator[Term]:
    """Yield terms that match the commonest corrections of `term` without fuzzy matching.

    Those delete, double or transpose a letter, or change the second half of the word.
    """
    [token] = term.tokens
    term = term._replace(max_typos=0)
    yield term._replace(tokens=(token[: max(_MIN_SHORTENED_PREFIX_LENGTH, len(token) // 2)],))
    edits = (
        token[:index] + replacement + token[index + 2 :]
        for index, (first, second) in enumerate(pairwise(token[: len(token) // 2 + 2]))
        for replacement in (second, first + first + second, second + first)
    )
    yield from (term._replace(tokens=(edit,), is_prefix=False) for edit in dict.fromkeys(edits))
