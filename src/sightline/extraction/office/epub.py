"""Detects the chapters of an EPUB that anydoc skips in silence, and its pictures."""

import re

import anydoc

from sightline.content.passages import UnreadableContent
from sightline.extraction.office.package import Package

_IMAGE_TAG = re.compile(rb"<(?:img|image)\s[^<>]*+")


def count_chapters(package: Package) -> int:
    """Return the number of chapters in the reading order of `package`. DRM is rejected."""
    # An EPUB without DRM lists only obfuscated fonts there.
    if b"xmlenc#aes" in package.parts.get("META-INF/encryption.xml", b""):
        raise UnreadableContent("The EPUB is encrypted. Upload a copy without DRM.")
    root_file = package.parse_part("META-INF/container.xml").find(".//{*}rootfile")
    contents = package.parse_part("" if root_file is None else root_file.get("full-path", ""))
    return len({reference.get("idref") for reference in contents.iter("{*}itemref")})


def has_pictures(package: Package) -> bool:
    """Return whether a chapter of `package` has a picture other than the cover."""
    chapters = (
        content for name, content in package.parts.items() if name.endswith(("html", ".htm"))
    )
    tags = (tag for chapter in chapters for tag in _IMAGE_TAG.findall(chapter))
    return any(b"cover" not in tag.lower() for tag in tags)


def describe_skipped_chapters(
    document: anydoc.Document, chapter_count: int, part_names: set[str]
) -> str | None:
    """Return a warning if `document` has fewer than `chapter_count` chapters.

    anydoc starts each chapter with an anchor, whose name is one of `part_names`.
    """
    anchors = {inlines[0].anchor for block in document.blocks if (inlines := block.content)}
    skipped_count = chapter_count - len(anchors & part_names)
    if skipped_count <= 0:
        return None
    return f"{skipped_count} of {chapter_count} chapters are missing, damaged or only a picture."
