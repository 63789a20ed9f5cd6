"""The engine-neutral query plan, and the pagination that all adapters share."""

import pytest

from sightline.analysis.query import BooleanQuery, Clause, ClauseRole, MatchType, Term
from sightline.engines.pagination import fetch_page, find_resume_index
from sightline.engines.plan import (
    MAX_TIME,
    Lookup,
    Not,
    Sort,
    TimeRange,
    ValueFilter,
    build_filter_plan,
    build_query_plan,
    build_scope_filters,
)
from sightline.engines.protocols import (
    MISSING_TIME,
    FilterCondition,
    Filters,
    IndexSchema,
    Scope,
    SortKey,
    TextQuery,
)
from sightline.postgres.index_definition import TENANT_FILTER
from tests.support.text_documents import build_text_query

SCHEMA = IndexSchema(True, (), ("english",), (False, True), ("kind", TENANT_FILTER))
SCOPE = Scope(([], ["a", "b"]))
WORD = Term(("oak",))


def plan_query(boolean_query, sort="relevance"):
    return build_query_plan(SCHEMA, TextQuery(SCOPE, boolean_query, Filters(), sort))


def build_hit(score, tiebreak, text_hash=0):
    return SortKey(tier=0, score=score, time=0, tiebreak=tiebreak, text_hash=text_hash, rank=0)


def test_filter_field_indexes_follow_the_access_paths():
    conditions = [FilterCondition("kind", ["x"]), FilterCondition(TENANT_FILTER, ["y"], True)]
    plan = build_filter_plan(SCHEMA, SCOPE, Filters(conditions))
    assert build_scope_filters(plan.scope) == [ValueFilter(1, ["a", "b"])]
    assert plan.nodes == [ValueFilter(2, ["x"]), Not(ValueFilter(3, ["y"]))]


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        (Filters(), []),
        (Filters(before=0), [TimeRange(MISSING_TIME + 1, -1)]),
        (Filters(after=0), [TimeRange(1, MAX_TIME)]),
        (Filters(before=9, after=3), [TimeRange(4, 8)]),
    ],
)
def test_time_range_is_inclusive_and_excludes_missing_time(filters, expected):
    assert build_filter_plan(SCHEMA, SCOPE, filters).nodes == expected


def test_terms_expand_by_match_type():
    plan = build_query_plan(SCHEMA, build_text_query("mount nt"))
    assert [[expansion.lookup for expansion in term.expansions] for term in plan.iter_terms()] == [
        [Lookup.PHRASE, Lookup.STEM, Lookup.FUZZY],
        [Lookup.PHRASE, Lookup.STEM, Lookup.PREFIX],
    ]


def test_repeats_of_a_clause_are_limited():
    plan = build_query_plan(SCHEMA, build_text_query("oak " * 200 + '"oak" elm oak'))
    assert [term.tokens[0] for term in plan.iter_terms()] == [*["oak"] * 4, "elm", "oak"]
    assert plan.clauses[-1].terms[0].get_words(Lookup.PREFIX) == ("oak",)


def test_proximity_pairs_skip_stop_words_and_keep_their_distance():
    plan = build_query_plan(
        SCHEMA, build_text_query('how "usb disk" of the pc boots', match="auto")
    )
    assert plan.list_proximity_pairs() == [(1, 4, 3), (4, 5, 1)]


def test_tenant_synonym_has_synonym_match_type_and_tenant_filter():
    synonym = Term(("tree",), "tree", is_synonym=True, tenants=("7",))
    _, term = plan_query(BooleanQuery([Clause((WORD, synonym))])).iter_terms()
    assert {expansion.match_type for expansion in term.expansions} == {MatchType.SYNONYM}
    assert term.tenant_filter == ValueFilter(3, ("7",))


@pytest.mark.parametrize(
    ("roles", "expected"),
    [
        ([], False),
        (["REQUIRED", "STOP_WORD"], False),
        (["REQUIRED", "OPTIONAL"], False),
        (["OPTIONAL", "STOP_WORD", "OPTIONAL"], True),
    ],
)
def test_optional_clause_must_match_unless_a_clause_is_required(roles, expected):
    clauses = [Clause((WORD,), ClauseRole[role]) for role in roles]
    assert plan_query(BooleanQuery(clauses)).needs_optional_match == expected


def test_sort_depends_on_query_mode():
    keywords = BooleanQuery([Clause((WORD,))])
    natural_language = keywords._replace(natural_language=True)
    assert plan_query(keywords).sort is Sort.MATCH_WEIGHT
    assert plan_query(natural_language).sort is Sort.BM25
    assert plan_query(natural_language, sort="newest").sort is Sort.NEWEST
    assert plan_query(BooleanQuery()).sort is Sort.NEWEST


def test_resume_follows_the_anchor_unless_its_text_changed():
    hits = [build_hit(9, 1), build_hit(8, 2), build_hit(7, 3), build_hit(6, 4)]
    assert find_resume_index(hits, None) == 0
    assert find_resume_index(hits, build_hit(8.5, 3)) == 3
    assert find_resume_index(hits, build_hit(8.5, 3, text_hash=1)) == 1


def test_fetch_page_fetches_more_when_the_anchor_has_moved_down():
    hits = [build_hit(100 - index, index) for index in range(30)]
    anchor = hits[11]._replace(rank=2)
    page, offset = fetch_page(lambda count: (hits[:count], count > len(hits)), anchor, 3)
    assert (page, offset) == (hits[12:15], 12)
