"""Parses a `pg_node_tree`, the text in which Postgres stores the analyzed query of a view."""

import re
from collections.abc import Iterator
from typing import Any

# As in Postgres's pg_strtok: a bracket, or a run of other characters with backslash escapes.
_TOKEN = re.compile(r"[(){}]|(?:[^ \n\t(){}\\]|\\.)+", re.DOTALL)

# Its fields by name, and its type under "". A value is a node, a list, a token, or None.
Node = dict[str, Any]


def parse_node_tree(text: str) -> Any:
    """Return the node, or the list of nodes, in `text`. A field keeps only its first token."""
    tokens = iter(_TOKEN.findall(text))
    return _parse_value(next(tokens), tokens)


def _parse_value(token: str, tokens: Iterator[str]) -> Any:
    if token == "(":
        return [_parse_value(item, tokens) for item in iter(tokens.__next__, ")")]
    if token != "{":
        return None if token == "<>" else token
    node: Node = {"": next(tokens)}
    for item in iter(tokens.__next__, "}"):
        if item.startswith(":"):  # Otherwise it is a byte of a constant.
            node[item[1:]] = _parse_value(next(tokens), tokens)
    return node
