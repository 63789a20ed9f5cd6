"""Finds the matches of a query's terms in live text.

Matching follows the engines' rules, but uses no engine, so a snippet never shows indexed text.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import compress
from typing import NamedTuple

from sightline.analysis import markers, subwords, tokenizer, word_parts
from sightline.analysis.query import Clause, ClauseRole, MatchType, Term
from sightline.analysis.token_filters import get_stem_prefix, get_stemmer
from sightline.analysis.typos import find_typo_matches
from sightline.config.languages import NO_STEMMING
from sightline.search.character_spans import JoinedText

Word = tuple[int, int, str]  # its start and end offsets, and its text

_MAX_TERM_REPEATS = 3


class MatchSpan(NamedTuple):
    """A match of one clause, as character offsets."""

    start: int
    end: int
    clause_index: int
    match_type: MatchType


# Takes the fields as one tuple, and is several times faster than the NamedTuple's constructor.
_build_span: Callable[[tuple[int, int, int, MatchType]], MatchSpan] = partial(
    tuple.__new__, MatchSpan
)
_NON_ALPHANUMERIC_BYTES = bytes(byte for byte in range(128) if not chr(byte).isalnum())


class Highlighter:
    """Finds the matches of one search's `clauses`.

    With `match_approximately`, prefixes, subwords, segmentations and typos match too.
    """

    def __init__(self, clauses: Sequence[Clause], match_approximately: bool = True) -> None:
        self.clauses = clauses
        # These are sets of clause indexes. Not every repeat of a clause is highlighted, so only
        # the first counts as a content clause.
        self.stop_word_clauses: set[int] = set()
        self.content_clauses: set[int] = set()
        self.optional_clauses: set[int] = set()
        for index, clause in enumerate(clauses):
            if clause.role is ClauseRole.STOP_WORD:
                self.stop_word_clauses.add(index)
            elif clauses.index(clause) == index:
                self.content_clauses.add(index)
                if clause.role is ClauseRole.OPTIONAL:
                    self.optional_clauses.add(index)
        self._match_approximately = match_approximately
        self._terms: list[tuple[int, Term]] = []
        self._marker_terms: list[tuple[int, Term]] = []
        for clause_index, clause in enumerate(clauses):
            for term in clause.terms:
                is_marker = term.is_derived and markers.is_marker(term.tokens[0])
                (self._marker_terms if is_marker else self._terms).append((clause_index, term))
        if len(clauses) > _MAX_TERM_REPEATS:
            self._terms = list(_limit_repeats(self._terms))
        self._tenants = {tenant for _, term in self._terms for tenant in term.tenants}
        self._accented_clauses = {index for index, term in self._terms if term.accented_words}
        self._matchers: dict[tuple[str, bool, str | None], _TermMatcher] = {}

    def find_spans(
        self, text: str, language: str, exact: bool, tenant: str | None
    ) -> list[MatchSpan]:
        """Return the matches in `text`, ordered by start offset. They may overlap.

        `exact` disables stems and typos, and `tenant` selects the synonyms that apply.
        """
        if not (text and self._terms):
            return []
        key = language, exact, tenant if tenant in self._tenants else None
        if (matcher := self._matchers.get(key)) is None:
            terms = [
                (clause_index, term)
                for clause_index, term in self._terms
                if not term.tenants or tenant in term.tenants
            ]
            matcher = self._matchers[key] = _TermMatcher(terms, language, exact)
        spans = matcher.find_spans(text, self._match_approximately)
        if self._accented_clauses:
            return [self._check_accents(text, span) for span in spans]
        return spans

    def _check_accents(self, text: str, span: MatchSpan) -> MatchSpan:
        """Return `span`, as a stem match if its words in `text` lack the accents typed."""
        if (
            span.match_type is not MatchType.EXACT
            or span.clause_index not in self._accented_clauses
        ):
            return span
        words = tokenizer.split_words(text[span.start : span.end])[1::2]
        tokens = tuple(map(tokenizer.fold_word, words))
        is_as_typed = any(
            term.tokens == tokens
            and set(term.accented_words).issubset(map(tokenizer.normalize_word, words))
            for term in self.clauses[span.clause_index].terms
        )
        return span if is_as_typed else span._replace(match_type=MatchType.STEM)

    def find_substring_spans(self, text: str) -> list[MatchSpan]:
        """Return the matches inside the words of `text`, which is from a `substring` column."""
        if not self._marker_terms:
            return []
        joined_text = JoinedText(text)
        return [
            MatchSpan(start, end, clause_index, MatchType.SYNONYM)
            for clause_index, term in _limit_repeats(self._marker_terms)
            for start, end in joined_text.find_trigrams(term.tokens)
        ]

    def find_link_spans(self, text: str, links: Iterable[tuple[str, str]]) -> list[MatchSpan]:
        """Return the labels in `text` of those `links`, as labels and targets, that match."""
        spans, offset = [], 0
        for label, target in links if self._marker_terms else ():
            start = offset = max(text.find(label, offset), offset)
            link_markers = markers.list_link_markers(target)
            spans += [
                MatchSpan(start, start + len(label), clause_index, MatchType.SYNONYM)
                for clause_index, term in self._marker_terms
                if term.tokens[0] in link_markers
            ]
        return spans


def _limit_repeats(terms: list[tuple[int, Term]]) -> Iterator[tuple[int, Term]]:
    """Yield `terms` with a bounded number of duplicates, each of which repeats the same spans.

    A synonym occurs once for each word that it replaces, so its bound is higher.
    """
    seen: Counter[Term] = Counter()
    for clause_index, term in terms:
        seen[term_key := term._replace(word_to_stem="")] += 1
        if seen[term_key] <= (tokenizer.MAX_PHRASE_WORDS if term.is_synonym else _MAX_TERM_REPEATS):
            yield clause_index, term


class _TermMatcher:
    """Matches `terms`, each with its clause's index, in text of one `language`."""

    def __init__(self, terms: list[tuple[int, Term]], language: str, exact: bool) -> None:
        self._language = NO_STEMMING if exact else language
        self._stem = get_stemmer(self._language)
        self._clause_indexes = {clause_index for clause_index, _ in terms}
        self._phrases = [
            (clause_index, term) for clause_index, term in terms if len(term.tokens) > 1
        ]
        single_terms = [
            (clause_index, term) for clause_index, term in terms if len(term.tokens) == 1
        ]
        self._prefixes = [
            (clause_index, term.tokens[0]) for clause_index, term in single_terms if term.is_prefix
        ]
        self._fuzzy_terms = [
            (clause_index, term.tokens[0], term.max_typos, _split_token(term))
            for clause_index, term in single_terms
            if term.max_typos and not exact
        ]
        self._split_terms = [
            (clause_index, term.tokens, "".join(term.tokens))
            for clause_index, term in terms
            if term.can_split
        ]
        self._matches_by_token: dict[str, list[tuple[int, MatchType]]] = {}
        self._matches_by_stem: dict[str, list[tuple[int, MatchType]]] = {}
        for clause_index, term in single_terms:
            self._matches_by_token.setdefault(term.tokens[0], []).append(
                (clause_index, term.resolve_match_type(MatchType.EXACT))
            )
        self._stem_prefixes: list[tuple[int, str]] = []
        prefixes = set(self._matches_by_token)
        for clause_index, term in terms:
            if term.word_to_stem:
                stem = self._stem(term.word_to_stem)
                match = clause_index, term.resolve_match_type(MatchType.STEM)
                self._matches_by_stem.setdefault(stem, []).append(match)
                prefixes.add(stem_prefix := get_stem_prefix(stem, language))
                self._stem_prefixes.append((clause_index, stem_prefix))
        self._part_substrings = word_parts.list_part_substrings(
            self._matches_by_stem, self._language
        )
        if self._part_substrings:
            prefixes.add("")
        self._phrase_first_tokens = {term.tokens[0] for _, term in self._phrases}
        prefixes |= self._phrase_first_tokens
        # In sorted order, the prefixes that another one covers directly follow it.
        self._scan_prefixes: list[str] = []
        for prefix in sorted(prefixes):
            if not (self._scan_prefixes and prefix.startswith(self._scan_prefixes[-1])):
                self._scan_prefixes.append(prefix)
        self._matches_by_word: dict[str, list[tuple[int, MatchType]]] = {}

    def find_spans(self, text: str, match_approximately: bool) -> list[MatchSpan]:
        candidates = tokenizer.find_prefix_candidates(text, self._scan_prefixes)
        spans = []
        unmatched = self._clause_indexes.copy()
        for start, end, word in candidates:
            if (matches := self._matches_by_word.get(word)) is None:
                matches = self._match_word(word)
            for clause_index, match_type in matches:
                spans.append(_build_span((start, end, clause_index, match_type)))
                unmatched.discard(clause_index)
        if self._phrases:
            start_offsets = sorted(
                start
                for start, _, word in candidates
                if tokenizer.fold_word(word) in self._phrase_first_tokens
            )
            _add_spans(spans, unmatched, self._find_phrase_spans(text, start_offsets))
        if unmatched and match_approximately:
            self._add_approximate_spans(text, candidates, spans, unmatched)
        spans.sort()
        return spans

    def _add_approximate_spans(
        self, text: str, candidates: list[Word], spans: list[MatchSpan], unmatched: set[int]
    ) -> None:
        """Append to `spans` the prefix, or else subword, split or typo matches of `unmatched`."""
        for clause_index, _ in self._prefixes:
            if clause_index in unmatched and candidates:
                _add_spans(spans, unmatched, self._find_prefix_spans(candidates, unmatched))
                break
        if not unmatched:
            return
        # A substring test on these rules out most rows, and is far cheaper than finding matches.
        if is_ascii := text.isascii():
            letters = text.encode().translate(None, _NON_ALPHANUMERIC_BYTES).lower().decode()
        else:
            letters = tokenizer.join_folded_words(text).replace(" ", "")
        prefixes = [
            prefix
            for clause_index, prefix in self._stem_prefixes
            if clause_index in unmatched and (not is_ascii or prefix.rstrip("+#") in letters)
        ]
        if prefixes:
            _add_spans(spans, unmatched, self._find_subword_spans(text, prefixes, unmatched))
        for clause_index, tokens, word in self._split_terms:
            if clause_index in unmatched and word in letters:
                _add_spans(spans, unmatched, _find_split_spans(text, clause_index, tokens))
        fuzzy_terms = [
            (clause_index, token, max_typos)
            for clause_index, token, max_typos, parts in self._fuzzy_terms
            if clause_index in unmatched and any(map(letters.__contains__, parts))
        ]
        if fuzzy_terms:
            spans += _find_fuzzy_spans(text, fuzzy_terms)

    def _match_word(self, word: str) -> list[tuple[int, MatchType]]:
        """Return and memoize the clauses that `word` matches, each with its best match type."""
        token, normalized_word = tokenizer.fold_word(word), tokenizer.normalize_word(word)
        exact_matches = self._matches_by_token.get(token, [])
        matches = exact_matches + self._matches_by_stem.get(self._stem(normalized_word), [])
        if self._part_substrings and any(map(token.__contains__, self._part_substrings)):
            for part in word_parts.list_word_parts(normalized_word, self._language):
                matches += self._matches_by_stem.get(self._stem(part), ())
        self._matches_by_word[word] = best_matches = (
            list(dict(sorted(matches)).items()) if matches[1:] else matches
        )
        return best_matches

    def _find_phrase_spans(self, text: str, start_offsets: list[int]) -> Iterator[MatchSpan]:
        """Yield the matches of multi-word terms, which can start only at `start_offsets`."""
        max_length = max(len(term.tokens) for _, term in self._phrases)
        tokens, offsets = tokenizer.tokenize_at_offsets(text, start_offsets, max_length)
        for clause_index, term in self._phrases:
            *leading_tokens, last = term.tokens
            next_index = 0  # The spans of one phrase do not overlap, which bounds their number.
            for index in compress(
                range(len(tokens) - len(leading_tokens)), map(leading_tokens[0].__eq__, tokens)
            ):
                if index < next_index:
                    continue
                end = index + len(leading_tokens)
                has_last_token = (
                    tokens[end].startswith(last) if term.is_prefix else tokens[end] == last
                )
                if has_last_token and tokens[index:end] == leading_tokens:
                    next_index = end + 1
                    match_type = (
                        term.resolve_match_type(MatchType.EXACT)
                        if tokens[end] == last
                        else MatchType.PREFIX
                    )
                    yield MatchSpan(
                        offsets[2 * index], offsets[2 * end + 1], clause_index, match_type
                    )

    def _find_prefix_spans(self, candidates: list[Word], clauses: set[int]) -> Iterator[MatchSpan]:
        for clause_index, prefix in self._prefixes:
            for start, end, word in candidates if clause_index in clauses else ():
                if tokenizer.fold_word(word).startswith(prefix):
                    yield _build_span((start, end, clause_index, MatchType.PREFIX))

    def _find_subword_spans(
        self, text: str, prefixes: list[str], clauses: set[int]
    ) -> Iterator[MatchSpan]:
        for start, end, subword in subwords.find_subword_prefix_candidates(text, prefixes):
            for clause_index, match_type in self._matches_by_stem.get(self._stem(subword), ()):
                if clause_index in clauses:
                    yield MatchSpan(start, end, clause_index, match_type)


