"""Exclusions, OR, dates and declared operators. Each can only remove results."""

import html
import random
import re

import pytest

from sightline.errors import BadConfig
from tests.support.chat import ANA, BEN, declare_message, declare_table
from tests.support.search import search_all_ids, search_ids, search_pages

OPERATORS = {
    "from": {"filter": "fromUserIds", "lookup": "SELECT id FROM users WHERE name ILIKE :value"},
    "in": {"filter": "channelIds"},
}


def test_term_or_phrase_can_be_excluded(index_texts):
    texts = a, b, c, d = "disk full", "disk tests", "disk not full", "disk testament"
    search = index_texts(*texts)
    assert set(search("disk -full")) == set(search("-full")) == {b, d}
    assert set(search("disk -test")) == {a, c, d}
    assert set(search('disk -"not full"')) == {a, b, d}
    assert set(search("disk -fulll -ful")) == set(texts)
    assert search("disk -disk") == []


def test_exclusion_does_not_reveal_a_removed_term(environment, app):
    environment.insert_messages("hello secret")
    environment.insert_messages("hello other")
    app.sync()
    environment.execute("UPDATE messages SET body = 'hello'")
    assert search_ids(app, "hello -secret") == search_ids(app, "hello -other") == set()


def test_or_binds_adjacent_terms(index_texts):
    search = index_texts("red cat", "red dog", "blue cat", "red hot dog", "cat or dog")
    assert set(search("red cat OR dog")) == {"red cat", "red dog", "red hot dog"}
    assert set(search('blue OR "hot dog" OR nothing')) == {"blue cat", "red hot dog"}
    for q in ("cat or dog", "OR dog", "cat OR"):
        assert search(q, match="all") == ["cat or dog"], q


@pytest.mark.parametrize(
    ("q", "text"),
    [
        ('5" disk', 'a 5" disk'),
        ('"lone quote', "the quote is lone"),
        ("http://x", "see http://x"),
        ("std::vec", "use std::vec::Vec"),
        ("--force", "push --force"),
        ("a - b", "a - b"),
        ("before:lunch", "before lunch"),
        ("before:2026-13-45", "before: 2026-13-45"),
        ("from:", "from here"),
        ("todo:later", "TODO: later"),
        ("title:* AND (x", "title and x"),
    ],
)
def test_unparsable_syntax_is_searched_as_text(index_texts, q, text):
    assert index_texts(text, "other", operators=OPERATORS)(q) == [text]


def test_before_and_after_operators_filter_by_time(environment, app):
    for key, day in enumerate(["2024-06-01", "2025-06-01", "2025-07-16 12:00Z"], 1):
        environment.execute(f"INSERT INTO messages VALUES ({key}, 1, 1, 'plan', 0, '{day}')")
    app.sync()
    assert search_ids(app, "plan before:2025") == {"1"}
    assert search_ids(app, "After:2025-07") == search_ids(app, "after:2025/7/16") == {"3"}
    assert search_ids(app, "plan after:2025-01-01 before:2025-07-16T11:00Z") == {"2"}
    assert search_ids(app, "plan before:2030", before="2025-01-01") == {"1"}


def test_declared_operator_filters_results(environment):
    ana, ben = (
        environment.insert_messages("plan", channel=1),
        environment.insert_messages("plan", channel=2, author=2),
    )
    nobody = environment.insert_messages("plan", channel=2, author=None)
    environment.insert_messages("plan", channel=3, author=2)
    app = environment.create_synced_app(
        declare_message(operators=OPERATORS), declare_table("users", text=["name"])
    )
    for q in ("plan from:ben", "From:@Ben", 'from:"Ben" pl', "in:2 from:ben", "in:#2 from:ben"):
        assert search_ids(app, q) == ben, q
    assert (
        search_ids(app, "from:ana from:ben") == search_ids(app, "from:ana OR from:ben") == ana | ben
    )
    assert search_ids(app, "plan -from:ben") == ana | nobody
    assert search_ids(app, "plan -from:unknown -in:x") == ana | ben | nobody
    assert search_ids(app, "from:ben", filters={"fromUserIds": 1}) == set()
    assert (
        search_ids(app, "in:3")
        == search_ids(app, "in:x")
        == search_ids(app, "ana from:ana")
        == set()
    )
    assert [r.resource_type for r in app.search("ana -from:ana", actor=ANA).results] == ["users"]


def test_operator_is_rechecked_on_the_live_row(environment):
    environment.insert_messages("plan")
    app = environment.create_synced_app(declare_message(operators=OPERATORS))
    environment.execute("UPDATE messages SET author_id = 2")
    assert search_ids(app, "from:ana") == search_ids(app, "plan -from:ben") == set()


def test_value_that_fails_the_lookup_is_unknown(environment):
    inserted = environment.insert_messages("plan")
    lookup = "SELECT id FROM users WHERE id = :value::text::int"
    app = environment.create_synced_app(
        declare_message(operators={"by": {"filter": "fromUserIds", "lookup": lookup}})
    )
    assert search_ids(app, "by:x") == search_ids(app, "by:\0") == set()
    assert search_ids(app, "by:x by:1") == inserted


