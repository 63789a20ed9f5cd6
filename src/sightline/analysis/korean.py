"""Recognizes Korean particles, a closed class of suffixes: 예산에서 is 예산 with 에서."""

import re
import unicodedata

# Some have one form after a consonant and one after a vowel.
_PARTICLES_AFTER_CONSONANT = "은|을|이|과|으로|으로서|으로써|으로부터|이나|이랑|이라고|이에요"
_PARTICLES_AFTER_VOWEL = "는|를|가|와|로|로서|로써|로부터|나|랑|라고|예요"
_INVARIANT_PARTICLES = (
    "의|에|에서|에게|에게서|한테|한테서|께|께서|도|만|까지|부터|보다|처럼|마다|조차|밖에|입니다"
)
_PARTICLE = f"{_PARTICLES_AFTER_CONSONANT}|{_PARTICLES_AFTER_VOWEL}|{_INVARIANT_PARTICLES}"
# An adverbial particle can be followed by an auxiliary one: 에서는.
_ADVERBIAL_PARTICLE = "에|에서|에게|한테|께서|으로|로|와|과|까지|부터|보다|처럼"
# `re` compiles this on first use.
_PARTICLES = f"{_PARTICLE}|(?:{_ADVERBIAL_PARTICLE})(?:은|는|도|만|의)|만[은을이의]"
# Many nouns of two syllables end in one of these: 회의, 평가, 결과.
_NOUN_FINAL_PARTICLES = frozenset("의이가과와로나랑도만께")
_MAX_PARTICLES_LENGTH = 8


def strip_korean_particles(word: str) -> list[str]:
    """Return each noun that `word` can be with particles appended, longest first."""
    return [
        word[:end]
        for end in range(len(word) - 1, max(len(word) - _MAX_PARTICLES_LENGTH, 1) - 1, -1)
        if is_korean_particle(word[end:])
        and _can_follow(word[end:], word[end - 1])
        and (end > 1 or word[1] not in _NOUN_FINAL_PARTICLES)
    ]


def is_korean_particle(word: str) -> bool:
    """Return whether `word` consists of Korean particles, as after a Latin word or a number."""
    return not word.isascii() and re.fullmatch(_PARTICLES, word) is not None


def _can_follow(particles: str, syllable: str) -> bool:
    """Return whether the first of `particles` has the form that follows the Hangul `syllable`."""
    final_consonant = unicodedata.normalize("NFD", syllable)[2:]
    if particles.startswith("로") and final_consonant == "\N{HANGUL JONGSEONG RIEUL}":
        return True
    other_forms = _PARTICLES_AFTER_VOWEL if final_consonant else _PARTICLES_AFTER_CONSONANT
    return not re.match(other_forms, particles)