def _add_spans(spans: list[MatchSpan], unmatched: set[int], new_spans: Iterable[MatchSpan]) -> None:
    """Append `new_spans` to `spans`, and only then remove their clauses from `unmatched`."""
    for span in list(new_spans):
        spans.append(span)
        unmatched.discard(span.clause_index)


def _split_token(term: Term) -> list[str]:
    """Return parts of `term`'s token, of which every word within its `max_typos` contains one.

    The parts are one character apart, so that a transposition changes only one of them.
    """
    token, part_count = term.tokens[0], term.max_typos + 1
    step = (len(token) + 1) // part_count
    return [token[start : start + step - 1] for start in range(0, step * part_count, step)]


def _find_split_spans(text: str, clause_index: int, tokens: tuple[str, ...]) -> Iterator[MatchSpan]:
    """Yield the matches of the other segmentations of `tokens`."""
    for start, end in JoinedText(text).find_segmentations(tokens):
        yield MatchSpan(start, end, clause_index, MatchType.SYNONYM)


def _find_fuzzy_spans(text: str, terms: list[tuple[int, str, int]]) -> Iterator[MatchSpan]:
    """Yield the typo matches of `terms`: each a clause's index, a token and its `max_typos`."""
    tokens = tokenizer.join_folded_words(text).split()
    for clause_index, token, max_typos in terms:
        if match_types := find_typo_matches(token, tokens, max_typos):
            for start, end, word in tokenizer.find_prefix_candidates(text, match_types):
                if match_type := match_types.get(tokenizer.fold_word(word)):
                    yield MatchSpan(start, end, clause_index, match_type)
