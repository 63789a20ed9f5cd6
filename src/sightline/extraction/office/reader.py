"""Converts anydoc's document model to blocks.

Only `anydoc.to_document` parses here. Unlike its Markdown functions, it has no hosted mode.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO

import anydoc

from sightline.content.passages import UnreadableContent
from sightline.extraction.blocks import Block, DocumentText
from sightline.extraction.office import epub, ooxml, opendocument
from sightline.extraction.office.package import (
    COMPLEXITY_MESSAGE,
    DAMAGED_MESSAGE,
    ENCRYPTED_MESSAGE,
    SLIDE_MARKER,
    Package,
)

_PICTURE_WARNING = "The file has pictures or embedded objects, whose text was not read."


def read_office_file(file: IO[bytes], memory_megabytes: int) -> DocumentText | None:
    """Return the text of the ZIP `file`, or None if it is an archive of another kind."""
    package, chapter_count = Package.from_file(file, memory_megabytes), 0
    if "META-INF/container.xml" in package.parts:
        chapter_count = epub.count_chapters(package)
        package.has_pictures = epub.has_pictures(package)
    elif "content.xml" in package.parts:
        if b":encryption-data" in package.parts.get("META-INF/manifest.xml", b""):
            raise UnreadableContent(ENCRYPTED_MESSAGE)
        opendocument.prepare_package(package)
    elif "encrypted-package" in package.parts:
        raise UnreadableContent(ENCRYPTED_MESSAGE)
    elif "[Content_Types].xml" in package.parts or "_rels/.rels" in package.parts:
        ooxml.prepare_package(package)
    else:
        return None
    content, part_names = package.to_bytes(), set(package.parts)
    package.parts.clear()
    if (format_name := anydoc.format_from_bytes(content)) is None:
        return None
    document = _parse_document(content, format_name)
    blocks = _BlockReader(document).read_blocks(document.blocks)
    if format_name == "epub":
        package.warning = epub.describe_skipped_chapters(document, chapter_count, part_names)
    elif format_name in ("pptx", "odp"):
        blocks = _assign_slides(blocks)
    elif package.only_sheet_name and document.blocks:
        blocks = chain([Block(package.only_sheet_name, 1)], blocks)
    warnings = filter(None, [package.warning, _PICTURE_WARNING if package.has_pictures else None])
    blocks = chain(blocks, _iter_omitted_blocks(package))
    return DocumentText(blocks, warning=" ".join(warnings) or None)


def _iter_omitted_blocks(package: Package) -> Iterator[Block]:
    """Yield the drawings of `package` under their sheets, and its margins under no heading."""
    # A margin without a letter is a page number.
    margin_texts = [text for text in package.margin_texts if any(map(str.isalpha, text))]
    for heading, texts in (*package.drawing_texts.items(), ("", dict.fromkeys(margin_texts))):
        if texts:
            yield Block(heading, 1, is_visible=False)
            yield from map(Block, texts)


def _parse_document(content: bytes, format_name: anydoc.Format) -> anydoc.Document:
    try:
        return anydoc.to_document(content, format_name)
    except anydoc.ResourceLimitError:
        raise UnreadableContent(COMPLEXITY_MESSAGE) from None
    except anydoc.ConvertError:
        raise UnreadableContent(DAMAGED_MESSAGE) from None


class _BlockReader:
    """Flattens the blocks of `document`. A note follows the paragraph that first cites it."""

    def __init__(self, document: anydoc.Document) -> None:
        self._notes = {note.id: note for note in document.notes}

    def read_blocks(self, blocks: Iterable[anydoc.Block]) -> Iterator[Block]:
        for block in blocks:
            if (inlines := block.content) is not None:
                notes: list[anydoc.Note] = []
                yield Block("".join(self._iter_texts(inlines, notes)), block.level)
                for note in notes:
                    yield from self.read_blocks(note.blocks)
            elif table := block.table:
                for row in table.grid:
                    yield from self._read_row(row)
            elif item_list := block.list:
                for item in item_list.items:
                    yield from self.read_blocks(item.blocks)
            elif children := block.blocks:
                yield from self.read_blocks(children)
            elif text := block.text:
                yield Block(text)

    def _read_row(self, row: list[anydoc.CellSlot]) -> Iterator[Block]:
        """Yield a table row as one block, unless it contains headings, as a layout table does."""
        cells = [
            [block for block in self.read_blocks(cell.blocks) if block.text.strip()]
            for slot in row
            if (cell := slot.cell)
        ]
        if any(block.level for cell in cells for block in cell):
            yield from (block for cell in cells for block in cell)
        else:
            yield Block(
                " | ".join(" ".join(block.text for block in cell) for cell in cells if cell)
            )

    def _iter_texts(self, inlines: list[anydoc.Inline], notes: list[anydoc.Note]) -> Iterator[str]:
        """Yield the text of `inlines`, and append the notes that they cite to `notes`."""
        for inline in inlines:
            if (text := inline.text) is not None:
                yield text
            elif children := inline.content:
                yield from self._iter_texts(children, notes)
            elif inline.kind in ("line_break", "image", "checkbox"):
                yield " "
            elif note := self._notes.pop(inline.note_id or "", None):
                notes.append(note)


def _assign_slides(blocks: Iterable[Block]) -> Iterator[Block]:
    """Give each block its slide's number as the page, and put the slide's title first."""
    slides: list[list[Block]] = []
    for block in blocks:
        if block.text == SLIDE_MARKER:
            slides.append([])
        elif not slides:
            raise UnreadableContent(DAMAGED_MESSAGE)
        else:
            slides[-1].append(block._replace(page=len(slides)))
    for slide in slides:
        # This ends the previous slide's section, even if this one has no title.
        yield Block("", 1, is_visible=False)
        yield from sorted(slide, key=lambda block: block.level is None)
