"""Charts, shapes and page margins are read, and unread pictures are reported."""

import io

import docx
import openpyxl
import pptx
import pytest
from openpyxl.chart import BarChart, Reference
from openpyxl.drawing.image import Image as SheetImage
from PIL import Image
from pptx.chart.data import CategoryChartData, XyChartData
from pptx.enum.chart import XL_CHART_TYPE
from pptx.util import Cm
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas

from sightline.content.passages import Passage
from sightline.extraction.documents import read_document
from tests.support.documents import (
    build_epub,
    build_opendocument,
    build_pptx,
    build_xlsx,
    build_zip,
    convert_to_strict,
    read_zip,
    serialize_document,
)
from tests.support.extraction import read_passages, read_texts

PICTURE_WARNING = "The file has pictures or embedded objects, whose text was not read."
OBJECT_FRAME = (
    '<draw:frame><draw:object xmlns:xlink="http://www.w3.org/1999/xlink" xlink:href="./Object 1"/>'
    "<draw:image/></draw:frame>"
)


def read_warning(content):
    return read_document(io.BytesIO(content), 10**6, 100).warning


def build_png():
    Image.new("L", (8, 8)).save(file := io.BytesIO(), "png")
    return io.BytesIO(file.getvalue())


def build_chart_slide(chart_type, data):
    presentation = pptx.Presentation(io.BytesIO(build_pptx(("Results", ""))))
    chart = presentation.slides[0].shapes.add_chart(chart_type, 0, 0, Cm(9), Cm(9), data).chart
    chart.chart_title.text_frame.text = "Growth"
    chart.category_axis.axis_title.text_frame.text = "Season"
    chart.value_axis.axis_title.text_frame.text = "Height"
    return serialize_document(presentation)


def add_object(file, kind, body):
    """Return the OpenDocument `file` with the part that `OBJECT_FRAME` refers to."""
    content = read_zip(build_opendocument(kind, body))["content.xml"]
    return build_zip(read_zip(file) | {"Object 1/content.xml": content})


@pytest.mark.parametrize("convert", [bytes, convert_to_strict], ids=["transitional", "strict"])
def test_each_chart_label_is_read_once(convert):
    points, bars = XyChartData(), CategoryChartData()
    points.add_series("Barley").add_data_point(1, 2)
    bars.categories = ["Spring"]
    bars.add_series("Barley", [7])
    scatter_file = convert(build_chart_slide(XL_CHART_TYPE.XY_SCATTER, points))
    assert read_texts(scatter_file) == ["Results", "Growth | Season | Height | Barley"]
    bar_file = convert(build_chart_slide(XL_CHART_TYPE.BAR_CLUSTERED, bars))
    assert read_texts(bar_file) == ["Results", "Growth | Season | Height", "Barley", "Spring | 7"]


def test_drawings_of_visible_sheets_are_cited_by_sheet():
    workbook = openpyxl.load_workbook(io.BytesIO(build_xlsx(Sales=[[1]], Salaries=[[2]])))
    workbook["Salaries"].sheet_state = "hidden"
    for sheet in [*workbook, workbook.create_chartsheet("Trend")]:
        chart = BarChart()
        chart.title = f"{sheet.title} chart"
        chart.add_data(Reference(workbook["Sales"], 1, 1))
        sheet.add_chart(chart)
    entries = read_zip(serialize_document(workbook))
    shapes = "".join(
        f'<sp><nvSpPr><cNvPr hidden="{is_hidden}"/></nvSpPr>'
        f"<txBody><p><r><t>{text}</t></r><br/><r><t>box</t></r></p></txBody></sp>"
        for is_hidden, text in enumerate(["Shown", "Hidden"])
    )
    name = "xl/drawings/drawing1.xml"
    entries[name] = entries[name].replace(b"</wsDr>", f"{shapes}</wsDr>".encode())
    assert read_passages(build_zip(entries))[2:] == [
        Passage("Shown box", ("Sales",)),
        Passage("Sales chart", ("Sales",)),
        Passage("Trend chart", ("Trend",)),
    ]


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("text", "<text:p>{}</text:p>"),
        ("presentation", "<draw:page>{}</draw:page>"),
        ("spreadsheet", "<table:table><table:shapes>{}</table:shapes></table:table>"),
        (
            "spreadsheet",
            "<table:table><table:table-row><table:table-cell>{}</table:table-cell>"
            "</table:table-row></table:table>",
        ),
    ],
)
def test_opendocument_chart_is_read_and_another_object_is_reported(kind, body):
    file = build_opendocument(kind, body.format(OBJECT_FRAME))
    labels = "<text:p>Annual<text:s/>growth</text:p><text:p>Barley</text:p><text:p>NaN</text:p>"
    chart_file = add_object(file, "chart", labels)
    assert (read_texts(chart_file), read_warning(chart_file)) == (["Annual growth | Barley"], None)
    assert read_warning(add_object(file, "drawing", labels)) == PICTURE_WARNING


