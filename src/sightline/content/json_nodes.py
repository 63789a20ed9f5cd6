"""Decodes a rich-text document that is stored as JSON, and validates the shape of its nodes."""

import json
from typing import Any

from sightline.content.passages import UnreadableContent

MAX_NODE_DEPTH = 100

Node = dict[str, Any]


def decode_json(source: str) -> Any:
    """Return the value of the JSON `source`, or None if it is blank."""
    if not (source := source.removeprefix("\ufeff")).strip():
        return None
    try:
        # Unlike faster parsers, this accepts the lone surrogates that JSON.stringify can write.
        return json.loads(source, strict=False)
    except ValueError as error:  # It has the cause and position, but no content.
        raise UnreadableContent(f"The document is not valid JSON: {error}.") from None
    except RecursionError:
        raise _build_depth_error() from None


def get_object(node: Node, key: str) -> Node:
    """Return `node[key]` if it is an object, and else an empty one."""
    return value if isinstance(value := node.get(key), dict) else {}


def get_nodes(node: Node, key: str, depth: int) -> list[Node]:
    """Return the list of objects `node[key]`, which is optional. `depth` is that of `node`."""
    children = node.get(key)
    if children is None:
        return []
    if not (isinstance(children, list) and all(isinstance(child, dict) for child in children)):
        raise UnreadableContent(f'The document has a "{key}" that is not a list of objects.')
    validate_depth(depth)
    return children


def get_string(node: Node, key: str) -> str:
    """Return the required string `node[key]`."""
    if not isinstance(value := node.get(key), str):
        raise UnreadableContent(f'The document has a node whose "{key}" is not a string.')
    return value


def validate_depth(depth: int) -> None:
    """Reject a node at `depth` if its children would be too deep."""
    if depth >= MAX_NODE_DEPTH:
        raise _build_depth_error()


def _build_depth_error() -> UnreadableContent:
    return UnreadableContent(f"The document is nested more than {MAX_NODE_DEPTH} levels deep.")
