"""Compare counts, filters, sorts, page numbers and suggestions with plain SQL under random changes.

SIGHTLINE_TEST_SEEDS=100 runs more seeds than the default, which is one.
"""

import os
import random

import pytest

from sightline import Auth, Engine, Limits
from tests.support.environment import run_pending_jobs
from tests.support.listings import (
    CHANGES,
    EDITS,
    INSERT_MESSAGE,
    IS_VISIBLE,
    ORDERS,
    SCHEMA,
    TAGS,
    USERS,
    WORDS,
    declare_listing,
    draw_search,
    format_change,
)
from tests.support.search import get_ids, search_all_ids
from tests.support.servers import TEXT_ENGINES

SEEDS = range(int(os.environ.get("SIGHTLINE_TEST_SEEDS", 1)))
ROUNDS = 3
FACETS = ["authors", "tags", "price", "likes"]
COUNT_OPTIONS = {"total": True, "facets": FACETS}
# Fewer than most searches match, so that it matters which matches are counted.
LOW_COUNT_LIMIT = 10
# A channel that no user joins, and an author who never searches.
HIDDEN_CHANNEL, HIDDEN_AUTHOR = 9, 99

FACET_QUERY = """
SELECT value, count(DISTINCT id)
FROM (SELECT id, {value} AS value FROM messages WHERE {condition}) m
WHERE value IS NOT NULL GROUP BY 1 ORDER BY 2 DESC, 1
"""


