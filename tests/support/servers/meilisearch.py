"""conda-forge's Meilisearch, behind a random key and with its analytics off."""

import os
import secrets
import subprocess
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import pytest

from sightline.demo.binaries import install_conda_packages
from sightline.demo.postgres import find_free_port
from sightline.engines.meilisearch.client import KEY_VARIABLE, MeilisearchServer
from tests.support.polling import wait_until

_DIFFERENCES = {
    # Its tokenizer
    "language_names": {"c++": "ABC", "c#": "ABC"},
    "subwords": {"user call": ""},
    "letters_without_decomposition": {"lodz": ""},
    "long_token": {"я" * 200: ""},
    "code": {"9780306406157": "", "filter -ab77": "A"},
    "meaningful_separators": {"1020 pages": "A"},
    "digraph_in_document_language": {'"blue"': "D"},
    "arabic_proclitic": {"كتاب": "D>AB"},
    "han": {"沢村": ""},
    # A word in quotes matches a subword too.
    "german_compound": {'"Rechnung"': "AB"},
    "hebrew_proclitic": {'"ספר"': "ABC"},
    # It has no stems.
    "snowball_language": {"koty": "", "kočkami": "", "книгами": "", "bacaan": ""},
    "stem": {"mounting disk": "B"},
    "exclusion": {"disk -stick": "ABE"},
    "question": {"scattering zebras": ""},
    # Its phrases
    "long_phrase": {'"a b c d e f g h i j k l"': "AC"},
    "phrase_over_punctuation": {'"stop go"': ""},
    "phrase_prefix": {"cfg.ret": ""},
    "wildcard": {"failed -deploy*": "ABD"},
    # Its typo and ranking rules
    "document_language": {"cantar x": "AB"},
    "loose_limits": {"taem rpintre": ""},
    "stop_word_improves_rank": {"cat the": "B>A"},
    "rarity_form_and_proximity": {"elm oak rare": "DEFGHIJKLMNOPQRSTUVWX>A>B>C"},
}
_DIFFERENCES_OF_1_5 = {
    "language_names": {"c#": "BC"},
    "no_typo_in_a_number": {"123456 order": "AB"},
    "substring": {"207734": "E"},
    "han": {"沢村": "", "开会讨论": "A", '"讨论预算"': "A"},
}
# The newer server is built without its Japanese and Korean dictionaries.
_DIFFERENCES_WITHOUT_DICTIONARIES = {
    "kana": {"りんご": "D", "リンゴ": "D", "サーバー": "", "-りんご": "ABC"},
    "korean_particle": {"예산에서": "B>A"},
}


def get_differences(settings):
    is_old = fetch_version(settings["meilisearch"]["url"]) < (1, 6)
    return _DIFFERENCES | (_DIFFERENCES_OF_1_5 if is_old else _DIFFERENCES_WITHOUT_DICTIONARIES)


@cache
def fetch_version(url):
    """Return the major and minor version of the server at `url`."""
    with closing(MeilisearchServer(url)) as server, server.open_session(60) as session:
        return tuple(map(int, session.get_version()["pkgVersion"].split(".")[:2]))


def set_score_details(url, is_enabled):
    """Set the feature that is experimental before v1.7, on a server that old."""
    if fetch_version(url) < (1, 7):
        with closing(MeilisearchServer(url)) as server, server.open_session(60) as session:
            session.http.patch("experimental-features", {"scoreDetails": is_enabled})


@contextmanager
def run_server(parent_directory=None):
    program = install_conda_packages("meilisearch", "meilisearch >=1.5") / "meilisearch"
    address, key = f"127.0.0.1:{find_free_port()}", secrets.token_hex(16)
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("MEILI_")}
    with (
        TemporaryDirectory(prefix="sightline-meilisearch-", dir=parent_directory) as directory,
        (log := Path(directory, "log")).open("w") as output,
        subprocess.Popen(
            [program, "--no-analytics", f"--http-addr={address}"],
            cwd=directory,
            # The inherited TMPDIR may be that of a test, which the server outlives.
            env=inherited
            | {"MEILI_MASTER_KEY": key, "MEILI_LOG_LEVEL": "WARN", "TMPDIR": directory},
            stdout=output,
            stderr=output,
        ) as process,
        pytest.MonkeyPatch.context() as patch,
    ):

        def is_healthy():
            assert process.poll() is None, f"Meilisearch exited: {log.read_text()[-1000:]}"
            with suppress(httpx.TransportError):
                return httpx.get(f"http://{address}/health", trust_env=False).is_success

        try:
            wait_until(is_healthy, timeout=60)
            patch.setenv(KEY_VARIABLE, key)
            set_score_details(f"http://{address}", True)
            yield {"meilisearch": {"url": f"http://{address}"}}
        finally:
            process.kill()
