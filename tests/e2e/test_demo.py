"""`sightline demo`, its temporary configuration file and its history import."""

import gzip
import json
import re
import shlex
import subprocess
import sys

import httpx
import psycopg
import pytest

from sightline import SightlineError
from sightline.demo.configuration import write_temporary_config
from sightline.demo.history import read_history
from tests.support.environment import TestEnvironment

HISTORY = [
    {"channel": "big/one", "author": "mara", "at": "2015-01-01T10:00:00Z", "text": "zeppelin one"},
    {"channel": "big/two", "author": "b", "at": "2016-01-01T10:00:00Z", "text": "zeppelin two"},
    {"channel": "small", "author": "b", "at": "2017-01-01T10:00:00Z", "text": "zeppelin\0 three"},
]
LINES = "".join(json.dumps(message) + "\n" for message in HISTORY)


def test_demo_serves_history_and_cleans_up(tmp_path):
    (tmp_path / "chat.jsonl.gz").write_bytes(gzip.compress(LINES.encode()))
    environment = TestEnvironment(None, tmp_path)
    environment.variables["SIGHTLINE_DATABASE_URL"] = "postgresql://%2Fnowhere/never-touched"
    environment.variables["SIGHTLINE_ENGINE__TEXT"] = "meilisearch"  # It has no URL.
    environment.variables |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "no-models")}
    demo = environment.start_process("demo", "--port", "0", "--messages", "chat.jsonl.gz")
    try:
        welcome = ""
        while "Ctrl-C" not in welcome:
            welcome += (line := demo.stdout.readline())
            assert line, welcome
        pages = [
            httpx.get(url.replace("starter", "zeppelin"), headers={"Authorization": token}).json()
            for token, url in re.findall(r"curl -H 'Authorization: (.*)' '(.*)'", welcome)
        ]
        assert [len(page["results"]) for page in pages] == [3, 2]
        program, *arguments = shlex.split(re.search(r".* --as 1 starter", welcome)[0])
        assert "starter kit" in environment.start_process(*arguments, program=program).stdout.read()
        assert "by words alone" in welcome
        vault = environment.start_process(
            *arguments[:-1], "--type", "vault", "holiday", program=program
        )
        assert "fridge" in vault.stdout.read()
        demo.terminate()
        assert demo.wait(30) == 0
    finally:
        environment.close()
    with pytest.raises(psycopg.OperationalError):
        psycopg.connect(re.search(r"psql (\S+)", welcome)[1])
    assert [path.name for path in tmp_path.iterdir()] == ["chat.jsonl.gz"]


def test_demo_uses_text_search_without_the_semantic_extra(tmp_path):
    program = """if True:
        import sys
        sys.modules.update(dict.fromkeys(["onnxruntime", "tokenizers", "huggingface_hub", "httpx"]))
        from pathlib import Path
        from sightline.demo.community import disable_vectors_without_model, read_example_file
        (config := Path("sightline.toml")).write_text(read_example_file("sightline.toml"))
        print(disable_vectors_without_model(config), config.read_text())
    """
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert set(re.findall(r'index_type = "(\w+)"', output)) == {"text"}
    assert "'semantic' extra" in output


def test_two_demos_in_one_directory_use_separate_files(tmp_path):
    preferred_path = tmp_path / "demo" / "sightline.toml"
    with write_temporary_config(preferred_path, "first", "") as first:
        with write_temporary_config(preferred_path, "second", "") as second:
            assert (first, '"second"' in second.read_text()) == (preferred_path, True)
        stale_content = first.read_text()
        assert '"first"' in stale_content
    assert list(tmp_path.iterdir()) == []

    preferred_path = tmp_path / "sightline.toml"
    preferred_path.write_text(stale_content)
    with write_temporary_config(preferred_path, "third", "") as third:
        assert third == preferred_path
    preferred_path.write_text("# mine")
    with (
        pytest.raises(SightlineError, match="would overwrite"),
        write_temporary_config(preferred_path, "", ""),
    ):
        pass
    assert preferred_path.read_text() == "# mine"


def test_history_allows_a_bom_crlf_and_blank_lines(tmp_path):
    (tmp_path / "clean").write_text(LINES)
    (tmp_path / "saved").write_bytes(LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig"))
    assert list(read_history(tmp_path / "saved")) == list(read_history(tmp_path / "clean"))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("chat", LINES + '{"channel": "a"}', "line 4: author: Field required"),
        ("chat", LINES.replace("2016-01-01", "01/01/2016"), "line 2: at"),
        ("chat", "channel,author", "line 1: Invalid JSON"),
        ("chat.gz", LINES, "Not a gzipped file"),
    ],
    ids=range(4),
)
def test_invalid_history_error_names_the_line(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(SightlineError, match=cause):
        list(read_history(tmp_path / name))


def test_compact_date_is_not_parsed_as_a_unix_timestamp(tmp_path):
    (tmp_path / "chat").write_text(json.dumps(HISTORY[0] | {"at": "20160626"}))
    [message] = read_history(tmp_path / "chat")
    assert message.at.isoformat() == "2016-06-26T00:00:00+00:00"
