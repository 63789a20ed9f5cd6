"""A PDF's text is read as a viewer shows it."""

import io
import random
import textwrap

import pytest
from reportlab.lib.pdfencrypt import StandardEncryption
from reportlab.pdfbase.pdfmetrics import stringWidth
from reportlab.pdfgen.canvas import Canvas

from sightline.content.passages import Passage
from sightline.extraction.pdf.paragraphs import Dehyphenator
from sightline.extraction.pdf.reader import read_pdf
from tests.support.documents import build_pdf
from tests.support.extraction import read_passages, read_texts
from tests.support.pdf_pages import (
    HELVETICA,
    JAPANESE_FONTS,
    build_form_pdf,
    build_mapped_pdf,
    build_raw_pdf,
    build_unmapped_pdf,
)


def encode_japanese(text):
    return f"<{text.encode('utf-16-be').hex()}> Tj"


def test_pdf_passages_have_page_and_headings():
    file = build_pdf(
        ["# Disks", "Mount the disk before\nyou copy to it.", "Then wait."],
        [],
        ["Still disks.", "## Repair", "Run fsck.", "# Networks", "Plug it in."],
    )
    assert read_passages(file) == [
        Passage("Disks", ("Disks",), True, 1),
        Passage("Mount the disk before you copy to it.", ("Disks",), page=1),
        Passage("Then wait.", ("Disks",), page=1),
        Passage("Still disks.", ("Disks",), page=3),
        Passage("Repair", ("Disks", "Repair"), True, 3),
        Passage("Run fsck.", ("Disks", "Repair"), page=3),
        Passage("Networks", ("Networks",), True, 3),
        Passage("Plug it in.", ("Networks",), page=3),
    ]


def test_outline_only_title_becomes_the_page_heading():
    canvas = Canvas(file := io.BytesIO())
    canvas.bookmarkPage("a")
    canvas.addOutlineEntry("Cover", "a")
    canvas.drawString(72, 700, "Welcome.")
    canvas.save()
    assert read_passages(file.getvalue()) == [Passage("Welcome.", ("Cover",), page=1)]


@pytest.mark.parametrize(
    ("wrapped", "expected"),
    [
        ("plants need photo-\nsynthesis to live", "plants need photosynthesis to live"),
        ("a well-known and well-\nknown fact", "a well-known and well-known fact"),
        ("read only, on a read-\nonly disk", "read only, on a read-only disk"),
        ("the Navier-\nStokes equations", "the Navier-Stokes equations"),
        ("on pages 10-\n12 of it", "on pages 10-12 of it"),
        ("send an e-\nmail now", "send an e-mail now"),
        ("one thing -\nand another", "one thing - and another"),
        ("très élé-\ngant café", "très élégant café"),
    ],
)
def test_wrapped_lines_are_dehyphenated(wrapped, expected):
    assert read_texts(build_pdf([wrapped])) == [expected]


def test_unspaced_script_lines_are_joined_without_a_space():
    assert Dehyphenator([]).join_lines(["全文検", "索です"]) == "全文検索です"


@pytest.mark.parametrize("seed", range(12))
def test_paragraphs_are_recovered_from_any_wrapping_and_spacing(seed):
    rng = random.Random(seed)
    words = ["mount", "the", "disk", "café", "before", "copying", "42", "files,", "(all)"]
    paragraphs = [" ".join(rng.choices(words, k=rng.randint(15, 30))) + "." for _ in range(4)]
    wrapped = [textwrap.fill(paragraph, rng.randint(40, 70)) for paragraph in paragraphs]
    assert (
        read_texts(build_pdf(wrapped, leading=rng.randint(12, 24), is_rotated=seed % 2))
        == paragraphs
    )


def test_pdf_with_only_an_owner_password_is_read():
    encryption = StandardEncryption("", "owner", canModify=0)
    assert read_texts(build_pdf(["Open to all."], encrypt=encryption)) == ["Open to all."]


def test_page_without_an_area_needs_no_ocr():
    file = build_raw_pdf("(Cropped.) Tj", page="/CropBox[700 700 800 800]")
    assert read_pdf(io.BytesIO(file), 1000).ocr_pages == []


def test_visible_form_values_are_read():
    assert " ".join(read_texts(build_form_pdf("Alice"))) == "Applicant. Alice Lisbon"


def test_form_value_without_an_appearance_is_read():
    field = "<</Subtype/Widget/FT/Tx/T(name)/V(Alice)/F 4/DA(/Helv 12 Tf)/Rect[50 200 250 220]>>"
    form = "/AcroForm<</Fields[]/NeedAppearances true>>"
    file = build_raw_pdf("(Name.) Tj", page=f"/Annots[{field}]", catalog=form)
    assert read_texts(file) == ["Name.", "Alice"]


