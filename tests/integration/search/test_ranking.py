"""The relevance order on a plain text surface."""

import pytest

from sightline.engines.tantivy import query_builder, tiers
from tests.support.chat import ANA, declare_table
from tests.support.search import get_ids


@pytest.fixture(autouse=True, params=["few postings", "many postings"])
def select_scoring_strategy(request, monkeypatch):
    """Run each test also with the strategies that a large index uses."""
    if request.param == "many postings":
        monkeypatch.setattr(tiers, "_MIN_POSTINGS_FOR_FLAT_UNION", 0)
        monkeypatch.setattr(tiers, "_MIN_POSTINGS_FOR_FLAT_UNION_WITH_TITLE", 0)
        monkeypatch.setattr(query_builder, "_MIN_LAZY_POSTINGS", 0)


def test_rare_word_counts_for_more_than_a_common_one(index_texts):
    search = index_texts("oak table", "elm chair", *(f"oak chair{n}" for n in range(8)))
    assert search("elm oak walnut")[0] == "elm chair"


def test_rare_misspelling_does_not_outscore_the_common_word(index_texts):
    search = index_texts("mount disk", "muont disk", *(f"mount {n}" for n in range(9)))
    assert search("mount disk quickly")[:2] == ["mount disk", "muont disk"]


def test_exact_form_outranks_a_variant_in_a_long_query(index_texts):
    texts = ["mounted the disk", "mounting the disk"]
    search = index_texts(*texts)
    assert search("mounted disk shows errors daily") == texts
    assert search("mounting disk shows errors daily") == texts[::-1]


def test_complete_match_outranks_a_shorter_partial_one(index_texts):
    complete = "so the boot disk will not mount on this old laptop"
    search = index_texts("mount disk", complete, "boot", "boot again", "an unrelated remark")
    assert search("mount disk boot")[:2] == [complete, "mount disk"]


def test_title_decides_a_short_query_and_the_text_a_question(environment):
    environment.execute(
        "CREATE TABLE pages (id int PRIMARY KEY, name text, body text);"
        "INSERT INTO pages VALUES (1, 'Bread', 'Flour, water and salt.'), "
        "(2, 'Starters', 'Sourdough bread rises slowly in cold kitchens, so bread needs time.'), "
        "(3, 'Soup', 'Simmer the lentils.')"
    )
    app = environment.create_synced_app(declare_table("pages", title="name"))
    assert get_ids(app.search("bread", actor=ANA)) == ["1", "2"]
    question = "Why does my sourdough bread rise so slowly in a cold kitchen?"
    assert get_ids(app.search(question, actor=ANA)) == ["2", "1"]


def test_rare_completion_counts_among_many(index_texts):
    others = [f"config{n} notes" for n in range(60)]
    search = index_texts("nginx proxy confusion", "nginx proxy", *others)
    assert search("nginx proxy conf")[0] == "nginx proxy confusion"
