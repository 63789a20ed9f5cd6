"""Which clauses a document needs under each match mode."""

import pytest

from sightline.analysis.match_modes import MatchLevel, apply_match_mode, find_stop_words
from sightline.analysis.query import ClauseRole
from sightline.search.parser import parse_query

TEMPLATES = {ClauseRole.REQUIRED: "+{}", ClauseRole.OPTIONAL: "{}", ClauseRole.STOP_WORD: "({})"}


def format_roles(q, mode, language="english", is_multilingual=False, level=MatchLevel.PARTIAL):
    query = parse_query(q, set()).query
    stop_word_indexes = find_stop_words(query.clauses, language, is_multilingual)
    clauses = apply_match_mode(query, mode, stop_word_indexes, level).clauses
    return " ".join(TEMPLATES[role].format("_".join(terms[0].tokens)) for terms, role in clauses)


@pytest.mark.parametrize(
    ("q", "mode", "expected"),
    [
        ("mount", "any", "+mount"),
        ("mount the disk", "auto", "+mount (the) +disk"),
        ("mount the disk", "any", "mount (the) disk"),
        ("how do I mount a usb disk", "auto", "(how) (do) (i) mount (a) usb disk"),
        ("how do I mount a usb disk", "all", "(how) (do) (i) +mount (a) +usb +disk"),
        ('mount "usb disk"', "auto", "+mount +usb_disk"),
        ('mount "usb disk" on boot', "auto", "mount +usb_disk (on) boot"),
        ('mount "the"', "auto", "+mount +the"),
        ("bye bye birdie", "auto", "+bye +bye +birdie"),
        ("cat OR the dog", "auto", "+cat +dog"),
        ("why not", "any", "+why +not"),
        ("to be or not to be", "auto", "+to +be +or +not +to +be"),
        ("如何修改密码", "auto", "(如_何) +修_改 +密_码"),
    ],
)
def test_clause_roles(q, mode, expected):
    assert format_roles(q, mode) == expected


def test_only_any_allows_partial_matches_in_time_order():
    assert (
        format_roles("mount a usb disk", "auto", level=MatchLevel.TYPOS) == "+mount (a) +usb +disk"
    )
    assert format_roles("mount a usb disk", "any", level=MatchLevel.TYPOS) == "mount (a) usb disk"


def test_stop_words_follow_the_language():
    assert format_roles("le chat et the", "auto", "french") == "(le) +chat (et) +the"
    assert format_roles("le chat et le chien", "auto", is_multilingual=True) == (
        "(le) +chat (et) (le) +chien"
    )
    assert format_roles("war movie", "auto", is_multilingual=True) == "+war +movie"


def test_last_stop_word_is_still_a_prefix():
    query = parse_query("mount the", set()).query
    _, stop_word = apply_match_mode(query, "auto", {1}).clauses
    assert stop_word.role is ClauseRole.STOP_WORD
    assert stop_word.terms[0].is_prefix
