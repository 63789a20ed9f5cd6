"""Stemmers, compounds, clitics and other spellings. The conformance suite runs them on engines."""

import random
import subprocess
import sys

import pytest
import Stemmer

from sightline.analysis.clitics import strip_elision, strip_proclitics
from sightline.analysis.compounds import split_compound
from sightline.analysis.korean import strip_korean_particles
from sightline.analysis.match_modes import find_stop_words
from sightline.analysis.query import MatchType
from sightline.analysis.spellings import MAX_SPELLINGS, add_spellings
from sightline.config.languages import LANGUAGES, NO_STEMMING, find_language
from sightline.search.highlight import Highlighter
from sightline.search.parser import parse_query


def build_query(q, language="english", is_multilingual=False):
    return add_spellings(parse_query(q, set()).query, language, is_multilingual)


def list_spellings(q, *args):
    clauses = build_query(q, *args).clauses
    return {term.spelling for clause in clauses for term in clause.terms if term.is_derived}


def find_matches(text, q, language):
    spans = Highlighter(build_query(q, language).clauses).find_spans(text, language, False, None)
    return [(text[span.start : span.end], span.match_type) for span in spans]


def test_every_snowball_language_is_accepted():
    superseded_algorithms = {"porter", "dutch_porter"}
    assert {*Stemmer.algorithms(), NO_STEMMING} - superseded_algorithms == set(LANGUAGES)
    assert [*map(find_language, ["Polish", "cs-CZ", "ja"])] == ["polish", "czech", None]


def test_language_tags_of_stem_terms_are_distinct():
    assert len({language[:3] for language in LANGUAGES}) == len(LANGUAGES)


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("stromrechnungen", "strom rechnung"),
        ("rechnungsnummer", "rechnung nummer"),
        ("hausschuh", "haus schuh"),
        ("haustür", "haus tür"),
        ("jahresstromrechnung", "jahre stromrechnung strom rechnung"),
        ("berechnung", ""),
        ("schwein", ""),
        ("entscheidung", ""),
        ("a" * 10_000, ""),
    ],
    ids=lambda value: value[:20],
)
def test_german_compound_is_split_into_its_parts(word, expected):
    assert split_compound(word, "german") == tuple(expected.split())


@pytest.mark.parametrize("word", ["transport", "generation", "produktion", "mannschaft"])
def test_loanword_or_derived_word_is_not_split(word):
    assert split_compound(word, "german") == ()


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("והספר", "הספר ספר"),
        ("בבית", "בית"),
        ("מישראל", "ישראל"),
        ("כלב", ""),
        ("שלום", ""),
        ("وبالكتاب", "بالكتاب كتاب"),
        ("بِالْكِتَابِ", "كتاب"),
        ("وزير", ""),
    ],
)
def test_proclitics_are_stripped_but_not_first_letters(word, expected):
    assert strip_proclitics(word) == tuple(expected.split())


def test_only_an_elided_word_is_stripped():
    texts = ["l'école", "qu’elle", "dell'arte", "aujourd'hui", "o'brien", "all's", "don't"]
    assert list(map(strip_elision, texts)) == ["école", "elle", "arte", "", "", "", ""]


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("예산에서", "예산"),
        ("예산에서는", "예산에서 예산"),
        ("책을", "책"),
        ("서울로", "서울"),
        ("예산으로", "예산으 예산"),
        ("마을", ""),
        ("회의", ""),
        ("삼성전자", ""),
    ],
)
def test_korean_particles_are_stripped_where_they_can_follow(word, expected):
    assert strip_korean_particles(word) == expected.split()


def test_korean_particle_is_a_stop_word_but_a_similar_noun_is_not():
    clauses = parse_query("API를 의도 3에서는", set()).query.clauses
    assert find_stop_words(clauses, "english", False) == {1, 4}


def test_digraphs_are_contracted_only_in_a_language_that_has_them():
    assert list_spellings("blue Koeln") == set()
    assert list_spellings("neue Quelle Koeln", "german") == {"köln"}
    assert "michael aus köln" in list_spellings('"Michael aus Koeln"', "german")
    assert list_spellings("Koeln", "english", True) == {"köln", "køln"}


def test_query_has_a_bounded_number_of_nonempty_spellings():
    rng = random.Random(4)
    fragments = [
        *"äøå預发沢りゴーゝ예산에서והספרالك'’ -\"",
        "oe",
        "ue",
        "l'",
        "\u0301",
        "\u064e",
        "ｶ",
    ]
    for _ in range(200):
        q = "".join(rng.choices(fragments, k=rng.choice([2, 5, 200])))
        typed_query = parse_query(q, set()).query
        query = add_spellings(typed_query, "german", True)
        assert len(list_spellings(q, "german", True)) <= MAX_SPELLINGS
        for typed, clause in zip(typed_query.clauses, query.clauses, strict=True):
            assert clause.terms[: len(typed.terms)] == typed.terms
            assert all(term.tokens and all(term.tokens) for term in clause.terms), q


@pytest.mark.parametrize(
    ("language", "text", "q", "expected"),
    [
        ("german", "Die Stromrechnung ist bezahlt", "Rechnung", "Stromrechnung"),
        ("german", "Grüße aus Köln", '"aus Koeln"', "aus Köln"),
        ("german", "Der Schluessel", "Schlüs", "Schluessel"),
        ("french", "Une école ferme", "l'école", "école"),
        ("none", "קראתי והספר", "ספר", "והספר"),
        ("arabic", "قرأت والكتاب", "كتاب", "والكتاب"),
        ("none", "リンゴを買いました", "りんご", "リンゴ"),
        ("none", "예산 검토 완료", "예산에서", "예산"),
        ("none", "明天開會討論預算", "预算", "預算"),
        ("none", "bạn ơi", "bàn", "bạn"),
        ("none", "cái bạn", '"cái bàn"', "cái bạn"),
        ("turkish", "İstanbul büyük", "İstanbul'dakiler", "İstanbul"),
        ("polish", "Nie mam kota", "koty", "kota"),
        ("indonesian", "saya membaca", "bacaan", "membaca"),
    ],
)
def test_looser_match_is_highlighted_and_not_exact(language, text, q, expected):
    [(highlighted, match_type)] = find_matches(text, q, language)
    assert highlighted == expected
    assert match_type < MatchType.EXACT


def test_typed_accents_are_an_exact_match():
    assert find_matches("Ba\u0300n", "bàn", "none") == [("Ba\u0300n", MatchType.EXACT)]
    assert find_matches("cái, bàn", '"Cái bàn"', "none") == [("cái, bàn", MatchType.EXACT)]


def test_english_text_loads_no_dictionary():
    script = """
import sys
from sightline.analysis.fields import analyze_field
from sightline.analysis.spellings import add_spellings
from sightline.search.highlight import Highlighter
from sightline.search.parser import parse_query

text = "don’t mount the café's filesystem 🚀"
analyze_field(text, "english")
query = add_spellings(parse_query(text, set()).query, "english", False)
assert Highlighter(query.clauses).find_spans(text, "english", False, None)
print(*{"simplemma", "opencc"}.intersection(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []
