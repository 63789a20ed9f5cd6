"""The text of a PDF that a browser printed equals that of its page."""

import unicodedata

from tests.support.extraction import read_texts


def test_right_to_left_and_letter_spaced_text_is_read(page):
    paragraphs = {
        "تم تأجيل الاجتماع إلى يوم الخميس": "direction: rtl",
        "يبدأ الطلاب الامتحان (خلال شهر مارس) 2025": "direction: rtl",
        "كَتَبَ الطَّالِبُ": "direction: rtl",
        "הפגישה על Linux נדחתה": "direction: rtl",
        "She wrote שלום עולם on the board": "",
        "ANNUAL SUMMARY": "letter-spacing: 0.3em",
    }
    page.set_content(
        "".join(
            f'<p style="font-family: DejaVu Sans; break-after: page; {style}">{text}</p>'
            for text, style in paragraphs.items()
        )
    )
    texts = [unicodedata.normalize("NFC", text) for text in read_texts(page.pdf())]
    assert texts == [unicodedata.normalize("NFC", text) for text in paragraphs]
