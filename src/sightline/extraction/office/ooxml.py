"""Edits the XML of Word, PowerPoint and Excel files where anydoc differs from a viewer.

Tags are matched in any namespace, or in that of their part, since Strict Open XML has its own.
"""

import posixpath
import re
from collections.abc import Iterator

from lxml import etree

from sightline.content.passages import UnreadableContent
from sightline.extraction.office import ooxml_drawings
from sightline.extraction.office.package import (
    DAMAGED_MESSAGE,
    SLIDE_MARKER,
    Element,
    Package,
    remove_elements,
    resolve_reference,
)

_TEXT_RELATIONSHIPS = ("/slide", "/worksheet", "/sharedStrings")
_CONTENTS_STYLE = re.compile(r"toc [1-9]", re.IGNORECASE)
_IS_ON = "[not(@w:val) or @w:val='1' or @w:val='true' or @w:val='on']"


def prepare_package(package: Package) -> None:
    """Check and edit the parts of `package`."""
    word_parts, charts, relationship_lists, styles = {}, {}, {}, []
    margin_part_names: list[str] = []
    for name in package.list_xml_parts():
        root = package.parse_part(name)
        match etree.QName(root).localname:
            case "Relationships":
                relationship_lists[name] = root
            case "document" | "footnotes" | "endnotes":
                word_parts[name] = root
                margin_part_names += package.list_related_parts(name, "header", "footer").values()
                _detect_pictures(package, name, root)
            case "chartSpace":
                charts[name] = root
            case "styles":
                styles += root.findall("{*}style")
            case "sld":
                package.margin_texts += ooxml_drawings.read_slide_margins(package, name, root)
                _detect_pictures(package, name, root)
                _mark_slide(root)
                package.replace_part(name, root)
            case "dataModel":
                # anydoc joins the lines of a diagram's shape with no space.
                for element in root.iter("{*}p", "{*}br"):
                    element.tail = " "
                package.replace_part(name, root)
            case "workbook":
                _read_sheet_list(package, name, root)
    for name, root in charts.items():
        ooxml_drawings.complete_chart(root)
        package.replace_part(name, root)
    for root in map(package.parse_part, dict.fromkeys(margin_part_names)):
        if etree.QName(root).namespace:
            remove_elements(root, list(root.iter("{*}Fallback")))
            _WordEditor(root, styles).apply_edits()
            package.margin_texts += ooxml_drawings.list_paragraphs(root)
    for name, root in word_parts.items():
        if etree.QName(root).namespace:
            _WordEditor(root, styles).apply_edits()
            package.replace_part(name, root)
        if root.find(".//{*}altChunk") is not None:
            package.warning = (
                "The file embeds another document, which was not read. Save it again in Word."
            )
    # This copies parts, so it follows their edits.
    for name, root in relationship_lists.items():
        _resolve_targets(package, name, root)


def _detect_pictures(package: Package, name: str, root: Element) -> None:
    # anydoc reads no chart of the types that Office 2016 added, such as a waterfall.
    if ooxml_drawings.has_pictures(root) or package.list_related_parts(name, "chartEx"):
        package.has_pictures = True


def _read_sheet_list(package: Package, name: str, workbook: Element) -> None:
    """Record the drawings of each visible sheet of `workbook`, and the name of an only sheet."""
    sheet_parts = package.list_related_parts(name, "worksheet", "chartsheet")
    sheets = workbook.iterfind("{*}sheets/{*}sheet")
    visible_sheets = [sheet for sheet in sheets if sheet.get("state") in (None, "visible")]
    package.only_sheet_name = visible_sheets[0].get("name") if len(visible_sheets) == 1 else None
    for sheet in visible_sheets:
        if sheet_part := sheet_parts.get(sheet.xpath("string(@*[local-name()='id'])")):
            texts = ooxml_drawings.read_sheet_drawings(package, sheet_part)
            package.drawing_texts[sheet.get("name", "")] = list(texts)


def _resolve_targets(package: Package, name: str, relationships: Element) -> None:
    """Make the slides and sheets that the part `name` lists available under their listed names.

    Part names are case-insensitive, except to anydoc, which skips a missing part in silence.
    """
    directory = posixpath.dirname(posixpath.dirname(name))
    # Only the main part's list matters, and that part is in a top-level directory.
    if not directory or "/" in directory:
        return
    for relationship in relationships:
        if relationship.get("Type", "").endswith(_TEXT_RELATIONSHIPS):
            target = relationship.get("Target", "")
            if not (stored_name := package.find_part(directory, target)):
                raise UnreadableContent(DAMAGED_MESSAGE)
            package.parts[resolve_reference(directory, target)] = package.parts[stored_name]


