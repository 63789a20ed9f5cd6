"""Removes clitics: the articles, prepositions and conjunctions that are attached to a word."""

import re
from functools import cache

import regex

from sightline.analysis.lexicon import load_lexicon
from sightline.analysis.token_filters import get_stemmer
from sightline.analysis.tokenizer import APOSTROPHES, memoize

# The letters of the scripts that have proclitics. Each group's name is a lexicon's code.
PROCLITIC_SCRIPT = re.compile(r"(?P<he>[\u05d0-\u05ea])|(?P<ar>[\u0621-\u064a])")
_VOWEL_MARK = regex.compile(r"[\p{Mn}\u0640]")
_MAX_PROCLITICS = 3
# A shorter host must be in the lexicon.
_MIN_UNLISTED_HOST_LENGTH = 3

_ELISION = re.compile(rf"([^\W\d_]+)[{APOSTROPHES}](\w.*)")
# Their stemmers remove an elided word. The French one also covers Catalan.
_ELIDING_LANGUAGES = ("french", "italian")
# After an apostrophe, fewer letters are an English contraction, such as 'll.
_MIN_ELISION_HOST_LENGTH = 3


@memoize
def strip_proclitics(word: str) -> tuple[str, ...]:
    """Return the normalized Hebrew or Arabic `word` without one proclitic, two and so on."""
    if not (script := PROCLITIC_SCRIPT.match(word)):
        return ()
    code = script.lastgroup or ""
    lexicon, pattern = load_lexicon(code), _get_proclitic_pattern(code)
    word, hosts = _VOWEL_MARK.sub("", word), list[str]()
    while len(hosts) < _MAX_PROCLITICS and (match := pattern.match(word)):
        host = word[match.end() :]
        # If the lemma starts like the word, its first letter is no proclitic: כלב is not כ + לב.
        if match.end() == 1 and lexicon.get(word, "")[:2] == word[:2]:
            break
        if len(host) < _MIN_UNLISTED_HOST_LENGTH and host not in lexicon:
            break
        hosts.append(word := host)
    return tuple(hosts)


def strip_elision(text: str) -> str:
    """Return école for l'école, or "" if the normalized `text` starts with no elided word."""
    match = _ELISION.fullmatch(text)
    is_elided = match and len(match[2]) >= _MIN_ELISION_HOST_LENGTH and _is_elided_word(match[1])
    return match[2] if match and is_elided else ""


def strip_turkish_suffix(text: str) -> str:
    """Return istanbul for istanbul'da, or "" if `text` has no suffix after an apostrophe."""
    match = _ELISION.fullmatch(text)
    return match[1] if match and len(match[1]) > 1 else ""


@memoize
def _is_elided_word(word: str) -> bool:
    return any(get_stemmer(language)(f"{word}'abc") == "abc" for language in _ELIDING_LANGUAGES)


@cache
def _get_proclitic_pattern(code: str) -> re.Pattern[str]:
    from simplemma.strategies.defaultprefixes import DEFAULT_KNOWN_PREFIXES

    pattern = DEFAULT_KNOWN_PREFIXES[code].pattern
    # simplemma omits the preposition "from", which is too ambiguous for choosing a single lemma.
    return re.compile(f"{pattern}|מ(?=..)" if code == "he" else pattern)
