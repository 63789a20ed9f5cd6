"""Word, PowerPoint, Excel, OpenDocument and EPUB files are read as a viewer shows them."""

import io
from datetime import date

import docx
import openpyxl
import pptx
import pytest
from docx.opc.constants import CONTENT_TYPE, RELATIONSHIP_TYPE
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from docx.oxml.ns import nsdecls

from sightline.content.passages import Passage
from tests.support.documents import (
    build_docx,
    build_epub,
    build_opendocument,
    build_pptx,
    build_run_xml,
    build_xlsx,
    build_zip,
    convert_to_strict,
    read_zip,
    serialize_document,
)
from tests.support.extraction import read_passages, read_texts, run_extractor

in_both_dialects = pytest.mark.parametrize(
    "convert", [bytes, convert_to_strict], ids=["transitional", "strict"]
)


def build_field_xml(instruction, data, result=""):
    return (
        f'<w:r><w:fldChar w:fldCharType="begin"><w:ffData>{data}</w:ffData></w:fldChar></w:r>'
        f"<w:r><w:instrText>{instruction}</w:instrText></w:r>"
        f'<w:r><w:fldChar w:fldCharType="separate"/></w:r>{result}'
        '<w:r><w:fldChar w:fldCharType="end"/></w:r>'
    )


def build_frame_xml(text, role="outline"):
    text_box = f"<draw:text-box><text:p>{text}</text:p></draw:text-box>"
    return f'<draw:frame presentation:class="{role}">{text_box}</draw:frame>'


def build_row_xml(text, attributes=""):
    cell = f"<table:table-cell><text:p>{text}</text:p></table:table-cell>"
    return f"<table:table-row {attributes}>{cell}</table:table-row>"


def test_docx_passages_have_headings():
    table = [["Tool", "Use"], ["fsck", "repair"], ["", ""]]
    file = build_docx("Preface.", "# Disks", "### Tools", table, "", "## Care", "Keep\tit\ncool.")
    assert read_passages(file) == [
        Passage("Preface."),
        Passage("Disks", ("Disks",), True),
        Passage("Tools", ("Disks", "Tools"), True),
        Passage("Tool | Use", ("Disks", "Tools")),
        Passage("fsck | repair", ("Disks", "Tools")),
        Passage("Care", ("Disks", "Care"), True),
        Passage("Keep it cool.", ("Disks", "Care")),
    ]


def test_docx_omits_deleted_and_hidden_text():
    box = f"<w:pict><w:txbxContent><w:p>{build_run_xml('Boxed.')}</w:p></w:txbxContent></w:pict>"
    file = build_docx(
        f"<w:p>{build_run_xml('It is ')}<w:del><w:r><w:delText>secret</w:delText></w:r></w:del>"
        f"<w:moveFrom>{build_run_xml('moved')}</w:moveFrom><w:ins>{build_run_xml('public')}</w:ins>"
        "<w:r><w:rPr><w:vanish/></w:rPr><w:t>hidden</w:t></w:r>"
        "<w:r><w:instrText>PAGEREF x</w:instrText></w:r>"
        f"<w:hyperlink>{build_run_xml(' here.')}</w:hyperlink></w:p>",
        f"<w:sdt><w:sdtContent><w:p>{build_run_xml('In a control.')}</w:p></w:sdtContent></w:sdt>",
        f"<w:tbl><w:tr><w:trPr><w:del/></w:trPr><w:tc><w:p>{build_run_xml('gone')}</w:p></w:tc></w:tr></w:tbl>",
        '<w:p xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006">'
        f"{build_run_xml('An')}<w:r>"
        f"<mc:AlternateContent><mc:Choice>{box}</mc:Choice><mc:Fallback>{box}</mc:Fallback>"
        f"</mc:AlternateContent></w:r>{build_run_xml('chor.')}</w:p>",
    )
    assert read_texts(file) == ["It is public here.", "In a control.", "Anchor.", "Boxed."]


def test_docx_custom_styles_footnotes_and_merged_cells():
    paragraph_xml = (
        f'<w:p>{build_run_xml("Cited.")}<w:r><w:footnoteReference w:id="2"/></w:r></w:p>'
    )
    document = docx.Document(io.BytesIO(build_docx(paragraph_xml)))
    note = f'<w:footnote w:id="2"><w:p>{build_run_xml("A note.")}</w:p></w:footnote>'
    notes = f"<w:footnotes {nsdecls('w')}>{note}</w:footnotes>".encode()
    part = Part(PackURI("/word/footnotes.xml"), CONTENT_TYPE.WML_FOOTNOTES, notes)
    document.part.relate_to(part, RELATIONSHIP_TYPE.FOOTNOTES)
    document.styles.add_style("Kapitel", 1).base_style = document.styles["Heading 2"]
    document.add_paragraph("Platten 3", document.styles.add_style("toc 1", 1))
    document.add_paragraph("Platten", "Kapitel")
    left, right = document.add_table(1, 2).rows[0].cells
    left.merge(right).text = "Once."
    assert read_passages(serialize_document(document)) == [
        Passage("Cited."),
        Passage("A note."),
        Passage("Platten", ("Platten",), True),
        Passage("Once.", ("Platten",)),
    ]


