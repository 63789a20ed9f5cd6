"""simplemma's dictionaries of word forms. Each is loaded on first use."""

from collections.abc import Mapping
from threading import Lock

_lexicons: dict[str, Mapping[str, str]] = {}
_loading_lock = Lock()


def load_lexicon(code: str) -> Mapping[str, str]:
    """Return the mapping from word form to lemma of the language with the ISO 639-1 `code`."""
    if code not in _lexicons:
        with _loading_lock:
            if code not in _lexicons:
                from simplemma.strategies.dictionaries import StreamDictionaryFactory

                # The default factory builds a dict, which takes several times the memory.
                _lexicons[code] = StreamDictionaryFactory().get_dictionary(code)
    return _lexicons[code]