@pytest.mark.parametrize("seed", range(6))
def test_form_values_stay_separate_words(seed):
    rng, canvas = random.Random(seed), Canvas(file := io.BytesIO())
    values = rng.sample(["Alice", "Bob", "X", "7", "Lisbon", "1984", "Engineer", "No"], 8)
    cells = rng.sample([(x, y) for x in (50, 200, 350) for y in (700, 675, 650, 400)], 8)
    for value, (x, y) in zip(values, cells, strict=True):
        width, size = rng.choice([60, 140]), rng.choice([8, 12])
        canvas.acroForm.textfield(value=value, x=x, y=y, width=width, height=20, fontSize=size)
    canvas.showPage()
    canvas.save()
    assert sorted(" ".join(read_texts(file.getvalue())).split()) == sorted(values)


def test_form_values_whose_appearances_align_are_not_joined():
    fields = "".join(
        f"<</Subtype/Widget/F 4/Rect[50 {y} 250 {y + 20}]/AP<</N {number} 0 R>>>>"
        for number, y in [(5, 200), (6, 150)]
    )
    appearances = [
        f"BT /F 12 Tf {x} 5 Td ({text}) Tj ET" for x, text in [(2, "Jane"), (24, "Oslo")]
    ]
    file = build_raw_pdf("(Form.) Tj", HELVETICA, *appearances, page=f"/Annots[{fields}]")
    file = file.replace(b"<</Length", b"<</Subtype/Form/BBox[0 0 200 20]/Length")
    assert " ".join(read_texts(file)) == "Form. Jane Oslo"


def test_value_of_a_comb_field_is_one_word():
    canvas = Canvas(file := io.BytesIO())
    for row, flags in enumerate(["print", "hidden"]):
        options = {"maxlen": 6, "width": 200, "fieldFlags": "comb", "annotationFlags": flags}
        canvas.acroForm.textfield(name=flags, value=f"AB123{row}", y=700 - 50 * row, **options)
    canvas.showPage()
    canvas.save()
    assert read_texts(file.getvalue()) == ["AB1230"]


def test_rotated_label_of_separate_glyphs_is_one_line():
    glyphs = [
        f"0 1 -1 0 500 {40 + stringWidth('Flood zones'[:index], 'Helvetica', 20)} Tm ({glyph}) Tj"
        for index, glyph in enumerate("Flood zones")
        if glyph != " "
    ]
    file = build_raw_pdf(
        f"(This map of the valley shows its lakes and roads.) Tj {' '.join(glyphs)}"
    )
    assert read_texts(file)[1:] == ["Flood zones"]


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_page_rotation_does_not_reorder_a_line(rotation):
    file = build_raw_pdf("(Mou) Tj (nt the ) Tj (disk) Tj", page=f"/Rotate {rotation}")
    assert read_texts(file) == ["Mount the disk"]


@pytest.mark.parametrize(
    ("operators", "expected"),
    [
        ("[(Aviac) 416 (¸) -83 (a) 444 (˜) -111 (o Civil)] TJ", "Aviação Civil"),
        ("[(a caf) -111 (´) 444 (e in K) -111 (¨) 444 (oln)] TJ", "a café in Köln"),
        ("(Ecole libre) Tj 3 4 Td (´) Tj", "École libre"),
        ("(it´s `quoted` x^2 in ~/bin) Tj", "it´s `quoted` x^2 in ~/bin"),
        ("(M) Tj .3 0 Td (M) Tj 16 0 Td [(a) 540 (ap) 540 (ps) 490 (s)] TJ", "Maps"),
        ("(a bookkeeper) Tj", "a bookkeeper"),
    ],
)
def test_overlapping_glyphs_are_combined(operators, expected):
    assert read_texts(build_raw_pdf(operators)) == [expected]


@pytest.mark.parametrize("spacing", [100, 200, 300, 450, 600])
@pytest.mark.parametrize("space", ["( )", "-280"], ids=["drawn", "inferred"])
def test_letter_spacing_does_not_split_words(spacing, space):
    text = "ANNUAL SUMMARY OF 2024"
    glyphs = [f"{space if letter == ' ' else f'({letter})'} -{spacing}" for letter in text]
    assert read_texts(build_raw_pdf(f"[{' '.join(glyphs)}] TJ")) == [text]


@pytest.mark.parametrize(
    ("text", "gap"),
    [("it is a b or c", 330), ("x = a + b", 280), ("1 2 3 4", 400), ("A B C D", 1500)],
)
def test_short_words_formulas_and_table_cells_are_not_joined(text, gap):
    words = f" -{gap} ".join(f"({word})" for word in text.split())
    assert read_texts(build_raw_pdf(f"[{words}] TJ")) == [text]