@in_both_dialects
def test_docx_drop_caps_form_fields_and_phonetic_guides(convert):
    choices = '<w:listEntry w:val="Oslo"/><w:listEntry w:val="Lisbon"/>'
    row = f"<w:tr><w:tc><w:p>{build_run_xml('Repeated row.')}</w:p></w:tc></w:tr>"
    paragraphs = [
        f'<w:pPr><w:framePr w:dropCap="drop" w:lines="3"/></w:pPr>{build_run_xml("O")}',
        f'<w:pPr><w:jc w:val="both"/></w:pPr>{build_run_xml("nce more.")}',
        build_run_xml("Name: ") + build_field_xml("FORMTEXT", "", build_run_xml("Alice")),
        build_field_xml("FORMDROPDOWN", f'<w:ddList><w:result w:val="1"/>{choices}</w:ddList>'),
        build_field_xml("FORMDROPDOWN", f"<w:ddList>{choices}</w:ddList>"),
        f"<w:r><w:ruby><w:rt>{build_run_xml('よさん')}</w:rt>"
        f"<w:rubyBase>{build_run_xml('予算')}</w:rubyBase></w:ruby></w:r>",
        "<w:r><w:t>e</w:t><w:noBreakHyphen/><w:t>mail</w:t></w:r>",
    ]
    file = build_docx(
        *(f"<w:p>{paragraph}</w:p>" for paragraph in paragraphs),
        f"<w:tbl><w:sdt><w:sdtContent>{row}</w:sdtContent></w:sdt></w:tbl>",
    )
    expected = ["Once more.", "Name: Alice", "Lisbon", "Oslo", "予算", "e-mail", "Repeated row."]
    assert read_texts(convert(file)) == expected


@in_both_dialects
def test_docx_diagram_is_read(convert):
    reference = f'<dgm:relIds {nsdecls("dgm", "r")} r:dm="rId99"/>'
    document = docx.Document(
        io.BytesIO(build_docx(f"<w:p><w:r><w:drawing>{reference}</w:drawing></w:r></w:p>"))
    )
    lines = "".join(f"<a:p><a:r><a:t>{text}</a:t></a:r></a:p>" for text in ("Plan", "ahead"))
    points = f"<dgm:ptLst><dgm:pt><dgm:t>{lines}</dgm:t></dgm:pt></dgm:ptLst>"
    model = f"<dgm:dataModel {nsdecls('dgm', 'a')}>{points}</dgm:dataModel>".encode()
    part = Part(PackURI("/word/diagrams/data1.xml"), CONTENT_TYPE.DML_DIAGRAM_DATA, model)
    document.part.load_rel(RELATIONSHIP_TYPE.DIAGRAM_DATA, part, "rId99")
    assert read_texts(convert(serialize_document(document))) == ["Plan ahead"]


def test_docx_text_in_a_hidden_style_is_omitted():
    document = docx.Document()
    document.styles.add_style("Answer", 1).font.hidden = True
    document.styles.add_style("Hint", 2).font.hidden = True
    document.add_paragraph("Forty-two.", "Answer")
    document.add_paragraph("What is it?").add_run(" Think.", "Hint")
    assert read_texts(serialize_document(document)) == ["What is it?"]


def test_docx_with_an_embedded_document_is_reported():
    passages, warning = run_extractor(build_docx("Cover letter.", "<w:altChunk/>"))
    assert passages == [Passage("Cover letter.")]
    assert "embeds another document, which was not read" in warning


@in_both_dialects
def test_slides_are_cited_by_number_and_title(convert):
    file = build_pptx(("", "Untitled."), ("", ""), ("Disks", "Mount it.", "Smile."), ("Moved", ""))
    presentation = pptx.Presentation(io.BytesIO(file))
    shapes = presentation.slides[2].shapes
    shapes.element.append(shapes.title.element)
    slide_ids = presentation.element.sldIdLst
    slide_ids.insert(0, slide_ids[-1])
    assert read_passages(convert(serialize_document(presentation))) == [
        Passage("Moved", ("Moved",), True, 1),
        Passage("Untitled.", page=2),
        Passage("Disks", ("Disks",), True, 4),
        Passage("Mount it.", ("Disks",), page=4),
        Passage("Smile.", ("Disks",), page=4),
    ]


