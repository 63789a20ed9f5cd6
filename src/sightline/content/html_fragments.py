"""Builds the HTML to which rich text is converted. A value that is not a string counts as empty."""

from html import escape


def escape_text(text: object) -> str:
    return escape(text) if isinstance(text, str) else ""


def build_link(target: object, inner_html: str = "") -> str:
    """Return `inner_html` as a link to `target`, or unchanged if `target` is empty."""
    return f'<a href="{href}">{inner_html}</a>' if (href := escape_text(target)) else inner_html


def build_embed(*labels: object, prefix: object = "") -> str:
    """Return an inline object whose text is `prefix` and the first non-empty one of `labels`.

    It is an image, so that its text is never joined to an adjacent word.
    """
    label = next(filter(None, map(escape_text, labels)), "")
    return f'<img alt="{label and escape_text(prefix) + label}">'


def build_block(inner_html: str, heading_level: object = None) -> str:
    """Return `inner_html` as a heading if `heading_level` is from 1 to 6, and else as a block."""
    is_scalar = isinstance(heading_level, int | float | str)
    level = str(heading_level).removesuffix(".0") if is_scalar else ""
    tag = f"h{level}" if level in ("1", "2", "3", "4", "5", "6") else "div"
    return f"<{tag}>{inner_html}</{tag}>"
