"""The subwords that depend on a language: a compound's parts, and a word without its proclitics.

They are indexed with the document, and match as stems do.
"""

from collections.abc import Iterable

from sightline.analysis.clitics import PROCLITIC_SCRIPT, strip_proclitics
from sightline.analysis.compounds import COMPOUND_LANGUAGES, split_compound
from sightline.analysis.tokenizer import fold_word, normalize_word, split_words

# Inflection can change the rest of a part: boot, zeilboten.
_STABLE_PREFIX_LENGTH = 2


def list_word_parts(word: str, language: str) -> list[str]:
    """Return the parts of the normalized `word` in `language`, and their unaccented spellings."""
    parts = () if word.isascii() else strip_proclitics(word)
    if not parts and language in COMPOUND_LANGUAGES and not PROCLITIC_SCRIPT.match(word):
        parts = split_compound(word, language)
    return list(dict.fromkeys([*parts, *map(fold_word, parts)]))


def list_text_parts(text: str, language: str) -> list[str]:
    """Return the parts of every word of `text` in `language`."""
    if not _may_have_parts(text, language):
        return []
    words = map(normalize_word, split_words(text)[1::2])
    return [part for word in words for part in list_word_parts(word, language)]


def list_part_substrings(stems: Iterable[str], language: str) -> list[str]:
    """Return strings of which a token contains one if it has a part with one of `stems`."""
    return [
        fold_word(stem)[:_STABLE_PREFIX_LENGTH] for stem in stems if _may_have_parts(stem, language)
    ]


def _may_have_parts(text: str, language: str) -> bool:
    return language in COMPOUND_LANGUAGES or not (
        text.isascii() or PROCLITIC_SCRIPT.search(text) is None
    )
