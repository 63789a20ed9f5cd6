"""Compare the library with Postgres GIN on the same queries."""

from functools import partial

from bench import corpus, dictionary, interfaces
from bench.gin import NAME as GIN
from bench.gin import WHOLE_WORDS_NAME as GIN_WHOLE_WORDS
from bench.timing import (
    SIGHTLINE,
    compute_percentile,
    format_mean_hits,
    measure_systems,
    print_row,
    print_table_header,
)

_WARM_UP = 60


def print_comparison(title, samples):
    columns = ("p50 ms", "p95 ms", "Mean hits", "p50 over Sightline's", "p95 over Sightline's")
    print_table_header(title, "Channels seen", "Contender", *columns)
    for group in (*corpus.WIDTHS, "all"):
        for name in (SIGHTLINE, GIN, GIN_WHOLE_WORDS):
            sample = samples[group, name]
            p50, p95 = compute_percentile(sample, 50), compute_percentile(sample, 95)
            baseline = samples[group, SIGHTLINE]
            ratios = p50 / compute_percentile(baseline, 50), p95 / compute_percentile(baseline, 95)
            print_row(group, name, p50, p95, format_mean_hits(sample), *ratios)


def measure_part(run):
    app, rng, query_count = run.app, run.rng, run.options.queries
    peers = {GIN: run.gin.search_as_you_type, GIN_WHOLE_WORDS: run.gin.search}
    print(f"\nBackfill, {GIN}: {run.load_seconds[GIN]:.1f} s", flush=True)
    draw_with_stop_words = partial(corpus.draw_query, run.history, rng, bool)
    systems = peers | {SIGHTLINE: interfaces.build_library_search(app)}
    measure_systems(systems, run.draw_searches(min(_WARM_UP, query_count)), rng)
    for title, draw_query in (
        ("Plain queries", run.draw_plain_query),
        ("With stop words, which GIN drops", draw_with_stop_words),
    ):
        searches = run.draw_searches(query_count, draw_query)
        print_comparison(title, measure_systems(systems, searches, rng))
    entries = dictionary.draw_entries(run.history, rng, min(dictionary.ENTRY_COUNT, run.size))
    try:
        print(
            f"\n{dictionary.measure_overhead(app, entries, run.draw_searches(query_count), rng)}",
            flush=True,
        )
    finally:
        app.publish_synonyms([])
