"""Compare totals and facets with Postgres GIN, and sorts and suggestions with a plain search."""

import os
from contextlib import ExitStack
from functools import partial
from unittest import mock

from bench import corpus, gin, interfaces
from bench.parts.http import wait_for_startup
from bench.queries import QueryGenerator
from bench.shapes.catalog import load_chat_with_facets
from bench.shapes.deployment import deploy_shape
from bench.timing import (
    SIGHTLINE,
    SUMMARY_COLUMNS,
    compute_percentile,
    measure_systems,
    measure_until_timeout,
    print_row,
    print_table_header,
    summarize_sample,
)
from sightline import Sightline

_FACETS = ("channelIds", "fromUserIds")
_SORTS = ("relevance", "newest", "oldest", "likes")
_PLAIN = "A plain search"


def warm_up(run, systems):
    """Search as every user on each of `systems`, so that none loads scopes while it is timed."""
    searches = [
        (width, actor, run.draw_plain_query())
        for width, actors in run.users.items()
        for actor in actors
    ]
    measure_systems(systems, searches[: run.options.queries], run.rng)


def compute_ratios(sample, baseline):
    return [compute_percentile(sample, n) / compute_percentile(baseline, n) for n in (50, 95)]


def measure_counts(run, open_app, api):
    """Print the table of a page with its total and `_FACETS`. Each system returns its total."""

    def build_search(**options):
        search = partial(open_app().search, total=True, facets=_FACETS, **options)
        return lambda q, actor: search(q, actor=actor).total.value

    max_count = run.app.limits.max_counted_matches
    search_with_gin = partial(run.gin.search_with_counts, max_count=max_count)
    parameters = {"total": "true", "facets": _FACETS}
    systems = {
        SIGHTLINE: build_search(),
        # Like GIN, this does not go on to typos and partial matches when it finds nothing.
        "Sightline, every word and no typos": build_search(match="all", typos=False),
        "Sightline, HTTP": lambda q, actor: api.fetch_page(q, actor, parameters)["total"]["value"],
        f"{gin.NAME}, one scan": search_with_gin,
        f"{gin.NAME}, two scans": partial(search_with_gin, shares_scan=False),
        f"{gin.WHOLE_WORDS_NAME}, one scan": partial(search_with_gin, suffix=""),
    }
    warm_up(run, systems)
    searches = run.draw_searches(run.options.queries // 2)
    samples = measure_until_timeout(systems, searches, run.rng, 4 * run.options.seconds)
    print_table_header(
        "A page with its total and two facets",
        *("Channels seen", "Contender", "Queries", "p50 ms", "p95 ms", "Mean total"),
        *("p50 over Sightline's", "p95 over Sightline's"),
    )
    for group in (*corpus.WIDTHS, "all"):
        for name in systems:
            sample = samples[group, name]
            ratios = compute_ratios(sample, samples[group, SIGHTLINE])
            print_row(group, name, *summarize_sample(sample), *ratios)


def measure_sorts_and_suggestions(run, open_app):
    """Print the table of sorts and suggestions. The baseline's surface declares no sort."""

    def build_search(sort):
        search = partial(open_app().search, sort=sort)
        return lambda q, actor: len(search(q, actor=actor).results)

    suggest = open_app().suggest
    systems = {
        _PLAIN: interfaces.build_library_search(run.app),
        "Suggestions": lambda q, actor: len(suggest(q, actor=actor).suggestions),
    }
    all_systems = systems | {f"Sorted by {sort}": build_search(sort) for sort in _SORTS}
    warm_up(run, all_systems)
    generator, seconds = QueryGenerator(run), run.options.seconds
    print_table_header(
        "Sorted pages and suggestions, beside a plain search for the same text",
        *("Kind", "Request", *SUMMARY_COLUMNS),
        *("p50 over a plain search's", "p95 over a plain search's"),
    )
    for kind, kind_systems, timeout in (
        ("plain", all_systems, 1.5 * seconds),
        ("prefix", systems, seconds / 2),
        ("typo", systems, seconds / 2),
    ):
        queries = run.draw_searches(run.options.queries // 2, partial(generator.draw_query, kind))
        searches = [(width, actor, query.text) for width, actor, query in queries]
        samples = measure_until_timeout(kind_systems, searches, run.rng, timeout)
        for name in kind_systems:
            sample = samples["all", name]
            ratios = compute_ratios(sample, samples["all", _PLAIN])
            print_row(kind, name, *summarize_sample(sample), *ratios)


def measure_part(run):
    with ExitStack() as stack:
        deployment = stack.enter_context(deploy_shape(run, "counts", load_chat_with_facets))
        print(f"\nBackfill with facets and a sort: {deployment.backfill_seconds:.1f} s", flush=True)
        stack.enter_context(mock.patch.dict(os.environ, SIGHTLINE_DATABASE_URL=deployment.url))
        run.flush_database()

        def open_app():
            """Return a new instance, so that no system fills the term caches of another."""
            return stack.enter_context(Sightline.from_config(deployment.config))

        with interfaces.run_sightline_server(deployment.config) as api:
            wait_for_startup(api)
            measure_counts(run, open_app, api)
        measure_sorts_and_suggestions(run, open_app)
