"""Uploaded files are found and cited through a search, and unread pages are reported."""

from sightline import Citation
from tests.support.documents import (
    build_docx,
    build_epub,
    build_pptx,
    build_xlsx,
    convert_to_strict,
)
from tests.support.lessons import (
    LESSON_SCHEMA,
    declare_lesson,
    insert_lesson,
    search_keys,
    search_results,
)
from tests.support.pdf_pages import (
    build_form_pdf,
    build_mapped_pdf,
    build_raw_pdf,
    build_scanned_pdf,
)
from tests.support.processes import require_program


def create_app(environment, *files):
    """Return a synced application with a lesson for each of `files`, and their keys."""
    environment.execute(LESSON_SCHEMA)
    keys = [insert_lesson(environment, file, format="file", revision="1") for file in files]
    return environment.create_synced_app(declare_lesson(index_type="text")), keys


def test_each_format_is_found_and_cited(environment):
    spaced_letters = " -300 ".join(f"({letter})" for letter in "ANNUAL SUMMARY")
    first_page = Citation(page=1)
    cases = {
        "Alice": (build_form_pdf("Alice"), first_page),
        '"خلال"': (build_mapped_pdf(["ل", "لا", "خ"]), first_page),
        "الخميس": (build_mapped_pdf("يوم الخميس"[::-1]), first_page),
        '"Aviação"': (build_raw_pdf("[(Aviac) 416 (¸) -83 (a) 444 (˜) -111 (o)] TJ"), first_page),
        "annual summary": (build_raw_pdf(f"[{spaced_letters}] TJ"), first_page),
        "AutoGen": (
            build_pptx(("Welcome", "Hello."), ("Agents", "AutoGen runs them.")),
            Citation(heading="Agents", page=2),
        ),
        "Gamma": (build_xlsx(Costs=[["Rent"]], Sales=[["Gamma"]]), Citation(heading="Sales")),
        "Bullet1": (convert_to_strict(build_docx("# Lists", "Bullet1")), Citation(heading="Lists")),
        "whale": (build_epub("<h1>Voyage</h1><p>A whale.</p>"), Citation(heading="Voyage")),
    }
    app, keys = create_app(environment, *(file for file, _ in cases.values()))
    for key, (query, (_, citation)) in zip(keys, cases.items(), strict=True):
        results = search_results(app, query)
        assert [(result.id, result.citation) for result in results] == [(key, citation)], query
    assert app.status().surfaces[0].refused == 0


def test_scanned_page_is_reported_until_a_retry_finds_tesseract(
    environment, monkeypatch, tmp_path, caplog
):
    require_program("tesseract", "tesseract-ocr")
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path))
        app, keys = create_app(environment, build_scanned_pdf("Cover.", ["TechCorp sent it."]))
        expected = "Page 2 needs text recognition (OCR), but Tesseract is not installed."
        assert app.refusal("lessons", keys[0]) == expected
        assert expected in caplog.text
        assert app.status().surfaces[0].refused == 1
        assert (search_keys(app, "cover"), search_keys(app, "TechCorp")) == (keys, [])
    app.retry_quarantine()
    assert [result.citation for result in search_results(app, "TechCorp")] == [Citation(page=2)]
    assert app.refusal("lessons", keys[0]) is None
    assert app.status().surfaces[0].refused == 0
