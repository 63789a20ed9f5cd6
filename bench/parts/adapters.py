"""python -m bench.parts.adapters --messages FILE: compare each adapter with direct use.

A direct contender has the same access filter and recheck. Each text engine gets its own database,
with the same corpus. The vector engines are timed without the recheck, by `bench.vectors`.
"""

import argparse
import os
import random
import secrets
import tomllib
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import psycopg
import tomlkit
from psycopg.conninfo import make_conninfo

from bench import addresses, corpus, gin, interfaces, vectors
from bench.queries import QueryGenerator
from bench.run import Run
from bench.timing import (
    SUMMARY_COLUMNS,
    compute_percentile,
    failures,
    measure_call,
    measure_until_timeout,
    print_row,
    print_table_header,
    record_failure,
    summarize_sample,
)
from sightline import Sightline
from sightline.demo.history import read_history

_ADAPTER, _DIRECT = "Through Sightline", "Direct"
# GIN requires every word, so on postgres_fts only `all_words` compares the same search.
_KINDS = ("plain", "all_words", "phrase", "prefix", "typo", "filter")
_MESSAGES_PER_VECTOR = 10
_VECTOR_SCOPES = 500
_VECTOR_ENGINES = ("pgvector", "chromadb")


@contextmanager
def open_loaded_app(run, engine_settings):
    """Yield a synced `Sightline` with the [engine] `engine_settings`, and its seconds to load."""
    name = f"adapter_{secrets.token_hex(4)}"
    url = make_conninfo(run.url, dbname=name)
    run.connection.execute(f"CREATE DATABASE {name}")
    with psycopg.connect(url, autocommit=True) as connection:
        corpus.load_corpus(connection, run.history, run.size, random.Random(run.options.seed))
        config = run.directory / name / "sightline.toml"
        config.parent.mkdir()
        settings = tomllib.loads(Path(run.config).read_text())
        config.write_text(tomlkit.dumps(settings | {"engine": engine_settings}))
        with (
            mock.patch.dict(os.environ, SIGHTLINE_DATABASE_URL=url),
            Sightline.from_config(config) as app,
        ):
            app.install()
            try:
                seconds, _ = measure_call(app.sync)
                connection.execute("VACUUM ANALYZE")
                run.flush_database()
                yield app, seconds
            finally:
                app.uninstall()  # deletes the index from the server