class Scenario:
    """A database of random messages, and two apps on one index that differ in their count limit."""

    def __init__(self, environment, seed, rls=None, engine=None):
        self.rng = rng = random.Random(seed)
        self.connection = environment.connect(autocommit=True)
        self.connection.execute(SCHEMA)
        self.connection.execute(";".join(format_change(rng, INSERT_MESSAGE) for _ in range(200)))
        self.connection.execute(
            "INSERT INTO stars SELECT u.id, m.id FROM users u, messages m "
            "WHERE (u.id + m.id) % 3 = 0"
        )
        surface = declare_listing(rls)
        options = {
            "engine": engine,
            "auth": Auth(active="(SELECT active FROM users WHERE id = :actor)"),
        }
        self.app = environment.create_synced_app(surface, **options)
        limits = Limits(max_counted_matches=LOW_COUNT_LIMIT)
        self.limited_app = environment.create_app(surface, limits=limits, **options)

    def fetch_rows(self, query):
        return self.connection.execute(query).fetchall()

    def fetch_facets(self, condition):
        """Return what `summarize_facets` must, for the messages that meet `condition`."""
        values = {"authors": "author_id", "tags": "unnest(tags)", "likes": "likes"}
        counts = {
            name: self.fetch_rows(FACET_QUERY.format(value=value, condition=condition))
            for name, value in values.items()
        }
        [bounds] = self.fetch_rows(
            "SELECT min(price)::float8, max(price)::float8, min(likes), max(likes) "
            f"FROM messages WHERE {condition}"
        )
        return counts, bounds

    def compare_search(self, is_synced):
        """Check the pages and counts of one random search, and return its result count."""
        app, rng = self.app, self.rng
        q, options, condition = draw_search(rng, rng.choice(USERS))
        sort, limit = rng.choice(["relevance", *ORDERS]), rng.randint(8, 30)
        options |= {"sort": sort, "limit": limit}
        query = f"SELECT id FROM messages WHERE {condition} ORDER BY {ORDERS.get(sort, 'id')}"
        expected = [str(key) for (key,) in self.fetch_rows(query)]
        keys = search_all_ids(app, q, **options)
        assert len(keys) == len(set(keys)) and set(keys) <= set(expected), "a forbidden row"
        if is_synced:
            assert (keys if sort in ORDERS else sorted(keys, key=int)) == expected, (q, options)

        number = rng.randint(1, len(keys) // limit + 2)
        page = app.search(q, page=number, **COUNT_OPTIONS, **options)
        assert page.degraded == []
        assert get_ids(page) == keys[(number - 1) * limit : number * limit]
        assert page.has_more == (len(keys) > number * limit)
        assert (page.total.value, page.total.relation) == (len(keys), "eq"), "a wrong total"
        assert all(facet.exhaustive for facet in page.facets.values())
        assert summarize_facets(page) == self.fetch_facets(f"id::text = ANY(ARRAY{keys}::text[])")

        page = self.limited_app.search(q, **COUNT_OPTIONS, **options)
        is_exact = len(keys) <= LOW_COUNT_LIMIT
        assert page.total.value == min(len(keys), LOW_COUNT_LIMIT)
        assert (page.total.relation == "eq") == page.facets["tags"].exhaustive == is_exact
        assert sum(value.count for value in page.facets["authors"].values) == page.total.value
        return len(keys)

    def compare_suggestions(self, is_synced):
        """Check the completions of a random search plus one letter, and return their count."""
        q, options, condition = draw_search(self.rng, self.rng.choice(USERS), max_word_count=1)
        letter = self.rng.choice(WORDS)[0]
        rows = self.fetch_rows(
            f"SELECT DISTINCT unnest(string_to_array(body, ' ')) FROM messages WHERE {condition}"
        )
        expected = {
            f"{q} {word}" for (word,) in rows if word[0] == letter and word not in q.split()
        }
        texts = list_suggestions(self.app, f"{q} {letter}", options)
        assert set(texts) <= expected, "a forbidden word"
        assert all(self.app.search(text, limit=1, **options).results for text in texts)
        if is_synced:
            assert bool(texts) == bool(expected)
        return len(texts)

    def run_random_rounds(self):
        rng, result_count, suggestion_count = self.rng, 0, 0
        for _ in range(ROUNDS):
            run_pending_jobs(self.app)
            result_count += sum(self.compare_search(is_synced=True) for _ in range(6))
            suggestion_count += sum(self.compare_suggestions(is_synced=True) for _ in range(2))
            for _ in range(4):
                for template in rng.sample(CHANGES, 3):
                    self.connection.execute(format_change(rng, template))
                result_count += self.compare_search(is_synced=False)
                suggestion_count += self.compare_suggestions(is_synced=False)
        assert result_count > 100 and suggestion_count > 5

    def observe(self, user, searches):
        """Return all that `user` gets from `searches` and suggestions, except a relevance order."""
        observed = {}
        for (q, options, _), sort in zip(searches, ["relevance", *ORDERS], strict=True):
            for app in self.app, self.limited_app:
                page = app.search(q, sort=sort, **COUNT_OPTIONS, **options)
                keys = get_ids(page) if sort in ORDERS else len(page.results)
                observed[q, sort, app is self.app] = page.total, page.facets, keys, page.has_more
        for q in "o", "e", "ash o", "oa", "oakk", "oafs", "tag:", "elm -tag:", "is:s":
            observed[q] = list_suggestions(self.app, q, {"actor": user})
        return observed

    def change_hidden_messages(self):
        """Check that changes to the messages that a user cannot see change nothing for them."""
        rng, user = self.rng, self.rng.choice(USERS)
        self.connection.execute(
            f"UPDATE users SET active = true; INSERT INTO members VALUES ({user}, 1), ({user}, 2) "
            "ON CONFLICT DO NOTHING"
        )
        run_pending_jobs(self.app)
        searches = [draw_search(rng, user, max_word_count=1) for _ in range(len(ORDERS) + 1)]
        expected = self.observe(user, searches)
        assert len(expected["o"]) == 3
        # They are mostly of one word, and have a word and a tag that no visible message has.
        values = {"words": [*WORDS, "oaf", *[rng.choice(WORDS[:3])] * 9], "tags": [*TAGS, "hot"]}
        is_hidden = f"NOT ({IS_VISIBLE.format(user=user)})"
        inserts = [
            format_change(rng, INSERT_MESSAGE, **values, **hiding)
            for hiding in [
                {"channel": HIDDEN_CHANNEL},
                {"channel": 1, "user": HIDDEN_AUTHOR, "rarely": True},  # in scope, but a draft
            ]
            for _ in range(100)
        ]
        edits = [
            format_change(rng, template, **values, some=f"{is_hidden} AND id % 5 = {index}")
            for index, template in enumerate(EDITS)
        ]
        for statements in inserts, edits, [f"DELETE FROM messages WHERE {is_hidden}"]:
            self.connection.execute(";".join(statements))
            if statements is not inserts:  # The index still has the previous text.
                assert self.observe(user, searches) == expected, "a hidden message had an effect"
            run_pending_jobs(self.app)
            assert self.observe(user, searches) == expected, "a hidden message had an effect"


def summarize_facets(page):
    """Return the counts of the discrete facets of `page`, and the bounds of the numeric ones."""
    facets = page.facets
    counts = {
        name: [(value.value, value.count) for value in facets[name].values]
        for name in ("authors", "tags", "likes")
    }
    return counts, (
        facets["price"].min,
        facets["price"].max,
        facets["likes"].min,
        facets["likes"].max,
    )


def list_suggestions(app, q, options):
    return [suggestion.text for suggestion in app.suggest(q, **options).suggestions]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("engine", "has_role"), [*((engine, False) for engine in TEXT_ENGINES), ("embedded", True)]
)
def test_counts_agree_with_plain_sql_and_ignore_hidden_messages(
    request, environment, servers, engine, has_role, seed
):
    scenario = Scenario(
        environment,
        f"{engine} {has_role} {seed}",
        request.getfixturevalue("rls") if has_role else None,
        Engine(text=engine, **servers.get_settings(engine)),
    )
    scenario.run_random_rounds()
    scenario.change_hidden_messages()
    scenario.app.uninstall()
