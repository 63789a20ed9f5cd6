"""Checks a ZIP package, and rewrites it for anydoc."""

import io
import posixpath
import zipfile
import zlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, Any
from urllib.parse import unquote

from lxml import etree

from sightline.content.passages import UnreadableContent

Element = Any

# anydoc does not report where a slide starts, so each gets a first paragraph with this text.
SLIDE_MARKER = "\U0010fffd slide"

DAMAGED_MESSAGE = "The file is damaged."
ENCRYPTED_MESSAGE = "The file is encrypted. Save it without a password."
COMPLEXITY_MESSAGE = "The file is too large or too deeply nested to read."

_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    NotImplementedError,
    OSError,
    ValueError,
)
# anydoc would hold these in memory, and they have no text.
_MEDIA_DIRECTORIES = {"media", "embeddings", "pictures", "images", "fonts", "thumbnails"}
_XML_SUFFIXES = (".xml", ".rels")
_TEXT_SUFFIXES = (*_XML_SUFFIXES, "html", ".htm")
# No viewer shows these, so a fault in one does not matter.
_METADATA_DIRECTORIES = ("customXml/", "docProps/", "Configurations2/")


@dataclass
class Package:
    """The `parts` of a ZIP package by name, without its media."""

    parts: dict[str, bytes]
    # anydoc makes a heading of each sheet's name, except in a workbook with only one.
    only_sheet_name: str | None = None
    warning: str | None = None  # names content that anydoc does not read
    has_pictures: bool = False  # or embedded objects, whose text is not read
    # The paragraphs that anydoc omits: of headers and footers, and of drawings by sheet name.
    margin_texts: list[str] = field(default_factory=list)
    drawing_texts: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def from_file(cls, file: IO[bytes], max_megabytes: int) -> "Package":
        """Read `file`, provided that it unpacks to at most `max_megabytes`."""
        try:
            with zipfile.ZipFile(file) as archive:
                entries = [entry for entry in archive.infolist() if not _is_media(entry.filename)]
                if any(entry.flag_bits & 1 for entry in entries):
                    raise UnreadableContent(ENCRYPTED_MESSAGE)
                if sum(entry.file_size for entry in entries) > max_megabytes * 2**20:
                    raise UnreadableContent(
                        f"The file is too large: it unpacks to over {max_megabytes} MB."
                    )
                return cls(
                    {entry.filename.replace("\\", "/"): archive.read(entry) for entry in entries}
                )
        except _CORRUPTION_ERRORS:
            raise UnreadableContent(DAMAGED_MESSAGE) from None

    def list_xml_parts(self) -> list[str]:
        return [
            name
            for name, content in self.parts.items()
            if content
            and name.endswith(_XML_SUFFIXES)
            and not name.startswith(_METADATA_DIRECTORIES)
        ]

    def parse_part(self, name: str) -> Element:
        """Return the root of the part `name`. anydoc would skip a malformed one in silence."""
        if name not in self.parts:
            raise UnreadableContent(DAMAGED_MESSAGE)
        parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
        try:
            return etree.fromstring(self.parts[name], parser)
        except etree.XMLSyntaxError as error:
            if error.code == etree.ErrorTypes.ERR_NO_MEMORY:
                raise MemoryError from None
            is_limit = error.code == etree.ErrorTypes.ERR_RESOURCE_LIMIT
            raise UnreadableContent(COMPLEXITY_MESSAGE if is_limit else DAMAGED_MESSAGE) from None

    def list_related_parts(self, name: str, *relationship_types: str) -> dict[str, str]:
        """Return the existing parts that the part `name` refers to, by relationship id."""
        directory, file_name = posixpath.split(name)
        list_name = self.find_part(directory, f"_rels/{file_name}.rels")
        return {
            relationship.get("Id", ""): target
            for relationship in (self.parse_part(list_name) if list_name else ())
            if relationship.get("Type", "").rpartition("/")[2] in relationship_types
            and (target := self.find_part(directory, relationship.get("Target", "")))
        }

    def find_part(self, directory: str, reference: str) -> str | None:
        """Return the name of the non-empty part at `reference`, in any letter case."""
        return self._names_by_lowercase.get(resolve_reference(directory, reference).lower())

    @cached_property
    def _names_by_lowercase(self) -> dict[str, str]:
        return {name.lower(): name for name, content in self.parts.items() if content}

    def replace_part(self, name: str, root: Element) -> None:
        self.parts[name] = etree.tostring(root, encoding="utf-8")

    def to_bytes(self) -> bytes:
        with zipfile.ZipFile(output := io.BytesIO(), "w") as archive:
            for name, content in self.parts.items():
                archive.writestr(zipfile.ZipInfo(name), content)
        return output.getvalue()


def resolve_reference(directory: str, reference: str) -> str:
    """Return the part name for the URI `reference`, which is absolute or in `directory`."""
    return unquote(posixpath.normpath(posixpath.join("/", directory, reference))).lstrip("/")


def remove_elements(root: Element, elements: list[Element]) -> None:
    """Remove `elements` from under `root`, and keep the text that follows each."""
    for element in elements:
        element.tag = "removed"
    etree.strip_elements(root, "removed", with_tail=False)


def _is_media(name: str) -> bool:
    *directories, file_name = name.lower().split("/")
    return not (_MEDIA_DIRECTORIES.isdisjoint(directories) or file_name.endswith(_TEXT_SUFFIXES))
