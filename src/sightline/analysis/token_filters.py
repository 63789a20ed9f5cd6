"""Token filters: stemming (mounting, mounts and mounted become mount) and stop words."""

import re
from collections.abc import Callable, Sequence
from functools import cache

from Stemmer import Stemmer
from tantivy import Filter, TextAnalyzer, TextAnalyzerBuilder, Tokenizer

from sightline.analysis.korean import is_korean_particle
from sightline.analysis.query import Term
from sightline.analysis.tokenizer import fold_to_ascii, memoize, tokenize
from sightline.config.languages import LANGUAGES, NO_STEMMING

# The endings that the stemmer may add or change: dying -> die, happy -> happi, skies -> sky.
_ENGLISH_ENDING = re.compile(r"(?<=.)(?:ie|le|[eily])$")
# Their stemmers can change a word's first letter: gemaakt -> maak, membaca -> baca.
_PREFIX_STEMMING_LANGUAGES = ("dutch", "indonesian", "irish", "sesotho")
# Tantivy's stop word lists lack question words, and it has none for Chinese or Japanese.
_QUESTION_WORDS = {
    "english": "about am any anyone been can can't could did do does doesn't don't from get "
    "had has have he her him his how i i'm its me might my our please she should so some tell "
    "than them those us want was way we were what what's when where which who whom why would "
    "you your",
    "french": "combien comment est-ce faire faut ou peut peut-on pourquoi quand quel quelle "
    "quelles quels qu'est-ce quoi",
}
_CHINESE_PARTICLES = "的了吗嗎呢是在和我你"
_CHINESE_STOP_WORDS = (
    " ".join(_CHINESE_PARTICLES)
    + " 什么 什麼 为什么 為什麼 怎么 怎麼 怎样 怎樣 如何 哪里 哪裡 哪些 可以"
)
_JAPANESE_STOP_WORDS = "の は が を に へ と で も や か から まで です ます"


@cache
def get_stemmer(language: str) -> Callable[[str], str]:
    """Return a memoized function from a normalized word to its stem."""
    return memoize(lambda word: stem_words([word], language)[0])


def stem_words(words: Sequence[str], language: str) -> list[str]:
    """Return the stem of each of the normalized `words`, in one call and with no cache.

    Accents are folded after stemming, since a suffix rule may depend on them.
    """
    # A Stemmer is not thread-safe, and creating one takes about a microsecond.
    stems = words if language == NO_STEMMING else Stemmer(language, 0).stemWords(words)
    return [
        (stem if stem.isascii() else fold_to_ascii(stem)) or word
        for word, stem in zip(words, stems, strict=True)
    ]


def get_stem_prefix(stem: str, language: str) -> str:
    """Return a prefix that every Latin-script word with this `stem` has."""
    if language == "english":
        return _ENGLISH_ENDING.sub("", stem)
    return "" if language in _PREFIX_STEMMING_LANGUAGES else stem[:1]


@cache
def list_stop_word_languages() -> list[str]:
    """Return the languages for which Tantivy has a stop word list."""
    return [language for language in LANGUAGES if _get_stop_word_analyzer(language)]


def is_stop_word(term: Term, language: str) -> bool:
    """Return whether `term` is a stop word in `language`. A quoted term never is."""
    if term.is_quoted or term.tokens in _get_question_words(language):
        return not term.is_quoted
    if term.spelling and is_korean_particle(term.spelling):
        return True
    if len(term.tokens) > 1 or not (analyzer := _get_stop_word_analyzer(language)):
        return False
    return not analyzer.analyze(term.word_to_stem or term.tokens[0])


def strip_particles(term: Term) -> list[Term]:
    """Return `term` without leading and trailing Chinese particles, or [] if it has none.

    Characters that are in no dictionary word form one term, which can include stop words.
    """
    stripped = "".join(term.tokens).strip(_CHINESE_PARTICLES)
    is_stripped = 0 < len(stripped) < len(term.tokens) and len(term.tokens) == len(
        "".join(term.tokens)
    )
    return [Term(tuple(stripped))] if is_stripped and not term.is_quoted else []


@cache
def _get_question_words(language: str) -> set[tuple[str, ...]]:
    words = f"{_QUESTION_WORDS.get(language, '')} {_CHINESE_STOP_WORDS} {_JAPANESE_STOP_WORDS}"
    return {tuple(tokenize(word)) for word in words.split()}


@cache
def _get_stop_word_analyzer(language: str) -> TextAnalyzer | None:
    try:
        return TextAnalyzerBuilder(Tokenizer.raw()).filter(Filter.stopword(language)).build()
    except ValueError:  # Tantivy has no list for this language.
        return None
