"""Turns text into indexed terms, analyzing each distinct run of characters once.

    Call getUserId, café    ->    call getuserid cafe ~get ~user ~id ~café

The tokens come first, with their positions. The secondary terms after them are the subwords, and
the accented spellings that a stemmer needs. They are indexed with the document, and not resolved
through the dictionary, because folding loses them: a hidden `getUserId` would otherwise make `user`
match a visible `getuserid`.
"""

from collections.abc import Iterable

from sightline.analysis import markers, subwords, tokenizer, word_parts
from sightline.analysis.compounds import COMPOUND_LANGUAGES
from sightline.engines.tantivy.fields import SECONDARY_MARK

_MAX_CACHED_RUNS = 400_000
# A longer run, such as a hash or a Chinese sentence, is unlikely to occur again.
_MAX_CACHED_RUN_BYTES = 60
# At either end of an ASCII run, these change none of its terms.
_EDGE_PUNCTUATION = b"-_'`*"
# Encloses the secondary terms of a cached run. No term contains it.
_DELIMITER = "\t"
# A run that separates texts, and its terms. No UTF-8 text contains the byte, and no term a newline.
_BOUNDARY_RUN, _BOUNDARY_TERM = b"\xff", "\n"


class TermAnalyzer(dict[bytes, str]):
    """A cache from each run to its terms in `language`, which also collects the new terms."""

    def __init__(self, language: str) -> None:
        self._language = language
        self.was_cleared = False  # If so, `pop_new_terms` may return a term a second time.
        self._seen_terms: set[str] = set()
        self._new_terms: set[str] = set()

    def analyze_texts(self, texts: Iterable[str]) -> list[str]:
        """Return the terms of each of `texts`, separated by spaces. `texts` must not be empty."""
        self[_BOUNDARY_RUN] = _BOUNDARY_TERM
        joined_texts = (b" %b " % _BOUNDARY_RUN).join(map(str.encode, texts))
        runs = joined_texts.translate(subwords.SEPARATORS_TO_SPACES).split()
        return [
            _move_secondary_terms(terms) if _DELIMITER in terms else terms
            for terms in " ".join(map(self.__getitem__, runs)).split(_BOUNDARY_TERM)
        ]

    def pop_new_terms(self) -> set[str]:
        """Return the terms that are new since the last call."""
        new_terms, self._new_terms = self._new_terms - self._seen_terms, set()
        self._seen_terms |= new_terms
        if max(len(self), len(self._seen_terms)) > _MAX_CACHED_RUNS:
            self.clear()
            self._seen_terms.clear()
            self.was_cleared = True
        return new_terms

    def __missing__(self, run: bytes) -> str:
        text = run.decode()
        if self._language in COMPOUND_LANGUAGES and run.isalnum():
            terms = self._analyze_run(text)
        elif run.isdigit() or (run.isalpha() and (run[1:].islower() or run.isupper())):
            terms = text.lower()
            self._new_terms.add(terms)
        elif run.isalnum():
            segments = [word for _, _, word in subwords.split_identifier(text, 0)]
            terms = self._join_terms([text.lower()], segments)
        elif markers.is_marker(text):
            return text  # It needs no dictionary entry, and is too cheap to cache.
        elif (inner_run := run.strip(_EDGE_PUNCTUATION)) != run and run.isascii():
            terms = self[inner_run]
        else:
            terms = self._analyze_run(text)
        if len(run) <= _MAX_CACHED_RUN_BYTES:
            self[run] = terms
        return terms

    def _analyze_run(self, text: str) -> str:
        tokens, normalized_words = map(str.split, tokenizer.join_tokens(text))
        secondary_words = [word for _, _, word in subwords.find_run_subwords(text)]
        secondary_words += word_parts.list_text_parts(text, self._language)
        if normalized_words != tokens:
            secondary_words += sorted(set(normalized_words).difference(tokens))
        return self._join_terms(tokens, secondary_words)

    def _join_terms(self, tokens: list[str], secondary_words: list[str]) -> str:
        """Record the terms, and return `tokens`, then the secondary terms between delimiters."""
        secondary_terms = [SECONDARY_MARK + word for word in secondary_words]
        self._new_terms.update(tokens, secondary_terms)
        if not secondary_terms:
            return " ".join(tokens)
        return _DELIMITER.join([" ".join(tokens), " ".join(secondary_terms), ""])


def _move_secondary_terms(terms: str) -> str:
    """Move the parts of `terms` that are between delimiters to its end."""
    parts = terms.split(_DELIMITER)
    return " ".join(parts[::2] + parts[1::2])
