"""Converts the JSON documents of ProseMirror (and so Tiptap), Lexical and Quill to HTML.

Applications define their own node types, so an unknown node is not an error: its children are read.
Each function raises `UnreadableContent` if its document is malformed.
"""

from typing import Any

from sightline.content.html_fragments import build_block, build_embed, build_link, escape_text
from sightline.content.json_nodes import (
    Node,
    decode_json,
    get_nodes,
    get_object,
    get_string,
    validate_depth,
)
from sightline.content.passages import UnreadableContent

_PROSEMIRROR_LINE_BREAKS = ("hardBreak", "hard_break", "hardbreak", "br")
_LEXICAL_BLOCK_ELEMENTS = ("list", "paragraph", "quote", "code", "table", "heading")
_LEXICAL_INLINE_ELEMENTS = ("link", "autolink", "mark", "overflow")


def convert_prosemirror_to_html(source: str) -> str:
    if (document := _decode_document(source)) is None:
        return ""
    if not (isinstance(document, dict) and "type" in document):
        raise UnreadableContent('A ProseMirror document must be a JSON object with "type".')
    return _render_prosemirror_node(document, 1, is_inline=False)


def convert_lexical_to_html(source: str) -> str:
    if (document := _decode_document(source)) is None:
        return ""
    if not (isinstance(document, dict) and (root := _get_lexical_root(document))):
        raise UnreadableContent('A Lexical document must be a JSON object with "root".')
    return _render_lexical_node(root, 1, has_text_sibling=False)


def convert_quill_to_html(source: str) -> str:
    if (document := _decode_document(source)) is None:
        return ""
    delta = {"ops": document} if isinstance(document, list) else document
    if not (isinstance(delta, dict) and "ops" in delta):
        raise UnreadableContent('A Quill delta must be a JSON list, alone or under "ops".')
    return _render_quill_operations(get_nodes(delta, "ops", 1), 1)


def _decode_document(source: str) -> Any:
    """Return the document in `source`, which may be encoded twice, or None if it is empty."""
    document = decode_json(source)
    if isinstance(document, str):
        document = decode_json(document)
    return None if document in ({}, []) else document


def _render_prosemirror_node(node: Node, depth: int, is_inline: bool) -> str:
    node_type, attributes = get_string(node, "type"), get_object(node, "attrs")
    if children := get_nodes(node, "content", depth):
        # A node's children are either all inline or all blocks.
        has_text = any("text" in child for child in children)
        html = "".join([_render_prosemirror_node(c, depth + 1, has_text) for c in children])
        if not is_inline:
            html = build_block(html, attributes.get("level", 1) if node_type == "heading" else None)
        elif "note" in node_type.lower():  # A footnote is no part of the word that cites it.
            html = build_embed() + html + build_embed()
    elif node.get("text") is not None:
        html = escape_text(get_string(node, "text"))
    else:
        html = _render_prosemirror_leaf(node_type, attributes)
    hrefs = (get_object(mark, "attrs").get("href") for mark in get_nodes(node, "marks", 0))
    return build_link(next(filter(None, hrefs), None), html)


def _render_prosemirror_leaf(node_type: str, attributes: Node) -> str:
    get = attributes.get
    if node_type in _PROSEMIRROR_LINE_BREAKS:
        return "<br>"
    if node_type == "mention" and not get("text"):
        user_id = str(get("id")) if isinstance(get("id"), int) else get("id")
        return build_embed(get("label"), user_id, prefix=get("mentionSuggestionChar") or "@")
    if node_type == "emoji" and isinstance(name := get("name"), str):
        return build_embed(f":{name}:")
    embed = build_embed(get("alt"), get("text"), get("label"), get("latex"))
    is_image = "image" in node_type.lower()
    return embed if is_image else build_link(get("href") or get("url") or get("src"), embed)


def _get_lexical_root(editor: Node) -> Node:
    """Return the root node of a serialized editor or editor state."""
    return get_object(get_object(editor, "editorState") or editor, "root")


