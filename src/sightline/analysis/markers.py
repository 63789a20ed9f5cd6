"""Marker tokens, which index the facts about a text that its words do not express.

    Marker          Indexed for                              A query uses it to
    tag             each #hashtag and @mention               rank the document first
    title           the whole title                          rank the document first
    link            the target of each link in markup        match a pasted link
    trigram         each three characters of a `substring`   match a phrase of them
    accent          each accented word, on Meilisearch       rank the document first

A marker is a hash in the form of one word, and follows the text that is sent to an engine. So
every engine stores and finds it as it does any word, but no ordinary word or prefix matches it.
The hashes are a stored format: see `INDEX_FORMAT`.
"""

import re
from collections.abc import Iterable, Sequence

from xxhash import xxh3_64_hexdigest

from sightline.analysis import links, tokenizer

# A Latin letter that no tokenizer folds. The digits around the hash keep it from having subwords.
MARKER_PREFIX = "ǂ0x"
AMPERSAND_WORD = "and"
TRIGRAM_LENGTH = 3
_MARKERS = re.compile(rf"(?:{MARKER_PREFIX}[0-9a-f]{{17}} ?)++")
# The sign does not follow a word, as in an e-mail address, or a part of a link or an entity.
_TAG = re.compile(r"[#@](?<![\w#@&/=].)\w++(?:[-.]\w++)*+")
_MAX_TITLE_LENGTH = 300


def list_tag_markers(text: str) -> list[str]:
    """Return the marker of each distinct hashtag and mention in `text`."""
    return list(dict.fromkeys(map(_build_tag_marker, _TAG.findall(text))))


def build_title_marker(text: str) -> str:
    """Return the marker of a title with the words of `text`, and with the accents that it has."""
    return _build_title_marker(map(tokenizer.normalize_word, tokenizer.split_words(text)[1::2]))


def list_title_markers(title: str) -> list[str]:
    """Return the markers that find `title`, typed with its accents or with none."""
    if not 0 < len(title) <= _MAX_TITLE_LENGTH:
        return []
    unaccented = _build_title_marker(tokenizer.join_folded_words(title).split())
    return [unaccented] if title.isascii() else sorted({unaccented, build_title_marker(title)})


def build_accent_marker(word: str) -> str:
    """Return the marker of the normalized `word`, for an engine that folds its accents itself."""
    return _build_marker("accent", word)


def build_link_marker(tokens: Sequence[str]) -> str:
    """Return the marker of the links that start with `tokens`, after any scheme and www."""
    return _build_marker("link", *tokens)


def list_link_markers(target: str) -> list[str]:
    """Return the markers that find a link to `target`."""
    return list(map(build_link_marker, links.list_link_prefixes(target)))


def list_trigram_markers(characters: str) -> list[str]:
    """Return the marker of each trigram of the folded `characters`, in order."""
    starts = range(len(characters) - TRIGRAM_LENGTH + 1)
    return [_build_trigram_marker(characters[start : start + TRIGRAM_LENGTH]) for start in starts]


def list_substring_markers(text: str) -> list[str]:
    """Return the trigram markers of each line of `text`, ignoring its separators."""
    markers = []
    for line in text.split("\n"):
        if trigrams := list_trigram_markers("".join(tokenizer.tokenize(line))):
            markers += [*trigrams, _LINE_END_MARKER]
    return markers


def is_marker(token: str) -> bool:
    return token.startswith(MARKER_PREFIX) and _MARKERS.fullmatch(token) is not None


def split_off_markers(text: str) -> tuple[str, str]:
    """Return `text` without its trailing markers, and those. They need no analysis."""
    start = text.find(f" {MARKER_PREFIX}")
    if start < 0 or not _MARKERS.fullmatch(text, start + 1):
        return text, ""
    return text[:start], text[start:]


def _build_marker(*parts: str) -> str:
    return f"{MARKER_PREFIX}{xxh3_64_hexdigest(' '.join(parts).encode())}0"


def _build_title_marker(words: Iterable[str]) -> str:
    return _build_marker("title", *filter(AMPERSAND_WORD.__ne__, words))


@tokenizer.memoize
def _build_tag_marker(tag: str) -> str:
    return _build_marker(tag[0], *tokenizer.tokenize(tag[1:]))


@tokenizer.memoize
def _build_trigram_marker(trigram: str) -> str:
    return _build_marker("trigram", trigram)


_LINE_END_MARKER = _build_marker("line end")