def test_check_validates_each_lookup(environment):
    lookup = "SELECT id FROM users WHERE nme = :value"
    app = environment.create_app(
        declare_message(operators={"from": {"filter": "fromUserIds", "lookup": lookup}})
    )
    with pytest.raises(BadConfig, match=r"operators\.from\.lookup: column \"nme\""):
        app.install()


def test_community_example_operators(community):
    _, app = community
    mara, ines, theo, kofi = "1234"
    assert search_ids(app, "from:Inés in:starter-help", mara) == {"8"}
    assert search_ids(app, 'from:"Oven Lena" has:attachment', theo) == {"6"}
    assert search_ids(app, "mentions:@theo", mara) == search_ids(app, "mentions:me", theo) == {"6"}
    assert search_ids(app, "starter in:#staff-room", mara) == {"19"}
    assert search_ids(app, "from:mara", kofi) == {"16"}
    assert search_ids(app, "from:kofi -in:plots", ines) == {"17"}


def test_hidden_operator_value_is_indistinguishable_from_unknown(community):
    environment, app = community
    # Kofi shares nothing with Theo, but once wrote where Theo reads.
    environment.execute(
        "INSERT INTO messages (id, channel_id, author_id, body) VALUES (50, 1, 4, 'starter')"
    )
    environment.execute("INSERT INTO user_mentions VALUES (50, 4)")
    app.sync()
    for q in ("in:{channel}", "starter -in:{channel}", "from:{user}", "starter -mentions:{user}"):
        hidden = app.search(q.format(channel="staff-room", user="kofi"), actor="3")
        unknown = app.search(q.format(channel="no-such", user="nobody"), actor="3")
        assert hidden.to_json() == unknown.to_json(), q


def test_cli_accepts_an_excluded_term(environment):
    environment.insert_messages("disk full")
    environment.insert_messages("disk empty")
    environment.configure_synced_app()
    assert environment.run_cli("search", "--as", ANA, "disk", "-full").stdout.endswith(
        "disk empty\n"
    )
    assert "--limt" in environment.run_cli("search", "--as", ANA, "disk", "--limt", "3").stderr


QUERY_FRAGMENTS = [
    *["plan", "plans", "plna", "planet", "secret", "pl", "a", "OR", "OR", "AND", "NOT", "roadmap"],
    *["from:", "in:", "before:", "after:", "ben", "3", "2026", "0001-01-01T00:00+23:00", "9999"],
    *'""“”--::*\'\\%_(){}[]^~/.@#+<>&|!?$;=',
    *["\0", "\ud800", "\u0301", "\u200d", "\u202e", "\ufe0f", "\x85", "İ", "ß", "ﷺ", "ـ", "ㅤ"],
    *["北京", "ง่", "🚀", "👍🏽", "🇫", "c++", "x" * 70, "' OR 1=1 --", "😀" * 20],
    *[" "] * 40,
]


@pytest.mark.parametrize("seed", range(3))
def test_random_queries_never_raise_or_widen_access(environment, seed):
    rng = random.Random(seed)

    def generate_text(max_pieces):
        return "".join(rng.choices(QUERY_FRAGMENTS, k=rng.randint(1, max_pieces)))

    allowed = {}
    with environment.reuse_connection():
        for _ in range(120):
            body = re.sub("[\0\ud800]", "", generate_text(25))
            channel, author = rng.randint(1, 4), rng.randint(1, 3)
            [key] = environment.insert_messages(body, channel=channel, author=author)
            if channel < 3 and author != 3:
                allowed[key] = body
    environment.execute("INSERT INTO blocks VALUES (1, 3)")
    app = environment.create_synced_app(
        declare_message(operators=OPERATORS, synonym_tenant="channel_id")
    )
    app.publish_synonyms([["plan", "secret"], ["a plan", "北京", "🚀"]])
    app.publish_synonyms([["roadmap", "planet"]], tenant="3")
    result_count = 0
    for _ in range(500):
        if not (q := generate_text(rng.choice([2, 5, 12, 30]))[:1000]).strip():
            continue
        pages = search_pages(
            app, q, sort=rng.choice(["relevance", "newest"]), limit=rng.randint(5, 50)
        )
        keys = [result.id for page in pages for result in page.results]
        assert len(keys) == len(set(keys)), q
        assert set(keys) <= allowed.keys(), q
        for result in (result for page in pages for result in page.results):
            snippet_text = html.unescape(re.sub("</?mark>", "", result.safe_snippet)).strip("…")
            assert snippet_text in allowed[result.id], q
        result_count += len(keys)
    assert result_count > 500
    assert set(search_all_ids(app, "-nothing")) == allowed.keys()
    assert search_all_ids(app, "in:1", BEN) == []


def test_phrase_may_be_parenthesized(index_texts):
    search = index_texts("hot dog", "dog is hot", "cat", "hot cat")
    assert search('("hot dog")') == ["hot dog"]
    assert set(search('("hot dog" OR cat)')) == {"hot dog", "cat", "hot cat"}
