"""Converts Slack's mrkdwn, and its messages with Block Kit blocks, to HTML.

`*read* <https://example.org|the plan>, <!here>` is displayed as `read the plan, @here`.
"""

import re

from sightline.content.html_fragments import build_block, build_embed, build_link, escape_text
from sightline.content.json_nodes import Node, decode_json, get_nodes, get_object
from sightline.content.passages import UnreadableContent

_CODE = re.compile(r"```((?:[^`]|`(?!``))++)```|`([^`\n]++)`")
# A mention, a command or a link. Any other "<" is text, which Slack would have escaped.
_CONTROL_SEQUENCE = re.compile(r"<((?:[@#!]|[a-z][a-z0-9+.-]*+:(?!:))[^<>|\n]++)(?:\|([^<>]*+))?>")
_EMPHASIS_PATTERNS = [
    re.compile(rf"(?<![^\W_]|{marker}){marker}(?=\S)([^{marker}\n]++)(?<=\S){marker}(?![^\W_])")
    for marker in ("_", r"\*", "~")
]
_ESCAPED_MARKERS = {ord(marker): f"&#{ord(marker)};" for marker in "_*~"}
_QUOTE_MARKER = re.compile(r"^(?:&gt;){1,3} ?", re.MULTILINE)
_EMPTY_MARKUP = re.compile('</?div>|<img alt="">')
_BLANK_LINE = re.compile(r"\n[^\S\n]*+\n")

# By the type of a rich-text element: the prefix and the key of its text.
_REFERENCE_ELEMENTS = {
    "user": ("@", "user_id"),
    "usergroup": ("@", "usergroup_id"),
    "broadcast": ("@", "range"),
    "channel": ("#", "channel_id"),
    "date": ("", "fallback"),
}
_ATTACHMENT_TEXT_KEYS = ("pretext", "author_name", "title", "text", "value", "footer")


def convert_mrkdwn_to_html(mrkdwn: str) -> str:
    """Return `mrkdwn` as HTML. Malformed `mrkdwn` is accepted."""
    text, *parts = _CODE.split(mrkdwn)
    fragments = [_render_control_sequences(text)]
    for code_block, inline_code, text in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        tag = "pre" if code_block else "code"
        code = _render_control_sequences(code_block or inline_code).translate(_ESCAPED_MARKERS)
        fragments += (f"<{tag}>", code.replace("\n", "&#10;"), f"</{tag}>")
        fragments.append(_render_control_sequences(text))
    html = "".join(fragments)
    for pattern in _EMPHASIS_PATTERNS:
        html = pattern.sub(r"\1", html)
    return _BLANK_LINE.sub("<hr>", _QUOTE_MARKER.sub("", html))


def convert_slack_json_to_html(source: str) -> str:
    """Return the JSON `source` as HTML: a string of mrkdwn, a message, or a list of blocks.

    Raises `UnreadableContent` if it is none of them.
    """
    message = decode_json(source)
    if message is None or message == {}:
        return ""
    if not isinstance(message, dict):
        message = {"text" if isinstance(message, str) else "blocks": message}
    if not message.keys() & {"text", "blocks", "attachments"}:
        raise UnreadableContent('A Slack message must have "text", "blocks" or "attachments".')
    html = _apply_fallback(_render_blocks(message, "blocks", 1), message.get("text"))
    return html + "".join(map(_render_attachment, get_nodes(message, "attachments", 1)))


def _render_control_sequences(text: str) -> str:
    text, *parts = _CONTROL_SEQUENCE.split(text)
    fragments = [escape_text(_decode_entities(text))]
    for target, label, text in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        html = _render_control_sequence(_decode_entities(target), _decode_entities(label or ""))
        fragments += (html.translate(_ESCAPED_MARKERS), escape_text(_decode_entities(text)))
    return "".join(fragments)


def _render_control_sequence(target: str, label: str) -> str:
    sigil = target[0]
    if sigil not in "@#!":
        return build_link(target, escape_text(label or target.removeprefix("mailto:")))
    name, *arguments = target[1:].split("^")
    if sigil == "!" and name == "date":  # The arguments are a timestamp, a format and a link.
        return build_link("".join(arguments[2:3]), build_embed(label))
    prefix = "#" if sigil == "#" else "@"
    return build_embed(label.removeprefix(prefix), *arguments, name, prefix=prefix)


def _decode_entities(text: str) -> str:
    """Decode the only three entities that Slack uses."""
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def _render_mrkdwn_block(mrkdwn: object) -> str:
    return build_block(convert_mrkdwn_to_html(mrkdwn)) if isinstance(mrkdwn, str) else ""


def _render_attachment(attachment: Node) -> str:
    parts = [attachment, *get_nodes(attachment, "fields", 2)]
    texts = [part.get(key) for part in parts for key in _ATTACHMENT_TEXT_KEYS]
    html = "".join(map(_render_mrkdwn_block, texts)) + _render_blocks(attachment, "blocks", 2)
    return _apply_fallback(html, attachment.get("fallback")) + build_link(
        attachment.get("title_link")
    )


def _apply_fallback(html: str, fallback: object) -> str:
    """Return `html`, or if it has no text the mrkdwn `fallback`, which notifications show."""
    return html if _EMPTY_MARKUP.sub("", html) else _render_mrkdwn_block(fallback)


def _render_blocks(parent: Node, key: str, depth: int) -> str:
    return "".join([_render_block(block, depth + 1) for block in get_nodes(parent, key, depth)])


def _render_block(block: Node, depth: int) -> str:
    """Return the HTML of a block, a block element or a text object."""
    block_type, text = escape_text(block.get("type")), block.get("text")
    if block_type in ("mrkdwn", "markdown"):
        return _render_mrkdwn_block(text)
    if block_type in ("plain_text", "raw_text"):
        return build_block(escape_text(text))
    if block_type in ("text", "link"):
        return build_link(block.get("url"), escape_text(text or block.get("url")))
    if block_type == "emoji":
        return f":{escape_text(block.get('name'))}:"
    if block_type in _REFERENCE_ELEMENTS:
        prefix, key = _REFERENCE_ELEMENTS[block_type]
        return build_embed(block.get(key), prefix=prefix)
    if block_type == "header":
        return build_block(escape_text(get_object(block, "text").get("text")), 1)
    children = [get_object(block, "title"), get_object(block, "text")]
    for key in ("fields", "elements"):
        children += get_nodes(block, key, depth)
    for row in rows if isinstance(rows := block.get("rows"), list) else ():
        children += get_nodes({"rows": row}, "rows", depth)
    html = _render_blocks({"elements": [*filter(None, children)]}, "elements", depth)
    return build_block(html + build_embed(block.get("alt_text")))
