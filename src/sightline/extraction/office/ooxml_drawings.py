"""Reads the text of Open XML charts, shapes and page margins, and detects unread pictures."""

from collections.abc import Iterator

from lxml import etree

from sightline.extraction.blocks import MIN_PICTURE_AREA
from sightline.extraction.office.package import Element, Package, remove_elements

_EMUS_PER_POINT = 12_700
# The first cell of each row of anydoc's table is a category of the first series that has any.
_TABLE_LABELS = "(//c:ser/c:cat[.//c:v])[1]//c:v | //c:ser[//c:ser/c:cat//c:v]/c:tx//c:v"
_CHART_LABELS = (
    "//c:tx//c:v | //c:cat//c:v | //c:xVal/c:strRef//c:v | //c:strDim//c:pt | //c:txData/c:v"
)


def list_paragraphs(root: Element) -> list[str]:
    """Return the text of each paragraph under `root`, except for page numbers and dates."""
    return ["".join(_iter_run_texts(paragraph)) for paragraph in root.iter("{*}p")]


def complete_chart(chart: Element) -> None:
    """Give `chart` a first title with all the labels that anydoc's table of its values lacks."""
    table_labels = set(_select_texts(chart, _TABLE_LABELS))
    labels = [label for label in _list_chart_labels(chart) if label not in table_labels]
    title = etree.Element(etree.QName(etree.QName(chart).namespace, "title"))
    title.text = " | ".join(labels)
    # anydoc would repeat the title of the category axis in its table.
    remove_elements(chart, list(chart.iter("{*}title")))
    chart.insert(0, title)


def read_sheet_drawings(package: Package, sheet_part: str) -> Iterator[str]:
    """Yield the text of the shapes, charts and diagrams of the sheet in the part `sheet_part`."""
    if package.list_related_parts(sheet_part, "oleObject", "package"):
        package.has_pictures = True
    for name in package.list_related_parts(sheet_part, "drawing").values():
        drawing = package.parse_part(name)
        hidden_shapes = drawing.xpath("//*[*/*[local-name()='cNvPr'][@hidden=1 or @hidden='true']]")
        remove_elements(drawing, [*hidden_shapes, *drawing.iter("{*}Fallback")])
        package.has_pictures |= has_pictures(drawing)
        yield from list_paragraphs(drawing)
        for chart_name in package.list_related_parts(name, "chart", "chartEx").values():
            yield " | ".join(_list_chart_labels(package.parse_part(chart_name)))
        for diagram_name in package.list_related_parts(name, "diagramData").values():
            yield from list_paragraphs(package.parse_part(diagram_name))


def read_slide_margins(package: Package, slide_part: str, slide: Element) -> Iterator[str]:
    """Yield the footer of `slide`, and the text that its layout and its master draw on it."""
    for placeholder in slide.iterfind(".//{*}sp/{*}nvSpPr/{*}nvPr/{*}ph[@type='ftr']"):
        yield from list_paragraphs(next(placeholder.iterancestors("{*}sp")))
    name, root = slide_part, slide
    for relationship_type in "slideLayout", "slideMaster":
        parent_names = package.list_related_parts(name, relationship_type).values()
        if not parent_names or root.get("showMasterSp") in ("0", "false"):
            return
        root = package.parse_part(name := next(iter(parent_names)))
        for shape in root.iter("{*}sp"):
            if shape.find(".//{*}ph") is None:
                yield from list_paragraphs(shape)


def has_pictures(root: Element) -> bool:
    """Return whether `root` shows an embedded object, or a picture that is larger than a logo."""
    if next(root.iter("{*}oleObj", "{*}OLEObject"), None) is not None:
        return True
    for picture in root.iter("{*}pic", "{*}imagedata"):
        size = picture.find("{*}spPr/{*}xfrm/{*}ext")
        lengths = [] if size is None else [size.get("cx", ""), size.get("cy", "")]
        if not (lengths and all(map(str.isdecimal, lengths))):
            return True
        if float(lengths[0]) * float(lengths[1]) >= MIN_PICTURE_AREA * _EMUS_PER_POINT**2:
            return True
    return False


def _list_chart_labels(chart: Element) -> list[str]:
    """Return the distinct titles, series names and categories of `chart`."""
    labels = [*list_paragraphs(chart), *_select_texts(chart, _CHART_LABELS)]
    return list(dict.fromkeys(filter(str.strip, labels)))


def _select_texts(chart: Element, path: str) -> list[str]:
    elements = chart.xpath(path, namespaces={"c": etree.QName(chart).namespace or "none"})
    return [element.text or "" for element in elements]


def _iter_run_texts(element: Element) -> Iterator[str]:
    """Yield the text under `element`, without that of the paragraphs in its text boxes."""
    for child in element.iterchildren(etree.Element):
        match etree.QName(child).localname:
            case "t":
                yield child.text or ""
            case "br" | "cr" | "tab" | "ptab":
                yield " "
            case "p" | "fld" | "del" | "moveFrom":
                pass
            case _:
                yield from _iter_run_texts(child)
