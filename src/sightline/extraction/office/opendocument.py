"""Edits the XML of an OpenDocument file where anydoc differs from a viewer."""

import re
from collections.abc import Iterator

from lxml import etree

from sightline.extraction.blocks import MIN_PICTURE_AREA
from sightline.extraction.office.package import SLIDE_MARKER, Element, Package, remove_elements

_CONTENT_PART = "content.xml"
_NAMESPACES = {
    prefix: f"urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"
    for prefix, name in {
        "draw": "drawing",
        "office": "office",
        "presentation": "presentation",
        "style": "style",
        "svg": "svg-compatible",
        "table": "table",
        "text": "text",
    }.items()
}
_OMITTED_PATHS = (
    "//office:annotation",
    "//text:ruby-text",
    "//text:table-of-content",
    "//text:section[@text:display='none']",
    "//table:table-row[@table:visibility='collapse' or @table:visibility='filter']",
)
_HIDING_STYLE_NAMES = (
    "//style:style[style:text-properties/@text:display='none' "
    "or style:table-properties/@table:display='false']/@style:name"
)
_HEADERS_AND_FOOTERS = (
    "//style:master-page/*[contains(local-name(), 'header') or contains(local-name(), 'footer')]"
    "[not(@style:display='false')]"
)
_SHEET_DRAWINGS = "(table:shapes | .//table:table-cell)/draw:*"
_LENGTH = re.compile(r"(\d*\.?\d+)(cm|mm|in|pt)")
_POINTS_PER_UNIT = {"cm": 72 / 2.54, "mm": 72 / 25.4, "in": 72, "pt": 1}


def prepare_package(package: Package) -> None:
    """Check and edit the content of `package`."""
    root = package.parse_part(_CONTENT_PART)
    omitted = [element for path in _OMITTED_PATHS for element in _select(root, path)]
    if hiding_styles := set(_select(root, _HIDING_STYLE_NAMES)):
        references = _select(root, "//@text:style-name") + _select(root, "//@table:style-name")
        omitted += [name.getparent() for name in references if name in hiding_styles]
    remove_elements(root, omitted)
    _collect_unread_content(package, root)
    for slide in _select(root, "//office:presentation/draw:page"):
        _mark_slide(slide)
    # anydoc reads a shape's text with no separator, and a frame only inside a paragraph.
    for shape in _select(root, "//office:text//draw:*[text:p][not(self::draw:text-box)]"):
        if shape.tag != _qualify("draw:image"):
            shape.tag, paragraphs = _qualify("draw:frame"), list(shape)
            etree.SubElement(shape, _qualify("draw:text-box")).extend(paragraphs)
    for frame in _select(root, "//office:text/draw:*"):
        frame.addprevious(paragraph := etree.Element(_qualify("text:p")))
        paragraph.append(frame)
    etree.strip_tags(root, _qualify("text:numbered-paragraph"))
    package.replace_part(_CONTENT_PART, root)
    sheet_names = _select(root, "//office:spreadsheet/table:table/@table:name")
    package.only_sheet_name = str(sheet_names[0]) if len(sheet_names) == 1 else None


def _collect_unread_content(package: Package, root: Element) -> None:
    """Record the pictures, margins and sheet drawings of `root`, and convert its charts to text."""
    for embedded_object in _select(root, "//draw:frame/draw:object[1]"):
        _convert_object(package, embedded_object)
    picture_frames = _select(root, "//draw:frame[draw:*[1][self::draw:image]][not(table:table)]")
    if _select(root, "//draw:object-ole") or not all(map(_is_logo, picture_frames)):
        package.has_pictures = True
    for sheet in _select(root, "//office:spreadsheet/table:table"):
        drawings = _select(sheet, _SHEET_DRAWINGS)
        texts = [text for drawing in drawings for text in _list_paragraphs(drawing)]
        package.drawing_texts[sheet.get(_qualify("table:name"), "")] = texts
        remove_elements(sheet, drawings)
    package.margin_texts += _select(root, "//presentation:footer-decl/text()")
    # A sheet has its headers only in print.
    if "styles.xml" in package.parts and root.find("{*}body/{*}spreadsheet") is None:
        styles = package.parse_part("styles.xml")
        margins = _select(styles, _HEADERS_AND_FOOTERS)
        master_names = set(_select(root, "//draw:page/@draw:master-page-name"))
        for master in _select(styles, "//style:master-page"):
            if master.get(_qualify("style:name")) in master_names:
                margins += _select(master, "draw:*[not(@presentation:class)]")
        package.margin_texts += (text for margin in margins for text in _list_paragraphs(margin))


def _convert_object(package: Package, embedded_object: Element) -> None:
    """Replace a chart with a text box of its labels. Report any other object but a formula."""
    reference = embedded_object.get("{http://www.w3.org/1999/xlink}href")
    name = reference and package.find_part("", f"{reference}/{_CONTENT_PART}")
    content = package.parse_part(name) if name else embedded_object
    if charts := _select(content, ".//office:chart"):
        labels = dict.fromkeys(filter(str.strip, _list_paragraphs(charts[0])))
        labels.pop("NaN", None)  # LibreOffice writes this for a missing value.
        text_box = etree.Element(_qualify("draw:text-box"))
        etree.SubElement(text_box, _qualify("text:p")).text = " | ".join(labels)
        embedded_object.getparent()[:] = [text_box]
    elif next(content.iter("{*}math"), None) is None:
        package.has_pictures = True


def _is_logo(frame: Element) -> bool:
    area = 1.0
    for name in "svg:width", "svg:height":
        if not (length := _LENGTH.fullmatch(frame.get(_qualify(name), ""))):
            return False
        area *= float(length[1]) * _POINTS_PER_UNIT[length[2]]
    return area < MIN_PICTURE_AREA


def _list_paragraphs(element: Element) -> list[str]:
    return ["".join(_iter_texts(paragraph)) for paragraph in _select(element, ".//text:p")]


def _iter_texts(element: Element) -> Iterator[str]:
    """Yield the text under `element`, without that of the paragraphs in its frames."""
    yield element.text or ""
    for child in element:
        if child.tag in map(_qualify, ("text:s", "text:tab", "text:line-break")):
            yield " "
        elif child.tag != _qualify("draw:frame"):
            yield from _iter_texts(child)
        yield child.tail or ""


def _mark_slide(slide: Element) -> None:
    """Add the marker as a title, since anydoc returns a slide's titles first."""
    frame = etree.Element(_qualify("draw:frame"))
    frame.set(_qualify("presentation:class"), "title")
    text_box = etree.SubElement(frame, _qualify("draw:text-box"))
    etree.SubElement(text_box, _qualify("text:p")).text = SLIDE_MARKER
    slide.insert(0, frame)


def _select(root: Element, path: str) -> list[Element]:
    return list(root.xpath(path, namespaces=_NAMESPACES))


def _qualify(name: str) -> str:
    prefix, _, local_name = name.partition(":")
    return f"{{{_NAMESPACES[prefix]}}}{local_name}"
