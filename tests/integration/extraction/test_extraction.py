"""Extraction of documents: rejections, limits, upload paths, and the sandbox process."""

import os
import random
import signal
import subprocess
import sys
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from docx.oxml.ns import nsdecls

from sightline.config.files import Files
from sightline.content.passages import Passage, UnreadableContent
from sightline.errors import BadConfig, ServiceUnavailable
from sightline.extraction.blocks import Block, normalize_blocks
from sightline.extraction.sandbox import Interrupted
from tests.support.documents import (
    build_docx,
    build_epub,
    build_opendocument,
    build_pdf,
    build_pptx,
    build_xlsx,
    build_zip,
    read_zip,
)
from tests.support.extraction import extract_content, get_extraction_error, read_texts
from tests.support.paths import REPOSITORY_ROOT
from tests.support.polling import wait_until
from tests.support.processes import has_exited

HELLO_PDF = build_pdf(["Hello there."])
COMPOUND_FILE = bytes.fromhex("d0cf11e0a1b11ae1").ljust(512, b"\0")


def build_docx_with_body(body):
    xml = f"<w:document {nsdecls('w')}><w:body>{body}</w:body></w:document>"
    return build_zip(read_zip(build_docx()) | {"word/document.xml": xml})


@pytest.fixture(scope="module")
def slow_docx():
    """A Word file that takes many seconds to parse."""
    return build_docx_with_body("<w:p/>" * 4_000_000)


def test_control_characters_and_surrogates_are_removed():
    assert normalize_blocks([Block(" a\0b\ud800 \x1b\nc\xadd "), Block("\0")], 9) == [
        Block("ab cd")
    ]


def replace_part(content, name, part):
    """Return the ZIP `content` with `part` as `name`, or without that entry if `part` is None."""
    entries = read_zip(content) | {name: part}
    return build_zip({name: part for name, part in entries.items() if part is not None})


SLIDES = build_pptx(("One", "First."), ("Two", "Second."))
WORKBOOK = build_xlsx(One=[["first"]], Two=[["second"]])
ENCRYPTION_METHOD = '<EncryptionMethod Algorithm="http://www.w3.org/2001/04/xmlenc#aes128-cbc"/>'
REJECTED_FILES = [
    ("is empty", b""),
    ("not in a supported format", b"plain text"),
    ("not in a supported format", build_zip({"notes.txt": "hello"})),
    ("PDF is damaged", HELLO_PDF[:200]),
    ("PDF is encrypted", build_pdf(["Secret."], encrypt="password")),
    ("holds no text", build_pdf([], [])),
    ("holds no text", build_docx("")),
    ("holds no text", build_xlsx(Empty=[])),
    ("old Office format", COMPOUND_FILE),
    ("file is encrypted", COMPOUND_FILE + "EncryptedPackage".encode("utf-16-le")),
    ("without DRM", replace_part(build_epub("a"), "META-INF/encryption.xml", ENCRYPTION_METHOD)),
    ("is damaged", build_docx("Hello.")[:-100]),
    ("is damaged", replace_part(SLIDES, "ppt/slides/slide1.xml", "<sld")),
    ("is damaged", replace_part(SLIDES, "ppt/slides/slide1.xml", None)),
    ("is damaged", replace_part(WORKBOOK, "xl/worksheets/sheet2.xml", "")),
    ("too deeply nested", build_docx_with_body("<w:sdt>" * 5000 + "</w:sdt>" * 5000)),
    ("too deeply nested", build_epub("<div>" * 5000 + "a" + "</div>" * 5000)),
    ("too large", build_xlsx(Sparse=[["first"], *[[]] * 999, {"XFD": "last"}])),
]


@pytest.mark.parametrize(("reason", "file"), REJECTED_FILES, ids=[row[0] for row in REJECTED_FILES])
def test_rejection_names_its_cause(reason, file):
    assert reason in get_extraction_error(file)


def test_external_entity_is_not_read(tmp_path):
    (secret := tmp_path / "secret.txt").write_text("hunter2")
    file = build_opendocument("text", "<text:p>Before &secret; after.</text:p>")
    doctype = f'<!DOCTYPE d [<!ENTITY secret SYSTEM "{secret.as_uri()}">]>'.encode()
    [text] = read_texts(replace_part(file, "content.xml", doctype + read_zip(file)["content.xml"]))
    assert text.startswith("Before")
    assert "hunter2" not in text


def test_corrupted_file_is_read_or_rejected():
    rng, rejected_count = random.Random(1), 0
    for original in (
        build_pdf(["# Disks", "Mount it."], pageCompression=0),
        build_docx("# Disks", "Mount it."),
        WORKBOOK,
        build_epub("<p>Mount it.</p>"),
    ):
        for _ in range(30):
            corrupted = bytearray(original)
            for _ in range(3):
                corrupted[rng.randrange(len(corrupted))] = rng.randrange(256)
            try:
                read_texts(bytes(corrupted))
            except UnreadableContent:
                rejected_count += 1
    assert 0 < rejected_count < 120


@pytest.mark.parametrize("file", [HELLO_PDF, build_docx("Hello there.")], ids=["pdf", "word"])
def test_size_and_length_are_limited(file):
    assert extract_content(file, max_characters=12, file_megabytes=len(file) / 2**20)
    assert "limit is 11 characters" in get_extraction_error(file, max_characters=11)
    assert "too large" in get_extraction_error(file, file_megabytes=(len(file) - 1) / 2**20)


def test_zip_bomb_is_stopped_by_the_memory_limit(slow_docx):
    bomb = build_zip({"word/document.xml": bytes(130 * 2**20)})
    assert "unpacks to over 128 MB" in get_extraction_error(bomb, file_memory_megabytes=128)
    assert "128 MB of memory" in get_extraction_error(slow_docx, file_memory_megabytes=128)
    assert extract_content(build_docx("Small."), file_memory_megabytes=128)


def test_pdf_bomb_is_stopped_by_the_memory_limit():
    stream = zlib.compress(b" " * 150 * 2**20, 1)
    bomb = (
        b"%%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n"
        b"2 0 obj<</Type/Pages/Count 1/Kids[3 0 R]>>endobj\n"
        b"3 0 obj<</Type/Page/Parent 2 0 R/Contents 4 0 R>>endobj\n"
        b"4 0 obj<</Filter/FlateDecode/Length %d>>stream\n%b\nendstream endobj\n"
        b"trailer<</Root 1 0 R>>"
    ) % (len(stream), stream)
    assert "128 MB of memory" in get_extraction_error(bomb, file_memory_megabytes=128)


def list_child_processes(parent=None):
    return [
        child
        for child in psutil.Process(parent).children()
        if "extraction.child" in str(child.cmdline())
    ]


def test_timeout_kills_the_child_process(slow_docx):
    assert "limit is 0.5 seconds" in get_extraction_error(slow_docx, file_seconds=0.5)
    assert list_child_processes() == []


def test_child_process_inherits_no_secrets_and_can_be_interrupted(slow_docx, monkeypatch):
    for name in ("SIGHTLINE_DATABASE_URL", "PGPASSWORD", "HF_TOKEN", "SIGHTLINE_TRANSCRIPTION_KEY"):
        monkeypatch.setenv(name, "hunter2")
    stop = threading.Event()
    with ThreadPoolExecutor() as executor:
        future = executor.submit(extract_content, slow_docx, stop=stop)
        wait_until(list_child_processes)
        variables = list_child_processes()[0].environ()
        stop.set()
        assert isinstance(future.exception(timeout=2), Interrupted)
    assert "PYTHONPATH" in variables
    assert "hunter2" not in variables.values()
    assert list_child_processes() == []


def test_externally_killed_child_is_a_transient_error(slow_docx):
    with ThreadPoolExecutor() as executor:
        future = executor.submit(extract_content, slow_docx)
        wait_until(list_child_processes)
        list_child_processes()[0].send_signal(signal.SIGTERM)
        assert isinstance(future.exception(), ServiceUnavailable)


def test_child_startup_failure_is_a_transient_error(tmp_path, monkeypatch):
    (tmp_path / "difflib.py").write_text("raise SystemError")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ServiceUnavailable, match="could not start"):
        extract_content(HELLO_PDF)


