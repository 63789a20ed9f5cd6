"""The languages that have a Snowball stemmer, under its name."""

import re

NO_STEMMING = "none"
_LANGUAGE_BY_CODE = {
    "ar": "arabic",
    "hy": "armenian",
    "eu": "basque",
    "ca": "catalan",
    "cs": "czech",
    "da": "danish",
    "nl": "dutch",
    "en": "english",
    "eo": "esperanto",
    "et": "estonian",
    "fi": "finnish",
    "fr": "french",
    "de": "german",
    "el": "greek",
    "hi": "hindi",
    "hu": "hungarian",
    "id": "indonesian",
    "ga": "irish",
    "it": "italian",
    "lt": "lithuanian",
    "ne": "nepali",
    "no": "norwegian",
    "nb": "norwegian",
    "nn": "norwegian",
    "fa": "persian",
    "pl": "polish",
    "pt": "portuguese",
    "ro": "romanian",
    "ru": "russian",
    "sr": "serbian",
    "st": "sesotho",
    "es": "spanish",
    "sv": "swedish",
    "ta": "tamil",
    "tr": "turkish",
    "uk": "ukrainian",
    "yi": "yiddish",
}
LANGUAGES = (*dict.fromkeys(_LANGUAGE_BY_CODE.values()), "earlymodernenglish", NO_STEMMING)


def find_language(name: str) -> str | None:
    """Return the stemmer for a language name or code, such as French, fr or fr-CA, or None."""
    name = re.split("[-_]", name.strip().lower(), maxsplit=1)[0]
    return name if name in LANGUAGES else _LANGUAGE_BY_CODE.get(name)
