"""The text that an engine indexes for a column: its visible text, then its `analysis.markers`."""

from sightline.analysis import markers
from sightline.content.markup import extract_text
from sightline.postgres.columns import TextColumn


def build_indexed_texts(texts: list[str], column: TextColumn) -> list[str]:
    """Return the indexed text for each of `texts`, which are values of `column`."""
    if column.format == "text" and not (column.title or column.substring):
        return [
            _add_markers(text, column) if "@" in text or "#" in text else text for text in texts
        ]
    return [_add_markers(text, column) for text in texts]


def _add_markers(source: str, column: TextColumn) -> str:
    text, links = extract_text(source, column.format)
    parts = [text, *markers.list_tag_markers(text)]
    if column.title:
        parts += markers.list_title_markers(text)
    if column.substring:
        parts += markers.list_substring_markers(text)
    if links:
        parts += dict.fromkeys(m for _, target in links for m in markers.list_link_markers(target))
    return " ".join(parts)