def _render_lexical_node(node: Node, depth: int, has_text_sibling: bool) -> str:
    node_type, get = get_string(node, "type"), node.get
    if node_type == "linebreak":
        return "<br>"
    if node_type == "tab":
        return "\t"
    if get("text") is not None and not get("children"):
        return escape_text(get_string(node, "text"))
    nested_nodes = [*get_object(node, "$slots").values()]
    if get("showCaption") or node_type == "sticky":
        nested_nodes += filter(None, [_get_lexical_root(get_object(node, "caption"))])
    # A block of Payload CMS can have a whole editor in any of its fields.
    editors = (field for field in get_object(node, "fields").values() if isinstance(field, dict))
    nested_nodes += filter(None, map(_get_lexical_root, editors))
    children = get_nodes({"$slots": nested_nodes or None}, "$slots", depth)
    children += get_nodes(node, "children", depth)
    has_text = any("text" in child for child in children)
    html = "".join([_render_lexical_node(child, depth + 1, has_text) for child in children])
    if not get("children"):
        return _render_lexical_decorator(node_type, node) + html
    is_inline = has_text_sibling and node_type not in _LEXICAL_BLOCK_ELEMENTS
    if is_inline or node_type in _LEXICAL_INLINE_ELEMENTS:
        # Payload CMS keeps a link's attributes under "fields".
        return build_link(get("url") or get_object(node, "fields").get("url"), html)
    is_heading = node_type.endswith("heading")
    return build_block(html, escape_text(get("tag", "h1"))[1:] if is_heading else None)


def _render_lexical_decorator(node_type: str, node: Node) -> str:
    get = node.get
    if node_type == "poll":
        options = [option.get("text") for option in get_nodes(node, "options", 0)]
        return "".join(build_block(escape_text(text)) for text in (get("question"), *options))
    if "trigger" in node:  # A mention of lexical-beautiful-mentions.
        return build_embed(get("value"), prefix=get("trigger"))
    return build_embed(get("altText"), get("alt"), get("equation"))


def _render_quill_operations(operations: list[Node], depth: int) -> str:
    blocks: list[str] = []
    line: list[str] = []
    for operation in operations:
        inserted, attributes = operation.get("insert"), get_object(operation, "attributes")
        link_target = attributes.get("link")
        if inserted == 1:  # Before Quill 1.0, an embed had only attributes.
            inserted = {}
        if isinstance(inserted, dict):
            line.append(build_link(link_target, _render_quill_embed(inserted, attributes, depth)))
        elif isinstance(inserted, str):
            # The attributes of a newline are those of the line that it ends.
            for index, text in enumerate(inserted.split("\n")):
                if index and line:
                    blocks.append(build_block("".join(line), attributes.get("header")))
                    line.clear()
                if text:
                    line.append(build_link(link_target, escape_text(text)))
                    link_target = None  # Repeating it on each line would take quadratic space.
        else:
            raise UnreadableContent(
                'Each operation of a Quill document must have a string or an object as "insert". '
                'A delta with "retain" or "delete" is a change, not a document.'
            )
    return "".join([*blocks, build_block("".join(line))])


def _render_quill_embed(embed: Node, attributes: Node, depth: int) -> str:
    if mention := get_object(embed, "mention"):
        prefix = mention.get("denotationChar", "@")
        return build_embed(mention.get("value"), mention.get("name"), prefix=prefix)
    if cells := get_object(get_object(embed, "table-embed"), "cells"):
        validate_depth(depth)
        # A key is "row:column". Numbers of equal length sort as their digits do.
        positions = sorted(cells, key=lambda key: [(len(part), part) for part in key.split(":")])
        contents = [get_nodes(get_object(cells, key), "content", depth) for key in positions]
        return "".join([_render_quill_operations(content, depth + 1) for content in contents])
    labels = attributes.get("alt"), get_object(embed, "image").get("alt"), embed.get("formula")
    return build_embed(*labels) + build_link(embed.get("video"))