@pytest.mark.parametrize("ligature", ["لا", "\ufefb"], ids=["letters", "presentation form"])
def test_arabic_ligature_keeps_its_order(ligature):
    assert read_texts(build_mapped_pdf(["ل", ligature, "خ", " ", "ن", "م"])) == ["من خلال"]


@pytest.mark.parametrize("seed", range(8))
def test_right_to_left_line_is_in_reading_order(seed):
    rng = random.Random(seed)
    words = []
    for left_to_right in rng.sample(["2025", "Linux", "3.14", "open source"], 2):
        words += [*rng.sample(["שלום", "עולם", "מחר", "פגישה"], 2), left_to_right]
    words.append("סוף")
    visual = " ".join(word if word.isascii() else word[::-1] for word in reversed(words))
    assert read_texts(build_mapped_pdf(visual)) == [" ".join(words)]


COLUMNS = ["明日の会議では、来年", "度の予算を検討する。"]


@pytest.mark.parametrize("order", [1, -1], ids=["right first", "left first"])
def test_vertical_font_is_read_from_the_right(order):
    operators = [
        f"1 0 0 1 {500 - 30 * index} 280 Tm {encode_japanese(column)}"
        for index, column in enumerate(COLUMNS)
    ]
    file = build_raw_pdf(" ".join(operators[::order]), JAPANESE_FONTS["V"])
    assert read_texts(file) == ["".join(COLUMNS)]


def test_column_of_separate_glyphs_is_one_line():
    operators = [
        f"1 0 0 1 {500 - 30 * index + 10 * (glyph in '、。')} {270 - 20 * row} Tm "
        + encode_japanese(glyph)
        for index, column in enumerate(COLUMNS)
        for row, glyph in enumerate(column)
    ]
    assert read_texts(build_raw_pdf(" ".join(operators), JAPANESE_FONTS["H"])) == ["".join(COLUMNS)]


def test_tiers_of_columns_are_read_from_the_top_and_the_right():
    columns = {(200, 280): "左上の段", (500, 140): "右下の段", (500, 280): "右上の段"}
    operators = [f"1 0 0 1 {x} {y} Tm {encode_japanese(text)}" for (x, y), text in columns.items()]
    file = build_raw_pdf(" ".join(operators), JAPANESE_FONTS["V"])
    assert "".join(read_texts(file)) == "右上の段左上の段右下の段"


def test_shifted_long_vowel_mark_stays_in_its_column():
    operators = [
        f"1 0 0 1 {500 - 12 * (glyph == 'ー')} {270 - 20 * row} Tm {encode_japanese(glyph)}"
        for row, glyph in enumerate("五メートル")
    ]
    assert read_texts(build_raw_pdf(" ".join(operators), JAPANESE_FONTS["H"])) == ["五メートル"]


def test_horizontal_japanese_is_not_read_as_columns():
    operators = " 0 -24 Td ".join(map(encode_japanese, COLUMNS))
    assert read_texts(build_raw_pdf(operators, JAPANESE_FONTS["H"])) == ["".join(COLUMNS)]


@pytest.mark.parametrize(
    "file",
    [build_unmapped_pdf("Quarterly budget"), build_raw_pdf(r"""(!"#$%&$'\(\)*"+,&%) Tj""")],
    ids=["no map", "subset numbering"],
)
def test_codes_without_a_unicode_map_are_not_indexed(file):
    blocks, ocr_pages, _ = read_pdf(io.BytesIO(file), 1000)
    assert (list(blocks), ocr_pages) == ([], [1])


def test_unmapped_codes_that_are_ascii_are_read():
    names = "".join(f"/x{code}x" for code in range(32, 127))
    font = HELVETICA.replace("/WinAnsiEncoding", f"<</Differences[32{names}]>>")
    font += f"/FirstChar 32/LastChar 126/Widths[{' 500' * 95}]"
    blocks, ocr_pages, _ = read_pdf(io.BytesIO(build_raw_pdf("(Quarterly budget) Tj", font)), 1000)
    assert ([block.text for block in blocks], ocr_pages) == (["Quarterly budget"], [])


@pytest.mark.parametrize(("text", "expected"), [("No. ™œ of ›Ÿ˜", [1]), ("Œuvre™ — cœur…", [])])
def test_digits_that_map_to_symbols_are_reported(text, expected):
    assert read_pdf(io.BytesIO(build_mapped_pdf(text)), 1000).ocr_pages == expected


def test_word_with_an_unmapped_ligature_is_preserved_and_reported():
    file = build_mapped_pdf([*"an e", "\ue001", *"cient plan"])
    blocks, ocr_pages, _ = read_pdf(io.BytesIO(file), 1000)
    assert ([block.text for block in blocks], ocr_pages) == (["an e\ue001cient plan"], [1])