@in_both_dialects
def test_rows_are_cited_by_sheet(convert):
    file = build_xlsx(Sales=[["Alpha", None, "Gamma"], [1, 2.5]], Blank=[], Costs=[["Rent"]])
    assert read_passages(convert(file)) == [
        Passage("Sales", ("Sales",), True),
        Passage("Alpha | Gamma", ("Sales",)),
        Passage("1 | 2.5", ("Sales",)),
        Passage("Costs", ("Costs",), True),
        Passage("Rent", ("Costs",)),
    ]


def test_only_visible_sheet_is_named_and_shows_formatted_values():
    file = build_xlsx(Salaries=[["secret"]], Sales=[[date(2024, 3, 9), 0.25, "secret"], ["secret"]])
    workbook = openpyxl.load_workbook(io.BytesIO(file))
    workbook["Salaries"].sheet_state, sheet = "hidden", workbook["Sales"]
    sheet["B1"].number_format = "0%"
    sheet.column_dimensions["C"].hidden = sheet.row_dimensions[2].hidden = True
    assert read_passages(serialize_document(workbook)) == [
        Passage("Sales", ("Sales",), True),
        Passage("2024-03-09 | 25%", ("Sales",)),
    ]


def test_part_names_may_have_another_case_and_backslashes():
    entries = read_zip(build_xlsx(Sales=[["Gamma"]]))
    entries["xl\\worksheets\\Sheet1.xml"] = entries.pop("xl/worksheets/sheet1.xml")
    assert read_texts(build_zip(entries)) == ["Sales", "Gamma"]


def test_opendocument_text_is_cited_by_heading():
    hidden_style = (
        '<style:style style:name="H"><style:text-properties text:display="none"/></style:style>'
    )
    body = (
        "<text:table-of-content><text:index-body><text:p>Disks 1</text:p></text:index-body>"
        f"</text:table-of-content>{build_frame_xml('On the page.')}"
        '<text:h text:outline-level="1">Disks</text:h>'
        "<text:p>Mount<office:annotation><text:p>comment</text:p></office:annotation> the"
        '<text:span text:style-name="H"> hidden</text:span> disk'
        "<draw:custom-shape><text:p>In a shape.</text:p></draw:custom-shape>"
        "<text:note><text:note-body><text:p>A note.</text:p></text:note-body></text:note>.</text:p>"
    )
    assert read_passages(build_opendocument("text", body, hidden_style)) == [
        Passage("On the page."),
        Passage("Disks", ("Disks",), True),
        Passage("Mount the disk.", ("Disks",)),
        Passage("A note.", ("Disks",)),
        Passage("In a shape.", ("Disks",)),
    ]


def test_opendocument_slides_are_cited_by_number_and_title():
    slides = [
        build_frame_xml("Mount it.") + build_frame_xml("Disks", "title"),
        "",
        build_frame_xml("End."),
    ]
    body = "".join(f"<draw:page>{slide}</draw:page>" for slide in slides)
    assert read_passages(build_opendocument("presentation", body)) == [
        Passage("Disks", ("Disks",), True, 1),
        Passage("Mount it.", ("Disks",), page=1),
        Passage("End.", page=3),
    ]


def test_opendocument_rows_are_cited_by_sheet():
    hidden_style = (
        '<style:style style:name="H"><style:table-properties table:display="false"/></style:style>'
    )
    rows = build_row_xml("Gamma") + build_row_xml("secret", 'table:visibility="collapse"')
    body = (
        f'<table:table table:name="Salaries" table:style-name="H">{rows}</table:table>'
        f'<table:table table:name="Sales">{rows}</table:table>'
    )
    assert read_passages(build_opendocument("spreadsheet", body, hidden_style)) == [
        Passage("Sales", ("Sales",), True),
        Passage("Gamma", ("Sales",)),
    ]


def test_epub_is_read_in_spine_order_and_cited_by_heading():
    file = build_epub(
        '<h1>Disks</h1><p>Caf&eacute;&nbsp;<b>o</b>pen.</p><p style="display: none">Hidden.</p>',
        "<p>Still disks.</p><h2>Repair</h2><ul><li>Run fsck.</li></ul>",
    )
    assert read_passages(file) == [
        Passage("Disks", ("Disks",), True),
        Passage("Café open.", ("Disks",)),
        Passage("Still disks.", ("Disks",)),
        Passage("Repair", ("Disks", "Repair"), True),
        Passage("Run fsck.", ("Disks", "Repair")),
    ]


def test_missing_epub_chapter_is_reported():
    entries = read_zip(build_epub("<p>First.</p>", "<p>Second.</p>"))
    assert run_extractor(build_zip(entries)).warning is None
    del entries["1.xhtml"]
    passages, warning = run_extractor(build_zip(entries))
    assert passages == [Passage("First.")]
    assert warning.startswith("1 of 2 chapters are missing")
