"""Generate PDF, Office, OpenDocument and EPUB files."""

import io
import re
import zipfile

import docx
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from reportlab.pdfgen.canvas import Canvas


def build_pdf(*pages, leading=14, is_rotated=False, **options):
    """Return a PDF file. Each page is a list of paragraphs, with a newline at each line break.

    A paragraph such as "# Title" is a heading.
    """
    file = io.BytesIO()
    canvas = Canvas(file, **options)
    for page_index, paragraphs in enumerate(pages):
        if is_rotated:
            canvas.transform(0, 1, -1, 0, 820, 0)
        baseline = 800
        for paragraph in paragraphs:
            title = paragraph.lstrip("#")
            level = len(paragraph) - len(title)
            if level:
                canvas.bookmarkPage(key := f"{page_index} {baseline}")
                canvas.addOutlineEntry(title.strip(), key, level - 1)
            canvas.setFont("Helvetica", 16 if level else 11)
            for line in title.strip().splitlines():
                canvas.drawString(72, baseline, line)
                baseline -= leading
            baseline -= 10
        canvas.showPage()
    canvas.save()
    return file.getvalue()


def build_docx(*blocks):
    """Return a Word file.

    Each block is a paragraph, a "# Heading", a table as a list of rows, or "<w:p>raw XML</w:p>".
    """
    document = docx.Document()
    for block in blocks:
        if isinstance(block, list):
            table = document.add_table(0, len(block[0]))
            for row in block:
                for cell, text in zip(table.add_row().cells, row, strict=True):
                    cell.text = text
        elif block.startswith("<w:"):
            (element,) = parse_xml(f"<w:body {nsdecls('w')}>{block}</w:body>")
            document.element.body.sectPr.addprevious(element)
        elif block.startswith("#"):
            hashes, title = block.split(" ", 1)
            document.add_heading(title, len(hashes))
        else:
            document.add_paragraph(block)
    return serialize_document(document)


def serialize_document(document):
    file = io.BytesIO()
    document.save(file)
    return file.getvalue()


def build_run_xml(text):
    return f'<w:r><w:t xml:space="preserve">{text}</w:t></w:r>'


def build_zip(entries):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return file.getvalue()


def read_zip(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def convert_to_strict(content):
    """Return the Office file `content` with the namespaces of Strict Open XML."""
    transitional = re.compile(rb"http://schemas.openxmlformats.org/(officeDocument|\w+ml)/2006/")
    return build_zip(
        {
            name: transitional.sub(rb"http://purl.oclc.org/ooxml/\1/", part)
            for name, part in read_zip(content).items()
        }
    )


def build_pptx(*slides):
    """Return a PowerPoint file. Each slide is (title, body) or (title, body, speaker notes)."""
    import pptx

    presentation = pptx.Presentation()
    for title, body, *notes in slides:
        slide = presentation.slides.add_slide(presentation.slide_layouts[1])
        slide.shapes.title.text, slide.placeholders[1].text = title, body
        if notes:
            slide.notes_slide.notes_text_frame.text = notes[0]
    return serialize_document(presentation)


def build_xlsx(**rows_by_sheet):
    import openpyxl

    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in rows_by_sheet.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return serialize_document(workbook)


def build_opendocument(kind, body, styles=""):
    """Return an OpenDocument file. `kind` is "text", "spreadsheet" or "presentation"."""
    names = {name: name for name in ("office", "text", "table", "style", "presentation")}
    declarations = " ".join(
        f'xmlns:{prefix}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for prefix, name in (names | {"draw": "drawing"}).items()
    )
    content = (
        f"<office:document-content {declarations}>"
        f"<office:automatic-styles>{styles}</office:automatic-styles>"
        f"<office:body><office:{kind}>{body}</office:{kind}></office:body>"
        "</office:document-content>"
    )
    media_type = f"application/vnd.oasis.opendocument.{kind}"
    return build_zip({"mimetype": media_type, "content.xml": content})


def build_epub(*chapters):
    """Return an EPUB file. Each chapter is the XHTML of a body."""
    names = [f"{len(chapters) - index}.xhtml" for index in range(len(chapters))]
    items = "".join(f'<item id="c{name}" href="{name}"/>' for name in sorted(names))
    spine = "".join(f'<itemref idref="c{name}"/>' for name in names)
    entries = {
        "mimetype": "application/epub+zip",
        "META-INF/container.xml": '<container><rootfile full-path="book.opf"/></container>',
        "book.opf": f"<package><manifest>{items}</manifest><spine>{spine}</spine></package>",
    }
    for name, body in zip(names, chapters, strict=True):
        entries[name] = f'<html xmlns="http://www.w3.org/1999/xhtml"><body>{body}</body></html>'
    return build_zip(entries)
