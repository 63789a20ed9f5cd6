"""Builds rich-text documents and subtitle files."""

import json


def build_prosemirror_text(text, **fields):
    return {"type": "text", "text": text, **fields}


def build_prosemirror_node(node_type, *children, **attributes):
    """Return a ProseMirror node. A string in `children` is a text node."""
    content = [build_prosemirror_text(c) if isinstance(c, str) else c for c in children]
    return {"type": node_type, "attrs": attributes} | ({"content": content} if content else {})


def build_lexical_node(node_type, *children, **fields):
    """Return a Lexical node. A string in `children` is a text node."""
    nodes = [
        {"type": "text", "text": c, "format": 0} if isinstance(c, str) else c for c in children
    ]
    return {"type": node_type, "version": 1, **fields} | ({"children": nodes} if nodes else {})


def build_rich_text(format, heading, plain_text, bold_text):
    """Return JSON for `heading` above a paragraph of `plain_text` and then `bold_text`."""
    if format == "prosemirror":
        node = build_prosemirror_node
        bold = build_prosemirror_text(bold_text, marks=[{"type": "bold"}])
        document = node(
            "doc", node("heading", heading, level=2), node("paragraph", plain_text, bold)
        )
    elif format == "lexical":
        node = build_lexical_node
        paragraph = node("paragraph", plain_text, node("text", text=bold_text, format=1))
        document = {"root": node("root", node("heading", heading, tag="h2"), paragraph)}
    elif format == "quill":
        document = {
            "ops": [
                {"insert": heading},
                {"insert": "\n", "attributes": {"header": 2}},
                {"insert": plain_text},
                {"insert": bold_text, "attributes": {"bold": True}},
                {"insert": "\n"},
            ]
        }
    else:
        document = {
            "blocks": [
                {"type": "header", "text": {"type": "plain_text", "text": heading}},
                {
                    "type": "section",
                    "text": {"type": "mrkdwn", "text": f"{plain_text}*{bold_text}*"},
                },
            ]
        }
    return json.dumps(document)


def build_substation(*events):
    """Return an ASS file with the lines `events`."""
    header = (
        "[Script Info]\nTitle: Storm\nScriptType: v4.00+\n\n"
        "[V4+ Styles]\nFormat: Name, Fontname, Fontsize\nStyle: Default,Arial,large\n\n[Events]\n"
        "Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text\n"
    )
    return header + "\n".join(events)


def build_dialogue(start, end, text):
    return f"Dialogue: 0,{start},{end},Default,Actor,0,0,0,,{text}"


def build_ttml(paragraphs, parameters=""):
    """Return a TTML file whose `div` has `paragraphs`, with the attributes `parameters` on `tt`."""
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n<!-- Exported. -->\n'
        '<tt xmlns="http://www.w3.org/ns/ttml" xmlns:ttp="http://www.w3.org/ns/ttml#parameter" '
        f'xmlns:tts="http://www.w3.org/ns/ttml#styling" {parameters}>\n'
        f"<head><metadata>Storm</metadata></head><body><div>{paragraphs}</div></body></tt>"
    )
