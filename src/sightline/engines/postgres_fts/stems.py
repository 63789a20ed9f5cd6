"""The lexemes of stems. Postgres stems the languages in `_POSTGRES_LANGUAGES`, and Python the rest.

Postgres's stems are cached, which saves searches and writes a round trip.
"""

from collections.abc import Mapping, Sequence

from sightline.analysis.token_filters import get_stemmer
from sightline.config.languages import NO_STEMMING
from sightline.engines.postgres_fts.table import MAX_LEXEME_LENGTH, SQL, begin_transaction
from sightline.engines.registry import EngineContext
from sightline.postgres.statement import format_array

_MAX_CACHED_WORDS = 200_000
# The languages that `sightline.fts_stem` accepts.
_POSTGRES_LANGUAGES = {
    *("arabic", "danish", "dutch", "english", "finnish", "french", "german", "greek", "hungarian"),
    *("italian", "norwegian", "portuguese", "romanian", "russian", "spanish", "swedish", "tamil"),
    *("turkish", NO_STEMMING),
}


def get_postgres_language(language: str) -> str:
    """Return `language` if Postgres stems it, and otherwise `NO_STEMMING`."""
    return language if language in _POSTGRES_LANGUAGES else NO_STEMMING


def prestem_words(words: str, language: str) -> tuple[str, str]:
    """Return the arguments of `sightline.fts_stem` for the space-separated `words` of `language`.

    If Postgres lacks `language`, they are the words' tagged stems, and `NO_STEMMING`.
    """
    if language in _POSTGRES_LANGUAGES:
        return words, language
    return " ".join([_tag_stem(word, language) for word in words.split()]), NO_STEMMING


def build_unstemmed_lexeme(word: str) -> str:
    """Return what `sightline.fts_stem` returns for `word` and `NO_STEMMING`."""
    return f"NON{word[:MAX_LEXEME_LENGTH]}"


def _tag_stem(word: str, language: str) -> str:
    return f"{language[:3]}:{get_stemmer(language)(word)}"


class StemCache:
    """The lexeme of each word's stem. Thread-safe, because a full cache is replaced whole."""

    def __init__(self, context: EngineContext) -> None:
        self._context = context
        self._stems_by_language: dict[str, dict[str, str]] = {}

    def fetch_stems(
        self, words: set[str], languages: Sequence[str], is_search: bool = False
    ) -> Sequence[Mapping[str, str]]:
        """Return for each of `languages` a mapping from word to stem that includes `words`."""
        postgres_languages = [name for name in languages if name in _POSTGRES_LANGUAGES]
        cache = self._fill_cache(words, postgres_languages, is_search)
        return [
            cache[language]
            if language in _POSTGRES_LANGUAGES
            else {word: build_unstemmed_lexeme(_tag_stem(word, language)) for word in words}
            for language in languages
        ]

    def _fill_cache(
        self, words: set[str], languages: Sequence[str], is_search: bool
    ) -> Mapping[str, Mapping[str, str]]:
        """Return a cache, by language and word, that has Postgres's stems of `words`."""
        cache = self._stems_by_language
        if sum(map(len, list(cache.values()))) > _MAX_CACHED_WORDS:
            cache = self._stems_by_language = {}
        stems = [cache.setdefault(language, {}) for language in languages]
        if missing_words := {word for by_word in stems for word in words.difference(by_word)}:
            parameters = {
                "words": format_array(missing_words),
                "languages": format_array(languages),
            }
            with begin_transaction(self._context, is_search=is_search) as tx:
                for word, stem, language in tx.fetch_rows(SQL["get_stems"], **parameters):
                    cache[language][word] = stem
        return cache