def test_word_headers_and_footers_are_read_once_under_no_heading():
    document = docx.Document()
    document.add_heading("Terms", 1)
    for section in document.sections[0], document.add_section():
        section.header.is_linked_to_previous = False
        section.header.paragraphs[0].text = "Contract\tAB-77"
        section.header.paragraphs[0].add_run(" draft").font.hidden = True
        section.footer.paragraphs[0].text = "3"
    assert read_passages(serialize_document(document))[1:] == [Passage("Contract AB-77")]


def test_opendocument_footer_is_read():
    footer = "<style:footer><text:p>Contract AB-77</text:p></style:footer>"
    hidden = '<style:header style:display="false"><text:p>Hidden</text:p></style:header>'
    styles = build_opendocument("text", f"<style:master-page>{hidden}{footer}</style:master-page>")
    entries = read_zip(build_opendocument("text", "<text:p>Terms</text:p>"))
    entries["styles.xml"] = read_zip(styles)["content.xml"]
    assert read_texts(build_zip(entries)) == ["Terms", "Contract AB-77"]


def test_slide_footer_and_text_of_its_master_are_read_once():
    presentation = pptx.Presentation(io.BytesIO(build_pptx(("One", "Acme"), ("Two", "Acme"))))
    for slide in presentation.slides:
        slide.placeholders[1].element.ph.set("type", "ftr")
    for owner, text in [
        (presentation.slide_master, "Confidential"),
        (presentation.slide_layouts[0], "Unused"),
    ]:
        box = presentation.slides[0].shapes.add_textbox(0, 0, 1, 1)
        box.text = text
        owner.shapes.element.append(box.element)
    assert read_texts(serialize_document(presentation)) == ["One", "Two", "Acme", "Confidential"]


@pytest.mark.parametrize(("centimeters", "expected"), [(2, None), (9, PICTURE_WARNING)])
def test_picture_is_reported_unless_it_is_small(centimeters, expected):
    document, presentation = docx.Document(), pptx.Presentation(io.BytesIO(build_pptx(("A", ""))))
    document.add_picture(build_png(), Cm(centimeters))
    presentation.slides[0].shapes.add_picture(build_png(), 0, 0, Cm(centimeters))
    frame = (
        '<draw:frame xmlns:svg="urn:oasis:names:tc:opendocument:xmlns:svg-compatible:1.0" '
        f'svg:width="{centimeters}cm" svg:height="{centimeters}0mm"><draw:image/></draw:frame>'
    )
    files = [*map(serialize_document, (document, presentation)), build_opendocument("text", frame)]
    assert list(map(read_warning, files)) == [expected] * 3


def test_picture_in_a_sheet_or_a_chapter_is_reported():
    workbook = openpyxl.Workbook()
    assert read_warning(serialize_document(workbook)) is None
    workbook.active.add_image(SheetImage(build_png()))
    assert read_warning(serialize_document(workbook)) == PICTURE_WARNING
    assert read_warning(build_epub('<p>See <img src="map.png"/></p>')) == PICTURE_WARNING
    assert read_warning(build_epub('<p>Title <img src="Cover.png"/></p>')) is None


def test_pdf_picture_beside_text_is_reported_unless_it_is_small_or_recognized():
    canvas = Canvas(file := io.BytesIO())
    for size, render_mode in [(200, 0), (50, 0), (200, 3), (200, 0)]:
        canvas.drawImage(ImageReader(build_png()), 50, 50, size, size)
        canvas.drawString(72, 700, "The figure shows the results of the year.", mode=render_mode)
        canvas.showPage()
    canvas.save()
    assert read_warning(file.getvalue()) == "Pages 1, 4 have pictures, whose text was not read."
