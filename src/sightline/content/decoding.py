"""Decodes text of unknown encoding."""

import regex

from sightline.content.passages import UnreadableContent

# Latin text has this if it is decoded in another alphabet's code page: Perchй for Perché.
_MIXED_SCRIPT_WORD = regex.compile(
    r"[a-z][\p{Cyrillic}\p{Greek}\p{Hebrew}\p{Arabic}\p{Thai}](?![^\W\x00-\x7f])"
)
_NON_ASCII = regex.compile(r"[^\x00-\x7f]")
_MAX_SAMPLE_BYTES = 200_000
# With fewer characters outside ASCII, the code pages of one alphabet are easily confused.
_MIN_EVIDENCE_CHARACTERS = 10


def decode_text(data: bytes) -> str:
    """Return `data` as text. Raises `UnreadableContent` if it is binary."""
    return data.decode(detect_encoding(data), errors="replace")


def detect_encoding(data: bytes) -> str:
    """Return the name of the encoding of `data`. Raises `UnreadableContent` if it is binary."""
    if not (encodings := _list_encodings(data)):
        raise UnreadableContent("The content is binary data, not text.")
    if _is_unicode(encodings[0]) or data.isascii():
        return encodings[0]
    # Time stamps and other ASCII lines would dilute the statistics.
    lines = b"\n".join(line for line in data.splitlines() if not line.isascii())
    sample = lines[:_MAX_SAMPLE_BYTES]
    candidates = (name for name in _list_encodings(lines) if not _mixes_scripts(sample, name))
    return next(candidates, encodings[0])


def is_uncertain(text: str, encoding: str) -> bool:
    """Return whether `text` has too few characters to confirm its detected `encoding`."""
    return not (_is_unicode(encoding) or text.isascii()) and (
        len(_NON_ASCII.findall(text)) < _MIN_EVIDENCE_CHARACTERS
    )


def _list_encodings(data: bytes) -> list[str]:
    """Return the possible encodings of `data`, the most probable first."""
    import chardet

    results = chardet.detect_all(
        data,
        ignore_threshold=True,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=len(data) + 1,
        prefer_superset=True,
    )
    return [encoding for result in results if (encoding := result["encoding"])]


def _is_unicode(encoding: str) -> bool:
    return encoding.lower().startswith("utf")


def _mixes_scripts(data: bytes, encoding: str) -> bool:
    """Return whether `encoding` puts many of the non-ASCII letters of `data` in Latin words."""
    text = data.decode(encoding, errors="replace")
    return 10 * len(_MIXED_SCRIPT_WORD.findall(text)) > len(_NON_ASCII.findall(text))
