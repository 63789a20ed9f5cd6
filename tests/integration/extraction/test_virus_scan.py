"""The virus scan, against a real clamd. A plain socket simulates only a faulty one."""

import random
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sightline.errors import BadConfig, ServiceUnavailable
from sightline.extraction.clamd import ClamdScanner
from sightline.extraction.sandbox import Interrupted
from tests.support.documents import build_docx, build_pdf
from tests.support.extraction import extract_content, get_extraction_error
from tests.support.servers.clamd import VIRUS_SIGNATURE, run_clamd

CLEAN_PDF = build_pdf(["Nothing to fear."])
VIRUS_MESSAGE = "The virus scanner found 'Sightline.Test.UNOFFICIAL' in the file."


def build_padded_pdf(megabytes):
    return CLEAN_PDF + random.Random(1).randbytes(int(megabytes * 2**20))


def test_tcp_and_unix_addresses_scan_until_clamd_stops():
    with run_clamd() as addresses:
        for address in addresses:
            assert [passage.text for passage in extract_content(CLEAN_PDF, clamd=address)] == [
                "Nothing to fear."
            ]
            assert (
                get_extraction_error(build_pdf([VIRUS_SIGNATURE]), clamd=address) == VIRUS_MESSAGE
            )
    for address in addresses:
        with pytest.raises(ServiceUnavailable, match="cannot reach clamd"):
            extract_content(CLEAN_PDF, clamd=address)


def test_virus_is_found_in_archives_large_files_and_media(clamd):
    assert get_extraction_error(build_docx(VIRUS_SIGNATURE), clamd=clamd) == VIRUS_MESSAGE
    assert (
        get_extraction_error(build_padded_pdf(3) + VIRUS_SIGNATURE.encode(), clamd=clamd)
        == VIRUS_MESSAGE
    )
    assert (
        get_extraction_error(b"RIFF" + VIRUS_SIGNATURE.encode(), "media", clamd=clamd)
        == VIRUS_MESSAGE
    )


def test_file_replaced_after_the_scan_is_not_extracted(clamd, tmp_path, monkeypatch):
    (tmp_path / "a.pdf").write_bytes(CLEAN_PDF)
    scan = ClamdScanner.require_clean

    def scan_then_overwrite(*arguments):
        scan(*arguments)
        (tmp_path / "a.pdf").write_bytes(build_pdf([VIRUS_SIGNATURE]))

    monkeypatch.setattr(ClamdScanner, "require_clean", scan_then_overwrite)
    assert [passage.text for passage in extract_content("a.pdf", folder=tmp_path, clamd=clamd)] == [
        "Nothing to fear."
    ]
    assert get_extraction_error("a.pdf", folder=tmp_path, clamd=clamd) == VIRUS_MESSAGE


@pytest.mark.parametrize("limit", ["StreamMaxLength", "MaxFileSize", "MaxScanSize"])
def test_file_over_a_clamd_limit_is_rejected(limit):
    with run_clamd(**{limit: "1M"}) as addresses:
        for address in addresses:
            for megabytes in (1.01, 20):
                assert "too large" in get_extraction_error(
                    build_padded_pdf(megabytes), clamd=address
                )


def test_scan_that_reaches_max_scan_time_is_a_transient_error():
    archive = build_docx("Nothing to fear.") + random.Random(1).randbytes(20 * 2**20)
    with (
        run_clamd(MaxScanTime=1) as (address, _),
        pytest.raises(ServiceUnavailable, match="set `MaxScanTime 300000`"),
    ):
        extract_content(archive, clamd=address)


def test_clamd_without_limit_alerts_is_a_configuration_error():
    with (
        run_clamd(AlertExceedsMax="no", MaxFileSize="1M") as (address, _),
        pytest.raises(BadConfig, match="AlertExceedsMax yes"),
    ):
        extract_content(build_padded_pdf(2) + VIRUS_SIGNATURE.encode(), clamd=address)


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(10)
        yield listener, f"127.0.0.1:{listener.getsockname()[1]}"


@pytest.mark.parametrize(
    "reply", [b"", b"stream: OK", b"Can't allocate memory ERROR\0", b"NOT OK\0", b"x" * 9000]
)
def test_incomplete_or_error_reply_is_not_clean(listener, reply):
    server, address = listener
    with ThreadPoolExecutor() as executor:
        future = executor.submit(extract_content, CLEAN_PDF, clamd=address)
        for response in (b"stream: Heuristics.Limits.Exceeded.MaxRecursion FOUND\0", reply):
            with server.accept()[0] as connection, connection.makefile("rb") as stream:
                assert stream.read(10) == b"zINSTREAM\0"
                while stream.read(int.from_bytes(stream.read(4), "big")):
                    pass
                connection.sendall(response)
        assert "could not scan" in str(future.exception())
        assert isinstance(future.exception(), ServiceUnavailable)


def test_stalled_scan_times_out_or_is_interrupted(listener):
    _, address = listener
    with pytest.raises(ServiceUnavailable, match="no verdict"):
        extract_content(CLEAN_PDF, clamd=address, scan_seconds=0.2)
    stop = threading.Event()
    threading.Timer(0.2, stop.set).start()
    with pytest.raises(Interrupted):
        extract_content(CLEAN_PDF, clamd=address, stop=stop, scan_seconds=5)
