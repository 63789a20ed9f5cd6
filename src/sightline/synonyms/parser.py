"""Parses a dictionary file into entries. Any error rejects the whole file."""

import json
import reprlib
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from sightline.errors import BadDictionary, quote_value, suggest_name
from sightline.synonyms import model

MAX_DICTIONARY_BYTES = 4_000_000

# A file, its content as bytes or text, or that content already parsed.
DictionarySource = Path | bytes | str | Sequence[Any] | Mapping[str, Any]
# As JSON, with every term trimmed and `to` always a list.
Entry = list[str] | dict[str, Any]

_FORMAT_HINT = 'Write [["quiz", "test"], {"from": "roi", "to": ["return on investment"]}].'
_ENTRY_KEYS = ("from", "to")
_DICTIONARY_KEYS = ("tenant", "version", "publishedAt", "failure", "entries")

# Unlike repr, it takes bounded time for a large or deeply nested entry.
_bounded_repr = reprlib.Repr()
_bounded_repr.maxlevel, _bounded_repr.maxstring = 3, 60


def parse_entries(source: DictionarySource) -> list[Entry]:
    """Return the normalized entries of `source`, or raise `BadDictionary` for its first error."""
    document = _parse_json(_read_text(source))
    if not (isinstance(document, list) or (isinstance(document, dict) and "entries" in document)):
        raise BadDictionary(
            f"a dictionary is a JSON list, not {_format_value(document)}.", _FORMAT_HINT
        )
    try:
        validated = model.FILE_ADAPTER.validate_python(document)
    except ValidationError as error:
        # A misspelled key also causes a "missing" error, which is less informative.
        detail = min(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
        raise _convert_validation_error(
            detail, document["entries"] if isinstance(document, dict) else document
        ) from None
    return [
        _normalize_entry(entry)
        for entry in (validated if isinstance(validated, list) else validated.entries)
    ]


def build_entry_error(
    number: int, entry: object, problem: str, hint: str | None = None
) -> BadDictionary:
    """Return the error for `entry`, which is at the 1-based position `number`."""
    return BadDictionary(f"entry {number}, {_format_value(entry)}: {problem}.", hint)


def _format_value(value: object) -> str:
    """Return a repr of `value` that has at most 120 characters."""
    text = _bounded_repr.repr(value)
    return text if len(text) <= 120 else f"{text[:117]}..."


def _read_text(source: DictionarySource) -> str:
    """Return `source` as JSON text, enforcing the size limit and UTF-8."""
    if isinstance(source, Path):
        try:
            with source.open("rb") as file:
                source = file.read(MAX_DICTIONARY_BYTES + 1)
        except OSError as error:
            raise BadDictionary(
                f"cannot read {quote_value(str(source))}: {error.strerror}."
            ) from None
    elif not isinstance(source, bytes | str):
        try:
            source = json.dumps(source, ensure_ascii=False)
        except (TypeError, ValueError, RecursionError) as error:
            raise BadDictionary(f"the dictionary cannot be written as JSON: {error}.") from None
    if (
        len(source.encode(errors="replace") if isinstance(source, str) else source)
        > MAX_DICTIONARY_BYTES
    ):
        raise BadDictionary(f"the dictionary is larger than {MAX_DICTIONARY_BYTES:,} bytes.")
    try:
        return source if isinstance(source, str) else source.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        message = f"line {line} of the dictionary is not UTF-8."
        raise BadDictionary(message, "Save it as UTF-8.") from None


def _parse_json(text: str) -> Any:
    try:
        # int raises on thousands of digits. As a float, the number fails validation in its entry.
        return json.loads(
            text,
            object_pairs_hook=_mark_duplicate_key,
            parse_int=lambda digits: int(digits) if len(digits) < 20 else float(digits),
        )
    except json.JSONDecodeError as error:
        excerpt = quote_value(text[max(error.pos - 30, 0) : error.pos + 30])
        location = f"line {error.lineno}, column {error.colno}, near {excerpt}"
        message = f"the dictionary is not JSON at {location}: {error.msg.removesuffix(' at')}."
        raise BadDictionary(message, _FORMAT_HINT) from None
    except RecursionError:
        raise BadDictionary("the dictionary is nested too deeply.", _FORMAT_HINT) from None


def _mark_duplicate_key(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a JSON object from `pairs`, adding a renamed copy of any duplicate key.

    The json module would keep only its last value. The copy fails validation as an unknown key.
    """
    # No valid object has this many keys, and pydantic would build an error for each one.
    pairs = pairs[:10]
    members = dict(pairs)
    if len(members) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        members[f"{key} (repeated)"] = members[key]
    return members


def _normalize_entry(entry: list[str] | model.OneWay) -> Entry:
    if isinstance(entry, list):
        return [term.strip() for term in entry]
    target_terms = [entry.to] if isinstance(entry.to, str) else entry.to
    return {"from": entry.source_term.strip(), "to": [term.strip() for term in target_terms]}


def _convert_validation_error(detail: ErrorDetails, entries: Any) -> BadDictionary:
    """Return the `BadDictionary` for the pydantic error `detail` in `entries`."""
    index = next((step for step in detail["loc"] if isinstance(step, int)), None)
    if index is not None:
        return build_entry_error(index + 1, entries[index], *_describe_entry_error(detail))
    if detail["type"] == "too_long":
        problem = (
            f"a dictionary may have {model.MAX_ENTRIES:,} entries, and this has {len(entries):,}"
        )
        return build_entry_error(model.MAX_ENTRIES + 1, entries[model.MAX_ENTRIES], problem)
    key = str(detail["loc"][-1])
    if detail["type"] == "extra_forbidden":
        return BadDictionary(
            f"unknown key {quote_value(key)}.", suggest_name(key, _DICTIONARY_KEYS)
        )
    return BadDictionary(
        f"{quote_value(key)}: {detail['msg'].removeprefix('Input ')}.", _FORMAT_HINT
    )


def _describe_entry_error(detail: ErrorDetails) -> tuple[str, str | None]:
    """Return the message and the hint for the pydantic error `detail` in one entry."""
    value, key = _format_value(detail["input"]), str(detail["loc"][-1])
    match detail["type"]:
        case "extra_forbidden" if key.endswith(" (repeated)"):
            return f"the key {quote_value(key.removesuffix(' (repeated)'))} is given twice", None
        case "extra_forbidden":
            return f"unknown key {quote_value(key)}", suggest_name(key, _ENTRY_KEYS)
        case "missing":
            return f"{key!r} is missing", _FORMAT_HINT
        case "too_short" if "to" in detail["loc"]:
            return "'to' is empty", None
        case "too_short":
            return "it needs at least two terms", None
        case "too_long":
            return f"it lists more than {model.MAX_ENTRY_TERMS} terms", None
        case "string_too_short":
            return "a term is empty", None
        case "string_too_long":
            return f"{value} is longer than {model.MAX_TERM_CHARACTERS} characters", None
        case "string_pattern_mismatch" | "string_unicode":
            return f"{value} contains a NUL or a lone surrogate", None
        case "union_tag_invalid" if isinstance(detail["loc"][-1], int):
            return "an entry is a list of terms, or an object with 'from' and 'to'", _FORMAT_HINT
        case _:
            return f"a term is a string, not {value}", None
