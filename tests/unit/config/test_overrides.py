"""Environment variables override the settings of sightline.toml."""

import logging
import re
from functools import partial, reduce
from ipaddress import ip_network
from pathlib import Path

import pytest

from sightline.cli.output import configure_logging
from sightline.config.loader import Config, read_config
from sightline.config.overrides import list_settings
from sightline.errors import BadConfig
from tests.support.docs import read_page


@pytest.fixture
def load_config(tmp_path, monkeypatch):
    """A function that reads the TOML `text` under `variables`, which omit the prefix."""

    def load_config(text="", **variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"SIGHTLINE_{name}", value)
        (path := tmp_path / "sightline.toml").write_text(text)
        return read_config(path)

    return load_config


@pytest.mark.parametrize(
    ("setting", "text", "expected"),
    [
        ("engine.path", "123", "123"),
        ("engine.text", "postgres_fts", "postgres_fts"),
        ("engine.meilisearch.url", "http://meili:7700", "http://meili:7700"),
        ("engine.opensearch.url", "http://a,http://[::1]", ("http://a", "http://[::1]")),
        ("database.prepare", "false", False),
        ("embedding.query_instruction", "[query], ", "[query], "),
        ("reranking.url", "http://reranker", "http://reranker"),
        ("files.folder", "/srv/uploads", Path("/srv/uploads")),
        ("files.clamd", "[::1]:3310", "[::1]:3310"),
        ("files.ocr_languages", "[]", ()),
        ("files.transcription.language", "no", "no"),
        ("auth.audience", "true", "true"),
        ("http.port", "0", 0),
        ("http.origins", "https://A.test, https://b.test,", ("https://a.test", "https://b.test")),
        ("http.trusted_proxies", '["10.0.0.0/8"]', (ip_network("10.0.0.0/8"),)),
        ("limits.search_seconds", "0.5", 0.5),
    ],
)
def test_value_is_converted_to_the_type_of_its_setting(load_config, setting, text, expected):
    config = load_config(**{setting.upper().replace(".", "__"): text})
    assert reduce(getattr, setting.split("."), config) == expected


def test_every_section_except_surfaces_has_variables():
    sections = {setting.path[0] for setting in list_settings(Config)}
    assert sections == set(vars(Config())) - {"surface"}


def test_variable_replaces_only_its_own_key(load_config):
    config = load_config(
        'limits = { page_size = 7, filter_values = 8 }\nauth.issuer = "a"\ndatabase.url = "b"',
        LIMITS__PAGE_SIZE="9",
        AUTH__ISSUER="",
        DATABASE_URL="postgresql:///c",
    )
    assert (config.limits.page_size, config.limits.filter_values) == (9, 8)
    assert (config.auth.issuer, config.database_url) == ("a", "postgresql:///c")


def test_file_and_variables_are_validated_together(load_config):
    text = 'auth.jwks_url = "https://example.com/keys"'
    assert load_config(text, AUTH__AUDIENCE="search").auth.audience == "search"


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("LIMITS__PAGE_SIZ", "1", "PAGE_SIZ' names no setting. Did you mean '.*__PAGE_SIZE'"),
        ("ENGIN__PATH", "a", "Did you mean 'SIGHTLINE_ENGINE__PATH'"),
        ("engine__path", "a", "Did you mean 'SIGHTLINE_ENGINE__PATH'"),
        ("AUTH_ISSUER", "a", "Did you mean 'SIGHTLINE_AUTH__ISSUER'"),
        ("ENGINE__MEILISEARCH", "a", "Did you mean 'SIGHTLINE_ENGINE__MEILISEARCH__URL'"),
        ("DATABASE__URL", "postgresql://a:hunter2@b", "Did you mean 'SIGHTLINE_DATABASE_URL'"),
        ("SURFACE__NOTE__ENABLED", "true", "cannot override a surface"),
        ("LIMITS__PAGE_SIZE", "many", "valid integer.* Set by SIGHTLINE_LIMITS__PAGE_SIZE"),
        ("HTTP__HOST", "http://a", "Set by SIGHTLINE_HTTP__HOST"),
        ("HTTP__TRUSTED_PROXIES", "0.0.0.0/0", "forge.* Set by SIGHTLINE_HTTP__TRUSTED_PROXIES"),
        ("HTTP__ORIGINS", "[https://a]", "SIGHTLINE_HTTP__ORIGINS is not a valid TOML array"),
        ("RERANKING__URL", "http://a:hunter2@b", "no password.* Set by SIGHTLINE_RERANKING__URL"),
    ],
)
def test_invalid_variable_is_named_in_the_error(load_config, name, value, expected):
    with pytest.raises(BadConfig, match=expected) as error:
        load_config(**{name: value})
    assert "hunter2" not in str(error.value)


def test_override_does_not_hide_an_invalid_section(load_config):
    with pytest.raises(BadConfig, match="must be a table"):
        load_config("limits = 5", LIMITS__PAGE_SIZE="9")


def test_other_variables_are_not_overrides(load_config):
    config = load_config(
        EMBEDDING_KEY="a",
        RERANKING_KEY="b",
        PROCESSES="2",
        PORT="tcp://10.0.0.1:8000",
        HTTP_PORT="tcp://10.0.0.1:8000",
    )
    assert config == Config()


def test_documented_variables_exist():
    documented = set(re.findall(r"SIGHTLINE_\w+__\w+", read_page("docs/how-to/deployment.md")))
    variables = {setting.variable for setting in list_settings(Config)}
    assert documented and documented <= variables


@pytest.mark.parametrize(("value", "expected"), [("", "a\nb\n"), ("WARNING", "b\n")])
def test_log_level_variable_filters_the_log(monkeypatch, capsys, request, value, expected):
    log = logging.getLogger("sightline")
    monkeypatch.setattr(log, "handlers", [])
    request.addfinalizer(partial(log.setLevel, log.level))
    monkeypatch.setenv("SIGHTLINE_LOG_LEVEL", value)
    configure_logging()
    log.info("a")
    log.warning("b")
    assert capsys.readouterr().err == expected
