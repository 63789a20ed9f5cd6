"""Removes site generators' extensions from Markdown: front matter, imports, components, anchors.

`<Tip title="Careful">Save *first*.</Tip>` becomes the paragraphs `Careful` and `Save *first*.` Code
is preserved, and so is anything ambiguous, such as `Vec<String>`.
"""

import re
from textwrap import dedent

from sightline.content.markup import HTML_TAGS

_FRONT_MATTER = re.compile(
    r"""\A\s*+(---|\+\+\+)[ \t]*+\n
        (?=(?:[ \t]*+(?:\#.*+)?\n)*+ ["']?[\w.-]++["']?[ \t]*+[:=])
        (?:.*+\n)*? (?:\1|\.\.\.)[ \t]*+$""",
    re.VERBOSE | re.MULTILINE,
)
_STRING = r"""(?:"(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+'|`(?:[^`\\]++|\\.)*+`)"""


def _build_expression_pattern(depth: int) -> str:
    """Return a regex for braces nested to `depth`. It matches unclosed ones, to stay linear."""
    nested_pattern = f"|{_build_expression_pattern(depth - 1)}" if depth else ""
    return rf"""\{{(?:[^{{}}"'`\\]++|{_STRING}|\\.?|["'`]{nested_pattern})*+\}}?"""


_EXPRESSION = _build_expression_pattern(depth=8)
_NAME = r"[A-Za-z][\w.:-]*+"
_VALUE = rf"""(?:"[^"]*+"|'[^']*+'|{_EXPRESSION}|[\w.%-]++)"""
_SYNTAX = re.compile(
    rf"""
      ^(?P<nested>(?:[ \t>]|[-*+][ ]|\d++[.)][ ])++)? (?P<fence>`{{3,}}+(?!.*`)|~{{3,}}+) .*+
        (?:\n.*+)*? (?:\n(?(nested)[ \t>]*+|[ ]{{0,3}})(?P=fence)[`~]*+[ \t]*+$|\Z)
    | ``(?:[^`\n]++|`(?!`))++`` | `[^`\n]++` | `++ | \\.
    | (?P<hidden>
        ^import[ ] (?:(?:\w++,[ ]*+)?(?:\w++|\*[ ]as[ ]\w++|\{{[\w\s,]*+\}})[ ]from[ ])?
          ["'][^"'\n]++["'];?[ \t]*+$
      | ^export[ ] (?:(?:const|let|var)[ ]\w++[ ]*+=|(?:default[ ])?function[ ]\w++\()
          (?:[^\n{{]++|{_EXPRESSION}|\n(?![ \t]*+$))*+
      | ^[ \t>]*+ \{{(?:\#if[ ]|:else|/if)[^{{}}\n]*+\}}
      | ^[ \t]*+ :::++(?:\w++|$)
      )
    | (?P<comment>\{{/\*(?:[^*]++|\*(?!/))*+(?P<comment_end>\*/\}})?)
    | (?P<anchor>\[\[[^\[\]\n]++\]\]|\{{\#[^{{}}\n]++\}}) (?=[ \t\#]*+$)
    | <(?P<slash>/?)(?P<name>{_NAME})
        (?P<props>(?:\s*+(?:{_NAME}(?:\s*+=\s*+{_VALUE})?|{_EXPRESSION}))*+)
        (?:\s*+(?P<tag_end>/?>))?
    """,
    re.VERBOSE | re.MULTILINE,
)
_CLOSING_TAG = re.compile(rf"</({_NAME})\s*+>")
_EXPRESSION_PROP = re.compile(rf"""("[^"]*+"|'[^']*+')|=?{_EXPRESSION}""")
# A quiz displays the `text` of its choices, but not the answer or its explanation.
_VISIBLE_PROP = re.compile(
    rf"(\b(?:(?:title|caption|description|text|alt)\s*+[=:]|label=)\s*+\{{?)?({_STRING})|\\."
)
_ESCAPED_QUOTE = re.compile(r"""\\(["'])""")
_HEADING_START = re.compile(r"[ >]*+#{1,6}[ \t]++\S")
_UNDERLINE = re.compile(r"[ \t]*+\n {0,3}(?:=++|-++)[ \t]*+$", re.MULTILINE)
_CODE_INDENT = 4


def strip_mdx(mdx: str) -> str:
    """Return `mdx` as plain Markdown. Its line endings must be line feeds."""
    mdx = _FRONT_MATTER.sub("", mdx)
    closed_tags = set(_CLOSING_TAG.findall(mdx))
    blocks: list[str] = []
    pending: list[str] = []  # text since the last component that starts a line
    open_blocks: list[str] = []
    offset = 0
    for match in _SYNTAX.finditer(mdx):
        if not match.lastgroup or match["fence"]:
            continue
        preceding_text = mdx[offset : match.start()]
        name = match["name"]
        if not name or name in HTML_TAGS or not _is_component(match, closed_tags):
            pending += (preceding_text, _strip_extension(match))
        else:
            indent = _measure_indent(preceding_text, starts_line=not offset)
            visible_props = _extract_visible_props(match["props"])
            ends_block = bool(match["slash"]) and open_blocks[-1:] == [name]
            if indent is None and not ends_block:
                pending += (preceding_text, "".join(f" {text} " for text in visible_props))
            elif not open_blocks and (indent or 0) >= _CODE_INDENT:
                pending += (preceding_text, match[0])
            else:
                # The indentation of a component's children does not make them a code block.
                children = "".join([*pending, preceding_text])
                blocks += (dedent(children) if open_blocks else children, *visible_props)
                pending.clear()
                if ends_block:
                    open_blocks.pop()
                elif not match["slash"] and match["tag_end"] == ">":
                    open_blocks.append(name)
        offset = match.end()
    return "\n\n".join([*blocks, "".join([*pending, mdx[offset:]])])


def _is_component(tag: re.Match[str], closed_tags: set[str]) -> bool:
    """Return whether `tag` is self-closing, or has its name in `closed_tags`."""
    if tag["tag_end"] == "/>":
        return ":" not in tag["name"]  # <https://example.com/> is a link
    return bool(tag["tag_end"]) and tag["name"] in closed_tags


def _measure_indent(preceding_text: str, starts_line: bool) -> int | None:
    """Return the indent of the tag after `preceding_text`, or None if it is not first on its
    line.
    """
    _, newline, margin = preceding_text.rpartition("\n")
    return len(margin.expandtabs(4)) if (newline or starts_line) and not margin.strip() else None


def _extract_visible_props(props: str) -> list[str]:
    """Return the string values in `props` that a component displays, such as its title."""
    return [
        _ESCAPED_QUOTE.sub(r"\1", text[1:-1]) for key, text in _VISIBLE_PROP.findall(props) if key
    ]


def _strip_extension(match: re.Match[str]) -> str:
    """Return the Markdown that remains of `match`, which is not a component."""
    if match["hidden"] or match["comment_end"] or (match["anchor"] and _is_heading_anchor(match)):
        return ""
    if match["tag_end"] and match["name"] in HTML_TAGS:  # Markdown rejects <span style={{…}}>.
        return _EXPRESSION_PROP.sub(r"\1", match[0])
    return match[0]


def _is_heading_anchor(anchor: re.Match[str]) -> bool:
    mdx = anchor.string
    line_start = mdx.rfind("\n", 0, anchor.start()) + 1
    underlined = line_start < anchor.start() and _UNDERLINE.match(mdx, anchor.end())
    return bool(underlined or _HEADING_START.match(mdx, line_start, anchor.start()))