def compare_searches(run, engine, app, search_directly, warm_up_count):
    systems = {_ADAPTER: interfaces.build_library_query_search(app), _DIRECT: search_directly}
    generator, rng, seconds = QueryGenerator(run), run.rng, run.options.seconds
    queries = run.draw_searches(warm_up_count, lambda: generator.draw_query(rng.choice(_KINDS)))
    measure_until_timeout(systems, queries, rng, 3 * seconds)
    ratio_columns = ("p50 over direct", "p95 over direct")
    print_table_header(engine, "Kind", "Contender", *SUMMARY_COLUMNS, *ratio_columns)
    for kind in _KINDS:
        queries = run.draw_searches(run.options.queries // 4, partial(generator.draw_query, kind))
        samples = measure_until_timeout(systems, queries, rng, seconds / 2)
        for name in systems:
            sample, baseline = samples["all", name], samples["all", _DIRECT]
            ratios = (
                compute_percentile(sample, rank) / compute_percentile(baseline, rank)
                for rank in (50, 95)
            )
            print_row(kind, name, *summarize_sample(sample), *ratios)


def measure_postgres_fts(run):
    """Print the table of searches, and return the adapter's and the direct seconds to load."""
    search_directly = run.gin.search_any_kind
    with open_loaded_app(run, {"text": "postgres_fts"}) as (app, seconds):
        compare_searches(run, "postgres_fts", app, search_directly, run.options.queries // 10)
    return seconds, run.load_seconds[gin.NAME]


def measure_meilisearch(run):
    peer = run.get_peer("Meilisearch")
    settings = {"text": "meilisearch", "meilisearch": {"url": peer.server.address[0]}}
    key = os.environ.get(addresses.MEILISEARCH_KEY_VARIABLE, "")
    with (
        mock.patch.dict(os.environ, SIGHTLINE_MEILISEARCH_KEY=key),
        open_loaded_app(run, settings) as (app, seconds),
    ):
        compare_searches(run, "meilisearch", app, peer.count_hits, run.options.queries // 10)
    return seconds, run.load_seconds["Meilisearch"]


def measure_opensearch(run):
    """Load each contender twice, since the first loads and searches warm up the JIT compiler."""
    peer = run.get_peer("OpenSearch")
    server = peer.server
    settings = {"text": "opensearch", "opensearch": {"url": server.address[0], "replicas": 0}}
    with open_loaded_app(run, settings):
        server.send_request("DELETE", "/messages")
    direct_seconds, _ = measure_call(server.load, corpus.iter_documents(run.url))
    with open_loaded_app(run, settings) as (app, seconds):
        compare_searches(run, "opensearch", app, peer.count_hits, 2 * run.options.queries)
    return seconds, direct_seconds


_TEXT_ENGINES = {
    "postgres_fts": measure_postgres_fts,
    "meilisearch": measure_meilisearch,
    "opensearch": measure_opensearch,
}


def measure_text_engines(options, engines):
    load_seconds = {}
    with Run(options, list(read_history(options.messages)), options.size) as run:
        run.load()
        for engine in engines:
            run.rng.seed(options.seed)  # Every engine gets the same queries.
            with record_failure(f"the adapter {engine}"):
                load_seconds[engine] = _TEXT_ENGINES[engine](run)
    print_table_header(
        f"Loading {options.size:,} messages from Postgres, until searchable",
        *("Engine", "Seconds through Sightline", "Seconds direct", "Over direct"),
    )
    for engine, (seconds, direct_seconds) in load_seconds.items():
        print_row(engine, seconds, direct_seconds, seconds / direct_seconds)


def measure_vector_engines(options, engines):
    arguments = (
        f"--direct --windows=1 --vectors={max(1, options.size // _MESSAGES_PER_VECTOR)} "
        f"--scopes={_VECTOR_SCOPES} --widths 5 75 375 --seed={options.seed} "
        f"--queries={max(2, options.queries // 10)} --engines"
    )
    vectors.measure_engines(vectors.parse_options([*arguments.split(), *engines]))


def main():
    all_engines = [*_TEXT_ENGINES, *_VECTOR_ENGINES]
    parser = argparse.ArgumentParser(prog="python -m bench.parts.adapters", description=__doc__)
    add = parser.add_argument
    add("--messages", type=Path, required=True, help="chat history, as JSON lines")
    add("--engines", nargs="+", choices=all_engines, default=all_engines)
    add("--size", type=int, default=100_000, help="messages; there are a tenth as many vectors")
    add("--queries", type=int, default=400, help="scales the number of searches")
    add("--seconds", type=float, default=10, help="scales the time limit of each set of searches")
    add("--seed", type=int, default=random.randrange(10**6))
    options = parser.parse_args()
    if min(options.size, options.queries, options.seconds) <= 0:
        parser.error("--size, --queries and --seconds must be above 0")
    engines = addresses.select_available(options.engines)
    print(f"{options.size:,} messages, seed {options.seed}, load average {os.getloadavg()[0]:.1f}")
    if text_engines := [engine for engine in engines if engine in _TEXT_ENGINES]:
        measure_text_engines(options, text_engines)
    if vector_engines := [engine for engine in engines if engine in _VECTOR_ENGINES]:
        measure_vector_engines(options, vector_engines)
    if failures:
        raise SystemExit(f"Failed: {'; '.join(failures)}")


if __name__ == "__main__":
    main()
