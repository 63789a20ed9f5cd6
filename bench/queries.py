"""Generate queries of each kind from random messages."""

import re
from collections import Counter
from typing import NamedTuple

from bench import corpus

_SAMPLE_SIZE = 50_000
_COMMON_RANK, _RARE_RANK = 200, 5000
_MAX_ATTEMPTS = 10_000
_MIN_PARTIAL_MATCH_WORDS = 3


class Query(NamedTuple):
    text: str
    author: int | None = None  # filters by author id
    whole_words: bool = False  # disables prefix and typo matching in the peers that can
    match: str | None = None  # "all", or None for Sightline's default

    @property
    def is_phrase(self):
        return self.text.startswith('"')

    @property
    def requires_all_words(self):
        """Whether Sightline returns no partial match. `text` must contain no stop word."""
        return self.match == "all" or len(self.text.split()) < _MIN_PARTIAL_MATCH_WORDS


def restrict_to_whole_words(search):
    return lambda query, actor: search(query._replace(whole_words=True), actor)


class QueryGenerator:
    """Each `build_KIND` method returns a query from `message`, or None if no word suits."""

    def __init__(self, run):
        self._history, self._rng, self._is_searchable = run.history, run.rng, run.is_searchable
        self._authors = corpus.assign_author_ids(run.history)
        sample = run.rng.sample(run.history, min(_SAMPLE_SIZE, len(run.history)))
        counts = Counter(word for message in sample for word in corpus.extract_words(message))
        ranked = [word for word, _ in counts.most_common(2 * _RARE_RANK) if run.is_searchable(word)]
        self._common = set(ranked[: min(_COMMON_RANK, len(ranked) // 2)])
        self._not_rare = set(ranked[: min(_RARE_RANK, len(ranked) // 2)])

    def draw_query(self, kind):
        for _ in range(_MAX_ATTEMPTS):
            if query := getattr(self, f"build_{kind}")(self._rng.choice(self._history)):
                return query
        raise ValueError(f"the messages give no query of the kind `{kind}`")

    def build_plain(self, message, accept_word=bool):
        words = self._draw_words(message, accept_word)
        return Query(" ".join(words)) if words else None

    def build_all_words(self, message):
        query = self.build_plain(message)
        return query and query._replace(match="all")

    def build_rare(self, message):
        return self.build_plain(message, lambda word: word not in self._not_rare)

    def build_common(self, message):
        return self.build_plain(message, lambda word: word in self._common)

    def build_phrase(self, message):
        pairs = re.findall(r"(?<!\S)(?=([a-z]{2,}) ([a-z]{2,})(?!\S))", message.text.lower())
        pairs = [pair for pair in pairs if all(map(self._is_searchable, pair))]
        return Query(f'"{" ".join(self._rng.choice(pairs))}"') if pairs else None

    def build_prefix(self, message):
        """Truncate the last word to at least three letters."""
        return self._transform_last_word(
            message, 4, lambda word: word[: self._rng.randrange(3, len(word))]
        )

    def build_typo(self, message):
        """Substitute one letter of the last word, other than its first."""

        def substitute_letter(word):
            offset = self._rng.randrange(1, len(word))
            letter = self._rng.choice("abcdefghijklmnopqrstuvwxyz".replace(word[offset], ""))
            return word[:offset] + letter + word[offset + 1 :]

        return self._transform_last_word(message, 5, substitute_letter)

    def build_filter(self, message):
        query = self.build_plain(message)
        return query and query._replace(author=self._authors[message.author])

    def _transform_last_word(self, message, min_length, transform):
        words = self._draw_words(message, bool)
        if not words or len(words[-1]) < min_length:
            return None
        return Query(" ".join([*words[:-1], transform(words[-1])]))

    def _draw_words(self, message, accept_word):
        return corpus.draw_words(
            message, self._rng, lambda w: accept_word(w) and self._is_searchable(w)
        )