def _mark_slide(slide: Element) -> None:
    if (shapes := slide.find("{*}cSld/{*}spTree")) is None:
        raise UnreadableContent(DAMAGED_MESSAGE)
    namespace = etree.QName(slide).namespace
    shapes.insert(
        0,
        etree.fromstring(
            f'<sp xmlns="{namespace}" '
            'xmlns:a="http://schemas.openxmlformats.org/drawingml/2006/main"><txBody><a:p>'
            f"<a:pPr><a:buNone/></a:pPr><a:r><a:t>{SLIDE_MARKER}</a:t></a:r></a:p></txBody></sp>"
        ),
    )


class _WordEditor:
    """Edits one part of a Word file, whose `styles` are its style elements."""

    def __init__(self, root: Element, styles: list[Element]) -> None:
        self._root = root
        self._styles = styles
        self._namespace = etree.QName(root).namespace

    def apply_edits(self) -> None:
        root, qualify = self._root, self._qualify
        # anydoc omits the table rows in a content control, and text that has a phonetic guide.
        etree.strip_elements(root, *map(qualify, ("sdtPr", "sdtEndPr", "rt", "rubyPr")))
        etree.strip_tags(root, *map(qualify, ("sdt", "sdtContent", "customXml")))
        remove_elements(root, list(self._find_omitted_elements()))
        for ruby in self._select(root, "//w:ruby"):
            self._replace_with_text(ruby, "".join(self._select(ruby, ".//w:t/text()")))
        # anydoc omits the runs in an element that it does not know, but reads a smart tag's.
        for wrapper in self._select(root, "//w:p/w:*[w:r][not(self::w:del or self::w:moveFrom)]"):
            wrapper.tag = qualify("smartTag")
        for hyphen in self._select(root, "//w:noBreakHyphen"):
            self._replace_with_text(hyphen, "-")
        for choices in self._select(root, "//w:r/w:fldChar/w:ffData/w:ddList"):
            self._insert_selected_choice(choices)
        for paragraph in self._select(root, "//w:framePr[@w:dropCap!='none']/parent::w:pPr/.."):
            self._join_drop_cap(paragraph)
        # A text box, chart or diagram would split its paragraph where it is anchored.
        for run in self._select(root, "//w:p/w:r[not(w:t)][.//w:drawing or .//w:pict]"):
            run.getparent().append(run)

    def _find_omitted_elements(self) -> Iterator[Element]:
        """Yield hidden runs, deleted rows, and the entries of a table of contents."""
        root, value = self._root, self._qualify("val")
        yield from self._select(root, f"//w:r[w:rPr/w:vanish{_IS_ON}]")
        yield from self._select(root, "//w:tr[w:trPr/w:del]")
        hidden_styles, contents_styles = set(), set()
        for style in self._styles:
            if self._select(style, f"w:rPr/w:vanish{_IS_ON}"):
                hidden_styles.add(style.get(self._qualify("styleId")))
            if any(map(_CONTENTS_STYLE.fullmatch, self._select(style, "w:name/@w:val"))):
                contents_styles.add(style.get(self._qualify("styleId")))
        for reference in root.iter(self._qualify("pStyle"), self._qualify("rStyle")):
            owner = reference.getparent().getparent()
            if reference.get(value) in hidden_styles:
                yield from self._select(owner, "(self::w:r | self::w:p//w:r)[not(w:rPr/w:vanish)]")
            # An entry would make its heading's citation point to the wrong section.
            elif reference.get(value) in contents_styles:
                yield from self._select(owner, "self::w:p")

    def _insert_selected_choice(self, choices: Element) -> None:
        """Write the value of a drop-down form field, which has no result text, before it."""
        [index, *_] = [
            *self._select(choices, "w:result/@w:val"),
            *self._select(choices, "w:default/@w:val"),
            "0",
        ]
        entries = dict(enumerate(self._select(choices, "w:listEntry/@w:val")))
        text = etree.Element(self._qualify("t"))
        text.text = entries.get(int(index), "") if index.isdecimal() else ""
        choices.getparent().getparent().addprevious(text)

    def _join_drop_cap(self, drop_cap: Element) -> None:
        """Move the runs of the paragraph `drop_cap` to the start of the next one."""
        for paragraph in self._select(drop_cap, "following-sibling::w:p[1]"):
            start = len(self._select(paragraph, "w:pPr"))
            paragraph[start:start] = self._select(drop_cap, "*[not(self::w:pPr)]")

    def _replace_with_text(self, element: Element, text: str) -> None:
        element.clear()
        element.tag, element.text = self._qualify("t"), text

    def _select(self, element: Element, path: str) -> list[Element]:
        return list(element.xpath(path, namespaces={"w": self._namespace}))

    def _qualify(self, name: str) -> str:
        return f"{{{self._namespace}}}{name}"
