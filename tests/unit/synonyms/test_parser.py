"""Parsing and validation of dictionary entries and files."""

import json
import re
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from sightline.analysis.tokenizer import MAX_PHRASE_WORDS
from sightline.errors import BadDictionary
from sightline.synonyms.model import build_json_schema
from sightline.synonyms.parser import MAX_DICTIONARY_BYTES, parse_entries
from sightline.synonyms.phrases import expand_entries
from tests.support.dictionaries import PTO, QUIZ, VALID_FILES, generate_words
from tests.support.paths import REPOSITORY_ROOT

DOCS = REPOSITORY_ROOT / "docs"
MALFORMED_ENTRIES = [
    ([], "at least two terms"),
    (["alone"], "at least two terms"),
    (["a", ""], "a term is empty"),
    (["a", 7], "a term is a string, not 7"),
    (["a", None], "a term is a string, not None"),
    (["a", ["b"]], "a term is a string, not ['b']"),
    (["a", "b" * 201], "longer than 200 characters"),
    (["a", "b\0"], "contains a NUL"),
    (generate_words(51), "more than 50 terms"),
    ("a, b", "an entry is a list of terms"),
    (None, "an entry is a list of terms"),
    ({}, "'from' is missing"),
    ({"from": "a"}, "'to' is missing"),
    ({"from": "a", "to": []}, "'to' is empty"),
    ({"from": "a", "to": ""}, "a term is empty"),
    ({"from": "a", "to": {}}, "a term is a string, not {}"),
    ({"from": "a", "to": generate_words(51)}, "more than 50 terms"),
    ({"from": ["a"], "to": "b"}, "a term is a string, not ['a']"),
    ({"form": "a", "to": "b"}, "unknown key 'form'. Did you mean 'from'?"),
    ({"from": "a", "to": "b", "typed": "c"}, "unknown key 'typed'"),
]
MALFORMED_FILES = [
    ({"quiz": ["test"]}, "a dictionary is a JSON list, not {'quiz': ['test']}"),
    (None, "a dictionary is a JSON list"),
    ({"entries": 3}, "'entries'"),
    ({"entries": [], "verson": 1}, "unknown key 'verson'. Did you mean 'version'?"),
    ({"entries": [QUIZ, ["alone"]]}, "entry 2, ['alone']"),
    ([QUIZ] * 10_001, "may have 10,000 entries, and this has 10,001"),
]
# Errors that JSON Schema cannot express.
INVALID_TERM_ENTRIES = [
    (["a", "  "], "'' has no words"),
    ({"from": "...", "to": "a"}, "'...' has no words"),
    (["a", "b " * (MAX_PHRASE_WORDS + 1)], f"more than {MAX_PHRASE_WORDS} words"),
    (["a", "b\ud800"], "lone surrogate"),
    ({"from": "a", "to": "b", "\ud800": "c"}, "ud800"),
]


def parse_phrases(source):
    return expand_entries(parse_entries(source))


def get_error_message(source):
    with pytest.raises(BadDictionary) as rejection:
        parse_phrases(source)
    return str(rejection.value)


@pytest.mark.parametrize(("entry", "expected_message"), MALFORMED_ENTRIES + INVALID_TERM_ENTRIES)
def test_invalid_entry_error_identifies_the_entry(entry, expected_message):
    message = get_error_message(json.dumps([QUIZ, entry, PTO]).encode())
    assert message.startswith(f"entry 2, {repr(entry)[:5]}")
    assert expected_message in message
    assert message.isprintable() and len(message) < 400


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        *((json.dumps(content), expected_message) for content, expected_message in MALFORMED_FILES),
        (b"", "not JSON at line 1"),
        (b'[\n["a", "b"]\n["c", "d"]]', "not JSON at line 3, column 1"),
        (b'[{"from": "a", "to": "b", "to": "c"}]', "the key 'to' is given twice"),
        (b'[["a", ' + b"9" * 5000 + b"]]", "entry 1"),
        ('[\n["café", "b"]]'.encode("cp1252"), "line 2 of the dictionary is not UTF-8"),
        ("[]".encode("utf-16"), "not UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
        (b"[" * 500 + b"]" * 500, "entry 1"),
        (b"[]" + b" " * MAX_DICTIONARY_BYTES, "larger than 4,000,000 bytes"),
        (Path("no such file.json"), "cannot read 'no such file.json'"),
        ([{"a", "b"}], "cannot be written as JSON"),
        (
            [["hub", w] for w in generate_words(101)],
            "entry 101, ['hub', 'w100']: it gives 'hub' more than",
        ),
        ([["b", "ﷺ" * 200]], "longer than 1,600 bytes when folded"),
        ([generate_words(11)] * 10_000, "past 100,000 terms"),
        ([generate_words(50, "w" * 100)] * 100, "past 20,000,000 stored characters"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 80 else "",
)
def test_invalid_file_is_rejected(content, expected_message):
    assert expected_message in get_error_message(content)


def test_file_with_bom_and_crlf_is_accepted(tmp_path):
    path = tmp_path / "synonyms.json"
    path.write_bytes('[\r\n["café", "bistro"]\r\n]\r\n'.encode("utf-8-sig"))
    assert parse_phrases(path) == {"cafe": ["bistro"], "bistro": ["café"]}


def test_json_schema_agrees_with_the_parser():
    schema = json.loads((DOCS / "reference/synonyms.schema.json").read_text())
    assert schema == build_json_schema(), (
        "Run: sightline synonyms schema > docs/reference/synonyms.schema.json"
    )
    Draft202012Validator.check_schema(schema)
    validator = Draft202012Validator(schema)
    example = re.search(r"```json\n(.*?)```", (DOCS / "how-to/synonyms.md").read_text(), re.DOTALL)[
        1
    ]
    for valid_file in [*VALID_FILES, json.loads(example)]:
        assert validator.is_valid(valid_file)
        assert bool(parse_phrases(valid_file)) == bool(valid_file)
    for invalid_file in [[entry] for entry, _ in MALFORMED_ENTRIES] + [
        file for file, _ in MALFORMED_FILES
    ]:
        assert not validator.is_valid(invalid_file)
