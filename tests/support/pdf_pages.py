"""Generate PDF files whose fonts, glyph positions or images make their text hard to extract."""

import io

import pypdfium2 as pdfium
from reportlab.lib.utils import ImageReader
from reportlab.pdfbase.pdfmetrics import stringWidth
from reportlab.pdfgen.canvas import Canvas

from tests.support.documents import build_pdf

HELVETICA = "/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding"
# Neither is embedded. A server without Japanese fonts has no glyphs for them.
JAPANESE_FONTS = {
    direction: (
        f"/Subtype/Type0/BaseFont/Ryumin-Light/Encoding/UniJIS-UCS2-{direction}/DescendantFonts["
        "<</Type/Font/Subtype/CIDFontType0/BaseFont/Ryumin-Light/FontDescriptor<</Flags 6>>"
        "/CIDSystemInfo<</Registry(Adobe)/Ordering(Japan1)/Supplement 2>>>>]"
    )
    for direction in "HV"
}


def build_raw_pdf(operators, font=HELVETICA, *streams, page="", catalog=""):
    """Return a PDF of one page, which runs the text `operators` in `font` at 20 points.

    `streams` are the objects from 5 on. `page` and `catalog` are further dictionary entries.
    """
    objects = [
        f"<</Type/Catalog/Pages 2 0 R{catalog}>>",
        "<</Type/Pages/Count 1/Kids[3 0 R]>>",
        "<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 300]/Contents 4 0 R"
        f"/Resources<</Font<</F<</Type/Font{font}>>>>>>{page}>>",
        *(
            f"<</Length {len(stream)}>>stream\n{stream}\nendstream"
            for stream in (f"BT /F 20 Tf 1 0 0 1 40 250 Tm {operators} ET", *streams)
        ),
    ]
    body = "".join(f"{number} 0 obj{text}\nendobj\n" for number, text in enumerate(objects, 1))
    return f"%PDF-1.7\n{body}trailer<</Root 1 0 R>>".encode("cp1252")


def build_mapped_pdf(glyphs):
    """Return a PDF that draws `glyphs` from left to right. Each is the text that it maps to."""
    codes = {glyph: 0x41 + index for index, glyph in enumerate(dict.fromkeys(glyphs))} | {" ": 0x20}
    entries = " ".join(
        f"<{code:02x}> <{glyph.encode('utf-16-be').hex()}>" for glyph, code in codes.items()
    )
    unicode_map = f"begincmap {len(codes)} beginbfchar {entries} endbfchar endcmap"
    operators = f"<{bytes(codes[glyph] for glyph in glyphs).hex()}> Tj"
    return build_raw_pdf(operators, f"{HELVETICA}/ToUnicode 5 0 R", unicode_map)


def build_unmapped_pdf(text):
    """Return a PDF that shows `text` in a bitmap font whose codes are not Unicode."""
    characters = sorted(set(text))
    codes = {character: 0x41 + index for index, character in enumerate(characters)}
    procedures, widths = [], []
    for character in characters:
        widths.append(round(stringWidth(character, "Helvetica", 1000)))
        procedures.append(f"{widths[-1]} 0 d0 BT /H 1000 Tf ({character}) Tj ET")
    indexes = range(len(characters))
    font = (
        "/Subtype/Type3/FontBBox[0 -200 1000 1000]/FontMatrix[.001 0 0 .001 0 0]"
        f"/FirstChar 65/LastChar {64 + len(codes)}/Widths[{' '.join(map(str, widths))}]"
        f"/Encoding<</Differences[65{''.join(f'/x{index}x' for index in indexes)}]>>"
        f"/CharProcs<<{''.join(f'/x{index}x {index + 5} 0 R' for index in indexes)}>>"
        f"/Resources<</Font<</H<</Type/Font{HELVETICA}>>>>>>"
    )
    return build_raw_pdf(f"<{bytes(map(codes.get, text)).hex()}> Tj", font, *procedures)


def build_scanned_pdf(*pages, stamp=None, rotation=0):
    """Return a PDF of small pages. Each is a string, an image, or a list of paragraphs to scan.

    `stamp` is drawn as text on each scan, and each scan is turned by `rotation` degrees.
    """
    canvas = Canvas(file := io.BytesIO())
    for page in pages:
        canvas.setPageSize((300, 150))
        if isinstance(page, str):
            canvas.drawString(20, 100, page)
        else:
            image = _render_paragraphs(page) if isinstance(page, list) else page
            canvas.drawImage(ImageReader(image.rotate(rotation)), 0, 0, 300, 150)
            if stamp:
                canvas.drawString(20, 10, stamp)
        canvas.showPage()
    canvas.save()
    return file.getvalue()


def _render_paragraphs(paragraphs):
    with pdfium.PdfDocument(build_pdf(paragraphs)) as document:
        return document[0].render(3, grayscale=True).to_pil().crop((150, 0, 1050, 450))


def build_form_pdf(value):
    """Return a PDF with a filled text field, a hidden one, and a drop-down list."""
    canvas = Canvas(file := io.BytesIO())
    canvas.drawString(72, 700, "Applicant.")
    canvas.acroForm.textfield(name="name", value=value, x=150, y=690)
    canvas.acroForm.textfield(name="score", value="concealed", y=600, annotationFlags="hidden")
    canvas.acroForm.choice(name="city", value="Lisbon", options=["Oslo", "Lisbon"], x=150, y=500)
    canvas.showPage()
    canvas.save()
    return file.getvalue()