def test_killed_worker_leaves_no_process_or_file(slow_docx, tmp_path):
    program = (
        "import sys; from tests.support.extraction import extract_content; "
        "extract_content(sys.stdin.buffer.read())"
    )
    variables = os.environ | {"TMPDIR": str(tmp_path), "PYTHONPATH": str(REPOSITORY_ROOT)}
    command = [sys.executable, "-c", program]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=variables) as worker:
        worker.stdin.write(slow_docx)
        worker.stdin.close()
        wait_until(lambda: list_child_processes(worker.pid))
        (child_process,) = list_child_processes(worker.pid)
        wait_until(lambda: child_process.memory_info().rss > 100 * 2**20)
        worker.kill()
    wait_until(lambda: has_exited(child_process), timeout=3)
    assert list(tmp_path.iterdir()) == []


@pytest.fixture
def uploads(tmp_path):
    directory = tmp_path / "uploads"
    (directory / "course").mkdir(parents=True)
    (directory / "course" / "a b.pdf").write_bytes(HELLO_PDF)
    (directory / "latest").symlink_to("course/a b.pdf")
    (tmp_path / "uploads-private").mkdir()
    (tmp_path / "uploads-private" / "a b.pdf").write_bytes(HELLO_PDF)
    (directory / "out").symlink_to("../uploads-private")
    (directory / "loop").symlink_to("loop")
    os.mkfifo(directory / "pipe")
    return directory


def test_path_inside_the_upload_directory_is_read(uploads):
    (linked := uploads.with_name("linked")).symlink_to(uploads)
    for path in ("course/a b.pdf", "latest", str(uploads / "course/a b.pdf")):
        assert extract_content(path, folder=linked) == [Passage("Hello there.", page=1)]


def test_external_special_or_missing_path_is_rejected(uploads):
    outside = ["../uploads-private/a b.pdf", "out/a b.pdf", "../absent", f"{uploads}-private"]
    for reason, paths in {
        "outside the upload directory": outside,
        "regular file": ["", "course", "pipe", "loop"],
        "no file at": ["absent", "latest/x", "a\0b", "a" * 5000],
    }.items():
        for path in paths:
            assert reason in get_extraction_error(path, folder=uploads)


def test_symlink_created_after_resolution_is_not_followed(uploads, monkeypatch):
    resolve = os.path.realpath

    def resolve_then_swap(path):
        resolved = resolve(path)
        if resolved.endswith(".pdf"):
            (uploads / "course").rename(uploads / "old")
            (uploads / "out").rename(uploads / "course")
        return resolved

    monkeypatch.setattr(os.path, "realpath", resolve_then_swap)
    assert "no file at" in get_extraction_error("course/a b.pdf", folder=uploads)


def test_path_requires_an_upload_directory(tmp_path):
    for directory in (None, tmp_path / "unmounted"):
        with pytest.raises(BadConfig, match=r"files\.folder"):
            extract_content("a.pdf", folder=directory)


def test_missing_extra_is_named_in_the_error(tmp_path, monkeypatch):
    (tmp_path / "pypdfium2.py").write_text("raise ImportError(name='pypdfium2')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(BadConfig, match=r'pip install "sightline-search\[files\]"'):
        extract_content(HELLO_PDF)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"clamd": "localhost"}, "host:port"),
        ({"clamd": "localhost:99999"}, "host:port"),
        ({"clamd": ""}, "host:port"),
        ({"clamav": "/socket"}, "Did you mean 'clamd'"),
        ({"ocr_languages": ["eng+deu"]}, "files.ocr_languages"),
        ({"file_megabytes": 0}, "files.file_megabytes"),
        ({"transcription": {"provider": "openai"}}, "go together"),
        ({"transcription": {"url": "https://example.com"}}, "go together"),
        ({"transcription": {"provider": "openai", "url": "https://a:hunter2@b"}}, "no password"),
        ({"transcription": {"language": "English"}}, "files.transcription.language"),
    ],
)
def test_invalid_setting_is_named_in_the_error(settings, message):
    with pytest.raises(BadConfig, match=message) as error:
        Files(**settings)
    assert "hunter2" not in str(error.value)
