"""Compare the library with GIN, BM25 extensions and search servers, by width and query kind."""

from contextlib import ExitStack
from functools import partial

from bench import addresses, corpus, gin, interfaces
from bench.extensions import EXTENSIONS
from bench.extensions.database import create_database, describe_versions
from bench.queries import QueryGenerator, restrict_to_whole_words
from bench.timing import (
    SIGHTLINE,
    SUMMARY_COLUMNS,
    compute_percentile,
    measure_call,
    measure_until_timeout,
    print_row,
    print_table_header,
    record_failure,
    summarize_sample,
)

_KINDS = ("rare", "common", "phrase", "prefix", "typo", "filter")
_COLUMNS = ("Contender", *SUMMARY_COLUMNS, "p50 over Sightline's", "p95 over Sightline's")


def load_extension(run, name, stack):
    """Index a copy of the corpus. Return a label, the seconds taken, and the searches by name."""
    connection = stack.enter_context(create_database(name))
    corpus.copy_tables(run.connection, connection, run.size)
    extension = EXTENSIONS[name](connection)
    seconds, _ = measure_call(extension.backfill)
    connection.execute("CHECKPOINT")
    return describe_versions(connection, name), seconds, extension.prepare_searches()


def load_systems(run, stack):
    systems = {SIGHTLINE: interfaces.build_library_query_search(run.app)}
    with record_failure(f"loading {gin.NAME}"):
        systems[gin.NAME] = run.gin.search_any_kind
        systems[gin.WHOLE_WORDS_NAME] = restrict_to_whole_words(run.gin.search_any_kind)
    extension_seconds = {}
    for name in addresses.select_available(run.options.extensions):
        with record_failure(f"loading {name}"):
            label, seconds, searches = load_extension(run, name, stack)
            extension_seconds[label] = seconds
            systems |= searches
    peers = run.load_peers()
    print_table_header(
        "Loading from Postgres, until searchable", "Contender", "Seconds", "Over Sightline's"
    )
    load_seconds = {SIGHTLINE: run.backfill.seconds} | run.load_seconds | extension_seconds
    for name, seconds in load_seconds.items():
        label = f"{name} {peers[name].server.get_version()}" if name in peers else name
        print_row(label, seconds, seconds / run.backfill.seconds)
    systems |= {name: peer.count_hits for name, peer in peers.items()}
    if search := systems.get("OpenSearch"):
        systems["OpenSearch, whole words only"] = restrict_to_whole_words(search)
    return systems


def print_group(label, group, systems, samples):
    baseline = samples[group, SIGHTLINE]
    for name in systems:
        sample = samples[group, name]
        ratios = (
            compute_percentile(sample, rank) / compute_percentile(baseline, rank)
            for rank in (50, 95)
        )
        print_row(label, name, *summarize_sample(sample), *ratios)


def measure_part(run):
    with ExitStack() as stack:
        compare_systems(run, load_systems(run, stack))


def compare_systems(run, systems):
    generator, rng = QueryGenerator(run), run.rng
    query_count, seconds = run.options.queries, run.options.seconds

    def draw_mixed_query():
        return generator.draw_query(rng.choice(("plain", "plain", *_KINDS)))

    # The JVM's JIT compiler needs thousands of searches to warm up.
    opensearch_systems = {name: search for name, search in systems.items() if "OpenSearch" in name}
    with record_failure("warming up"):
        measure_until_timeout(
            opensearch_systems,
            run.draw_searches(2 * query_count, draw_mixed_query),
            rng,
            4 * seconds,
        )
        measure_until_timeout(
            systems, run.draw_searches(query_count // 10, draw_mixed_query), rng, seconds
        )

    by_kind = {}
    for kind, title in (
        ("plain", "Plain queries, by width. With three words, all but GIN rank partial matches"),
        ("all_words", "Plain queries of which every word must match, by width"),
    ):
        queries = run.draw_searches(query_count, partial(generator.draw_query, kind))
        by_kind[kind] = measure_until_timeout(systems, queries, rng, 6 * seconds)
        print_table_header(title, "Channels seen", *_COLUMNS)
        for group in (*corpus.WIDTHS, "all"):
            print_group(group, group, systems, by_kind[kind])

    print_table_header("All widths, by kind", "Kind", *_COLUMNS)
    for kind in _KINDS:
        with record_failure(f"{kind} queries"):
            queries = run.draw_searches(query_count // 6, partial(generator.draw_query, kind))
            by_kind[kind] = measure_until_timeout(systems, queries, rng, 1.5 * seconds)
            print_group(kind, "all", systems, by_kind[kind])
    if run.options.plot:
        from bench.plot import plot_latencies

        plot_latencies(run.options.plot, f"{run.size:,} messages", list(systems), by_kind)
