"""Prefix, typo and phrase matching, and ranking order."""

import pytest

from tests.support.chat import ANA, declare_table
from tests.support.search import get_ids, search_ids


def test_only_the_last_term_is_a_prefix_unless_nothing_matches(index_texts):
    search = index_texts("configure kubernetes", "conf file", "configure file")
    for q in ("k", "kube", "configure kub", "configure kub -other", "conf kubernetes"):
        assert search(q) == ["configure kubernetes"], q
    assert search("conf file") == ["conf file"]
    assert search('"kube"') == []


def test_prefix_expansion_is_unlimited(index_texts):
    texts = [f"v.ab{n}" for n in range(120)]
    search = index_texts(*texts)
    assert set(search("ab")) == set(search("v.ab")) == set(texts)


@pytest.mark.parametrize(
    ("text", "q", "expected_match"),
    [
        ("disk", "dsik", False),
        ("disk", "dusk", False),
        ("mount", "moumt", True),
        ("mount", "muont", True),
        ("mount", "nount", True),
        ("mount", "mouunt", True),
        ("mount", "nuont", False),
        ("keyboard", "keybaord", True),
        ("keyboard", "kaybaord", False),
        ("telephone", "tlephonne", True),
        ("telephone", "talaphane", False),
        ("привет", "првиет", True),
        ("mount", '"moumt"', False),
        ("123456", "123457", False),
        ("abc123x", "abc124x", False),
        ("inv0ice", "invoice", False),
        ("max_pool", "max_pooq", False),
        ("deadbeef42", "deadbeaf42", False),
    ],
)
def test_typo_tolerance_depends_on_term_length(index_texts, text, q, expected_match):
    # The match as typed prevents the second search, which has looser limits.
    assert (f"{text} x" in index_texts(f"{text} x", f"{q} x y")(f"{q} x")) == expected_match


def test_exact_column_disables_stemming_and_typos(environment):
    environment.execute(
        "CREATE TABLE files (id int PRIMARY KEY, body text, names text[]);"
        "INSERT INTO files VALUES (1, 'invoices', NULL), (2, 'see', '{myInvoices.pdf,WELCOME}')"
    )
    app = environment.create_synced_app(
        declare_table("files", text=["body", "names"], exact=["names"])
    )
    assert get_ids(app.search("invoices", actor=ANA)) == ["1", "2"]
    assert search_ids(app, "invocies") == search_ids(app, "invoiced") == {"1"}
    assert search_ids(app, "welcome see") == search_ids(app, "welc") == {"2"}
    assert search_ids(app, "welcomed") == search_ids(app, "wellcome") == set()


def test_match_type_outranks_length_and_recency(index_texts):
    padding = " and so on" * 20
    texts = ["plane" + padding, "planet" + padding[:90], "plant"]
    assert index_texts(*texts)("plane") == texts


def test_one_typo_outranks_two(index_texts):
    texts = ["elephants and so on and so on", "elefhantz"]
    assert index_texts(*texts)("elephantx")[0] == texts[0]


def test_stem_outranks_prefix_match(index_texts):
    assert index_texts("mounted", "mountain")("mount") == ["mounted", "mountain"]


@pytest.mark.parametrize("q", ["green apple", "greens apple", "green app", "geren apple"])
def test_proximity_boosts_rank(index_texts, q):
    def build_text_with_gap(gap):
        return "green " + "x " * gap + "apple" + " x" * (80 - gap)

    texts = [
        build_text_with_gap(0),
        "apple green" + " x" * 80,
        build_text_with_gap(20),
        build_text_with_gap(80),
    ]
    assert index_texts(*texts)(q) == texts


@pytest.mark.parametrize("q", ["knots", "knot", "kno", "knotz"])
def test_title_match_outranks_body_match(environment, q):
    environment.execute(
        "CREATE TABLE pages (id int PRIMARY KEY, name text, body text);"
        "INSERT INTO pages VALUES (1, 'all you may want to know of knots', 'ropes'), "
        "(2, 'ropes', 'knots knots')"
    )
    assert get_ids(
        environment.create_synced_app(declare_table("pages", title="name")).search(q, actor=ANA)
    ) == ["1", "2"]


@pytest.mark.parametrize("q", ["deploy failed", "deploys failing", "deploy fai", "delpoy failed"])
def test_ties_are_ordered_newest_first(environment, app, q):
    for key, day in [(1, "2026-03-01"), (2, "2020-01-01"), (3, "2026-03-01 00:00:01")]:
        environment.execute(
            f"INSERT INTO messages VALUES ({key}, 1, 1, 'deploy failed', 0, '{day}')"
        )
    app.sync()
    assert get_ids(app.search(q, actor=ANA)) == ["3", "1", "2"]


def test_phrase_requires_exact_tokens_in_order(index_texts):
    search = index_texts("turn it off", "turn that off", "turning it off", "off it, turn")
    for q in ('"turn it off"', "“turn it off”", '"Turn  it OFF"'):
        assert search(q) == ["turn it off"], q


def test_pagination_crosses_match_types_without_gaps(environment, app):
    groups = [environment.insert_messages(body, count=23) for body in ("plane", "planes", "plant")]
    app.sync()
    for limit in (1, 7, 23, 50):
        keys, page = [], None
        while page is None or page.has_more:
            page = app.search("plane", actor=ANA, limit=limit, cursor=page and page.next_cursor)
            keys += get_ids(page)
        assert [set(keys[n : n + 23]) for n in (0, 23, 46)] == groups
        assert len(keys) == 69


def test_hidden_terms_do_not_change_visible_matches(environment, app):
    visible = (
        environment.insert_messages("planet")
        | environment.insert_messages("plant")
        | environment.insert_messages("v.plx")
    )
    app.sync()
    queries = ("plane", "pl", "v.pl")
    before = [search_ids(app, q) for q in queries]
    environment.insert_messages(
        "plane " + " ".join(f"pla{n} v.pla{n}" for n in range(200)), count=30, channel=3
    )
    app.sync()
    assert [search_ids(app, q) for q in queries] == before
    assert before[1] == visible


def test_repeated_typo_query_finds_a_word_that_was_indexed_meanwhile(environment, app):
    first = environment.insert_messages("mount")
    app.sync()
    assert search_ids(app, "moumt") == first
    second = environment.insert_messages("moult")
    app.sync()
    assert search_ids(app, "moumt") == first | second
