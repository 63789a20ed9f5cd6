"""Render commented TOML. The output is printable, whatever the names in the database contain."""

import textwrap
from collections.abc import Iterable
from typing import NamedTuple

import tomlkit
from tomlkit.items import Item

_LINE_WIDTH = 100


class TomlEntry(NamedTuple):
    """A key and its value, with the comment above them."""

    key: str
    value: object
    comment: str = ""
    is_commented_out: bool = False


class MultilineSql(tuple[str, ...]):
    """The lines of a query, rendered as one string."""


class CommentedOutArray(list[tuple[str, object]]):
    """An array whose items are all commented out, each below its description."""


def render_comment(text: str) -> str:
    """Return `text` as wrapped comment lines."""
    lines = textwrap.wrap(_escape_unprintable(text), _LINE_WIDTH - 2, break_on_hyphens=False)
    return "".join(f"# {line}\n" for line in lines)


def render_table(name: str, entries: Iterable[TomlEntry]) -> str:
    """Return the table `name`, which must be a dotted bare key, with `entries`."""
    lines = [f"[{name}]\n"]
    for entry in entries:
        value = _render_value(entry.value)
        prefix = "# " if entry.is_commented_out else ""
        lines.append(f"{render_comment(entry.comment)}{prefix}{entry.key} = {value}\n")
    return "".join(lines)


def _render_value(value: object) -> str:
    if isinstance(value, CommentedOutArray):
        items = (f"{render_comment(text)}# {_render_value(item)},\n" for text, item in value)
        return f"[\n{textwrap.indent(''.join(items), '  ')}]"
    # tomlkit escapes only ASCII control characters. Any others are inside basic strings.
    return "\n".join(map(_escape_unprintable, _build_item(value).as_string().split("\n")))


def _build_item(value: object) -> Item:
    """Return `value` as a tomlkit item, with literal strings wherever they avoid escapes."""
    match value:
        case MultilineSql() if len(value) > 1 and all(_is_literal(line, "'''") for line in value):
            text = "".join(f"  {line}\n" for line in value)
            return tomlkit.string(f"\n{text}", literal=True, multiline=True, escape=False)
        case MultilineSql():
            return _build_item(" ".join(value))
        case str():
            return tomlkit.string(value, literal='"' in value and _is_literal(value, "'"))
        case dict():
            table = tomlkit.inline_table()
            table.update({key: _build_item(item) for key, item in value.items()})
            return table
        case list():
            array = tomlkit.array()
            array.extend(map(_build_item, value))
            return array.multiline(any(isinstance(item, dict) for item in value))
        case bool():
            return tomlkit.item(value)
    raise TypeError(f"cannot render a value of type {type(value).__name__}")


def _is_literal(text: str, delimiter: str) -> bool:
    """Return whether `text` can be written between two `delimiter`s with no escapes."""
    return text.isprintable() and delimiter not in text


def _escape_unprintable(text: str) -> str:
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in text)
