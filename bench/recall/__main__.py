"""Compare known-item recall at 10 with Meilisearch and Postgres in one run."""

import argparse
import json
import os
import random
import shutil
import sys
import tempfile
from pathlib import Path

import psycopg

from bench import addresses, corpus
from bench.recall import meilisearch, postgres, report
from bench.recall.queries import draw_queries, extract_words, read_misspellings
from bench.servers import Meilisearch
from sightline import Sightline
from sightline.demo.history import read_history
from sightline.demo.postgres import run_private_postgres

TOP = 10
_READER = -1  # a member of every channel, who blocks nobody
_SETTINGS = {"shared_buffers": "1GB", "work_mem": "64MB", "maintenance_work_mem": "1GB"}


def iter_sightline_setups(connection, directory):
    connection.execute("INSERT INTO users VALUES (%s, 'reader')", [_READER])
    connection.execute("INSERT INTO members SELECT %s, id FROM channels", [_READER])
    config = shutil.copy(Path(corpus.__file__).parent / "sightline.toml", directory)
    with Sightline.from_config(config) as app:
        app.install()
        app.sync()
        yield (
            "defaults",
            lambda q: [int(r.id) for r in app.search(q, actor=_READER, limit=TOP).results],
        )


def run_benchmark(options, history, misspellings, connection, directory):
    rng = random.Random(options.seed)
    if options.size and options.size < len(history):
        history = [
            history[index] for index in sorted(rng.sample(range(len(history)), options.size))
        ]
    texts = [message.text for message in history]  # indexed by message id
    stop_words = postgres.find_stop_words(
        connection, {word for text in texts for word in extract_words(text)}
    )
    queries = draw_queries(texts, stop_words, misspellings, options.queries, rng)
    corpus.load_corpus(connection, history, len(history), rng)

    def measure_engine(engine, setups):
        outcomes = {}
        for name, search in setups:
            print(f"Querying {engine}: {name}", file=sys.stderr)
            outcomes[name] = [
                any(texts[index] == q.target for index in search(q.text)) for q in queries
            ]
        return {engine: outcomes}

    outcomes_by_engine = measure_engine(
        report.SIGHTLINE, iter_sightline_setups(connection, directory)
    )
    versions = []
    if {"meilisearch", "best-meilisearch"} & set(options.systems):
        only_best = "meilisearch" not in options.systems
        with Meilisearch.run_server(directory) as server:
            versions.append(f"Meilisearch {server.get_version()}")
            outcomes_by_engine |= measure_engine(
                "Meilisearch", meilisearch.iter_setups(server, texts, stop_words, TOP, only_best)
            )
    if "postgres" in options.systems:
        versions.append(
            f"Postgres {connection.info.parameter_status('server_version')} with pg_trgm"
        )
        outcomes_by_engine |= measure_engine("Postgres", postgres.iter_setups(connection, TOP))
    default_outcomes = {
        engine: next(iter(outcomes.values())) for engine, outcomes in outcomes_by_engine.items()
    }
    best_outcomes = {
        engine: outcomes[report.select_best(outcomes)]
        for engine, outcomes in outcomes_by_engine.items()
    }

    print(
        ", ".join([f"{len(texts):,} messages", f"seed {options.seed}", *versions]),
        f"The remembered message is in the top {TOP}, with each peer's first setup:",
        report.format_comparison(queries, default_outcomes),
        "With the setup of each that did best on these same queries:",
        report.format_comparison(queries, best_outcomes),
        report.format_setups(queries, outcomes_by_engine),
        sep="\n\n",
    )
    if options.outcomes:
        records = [
            query._asdict()
            | {"hits": {engine: hits[index] for engine, hits in best_outcomes.items()}}
            for index, query in enumerate(queries)
        ]
        options.outcomes.write_text(json.dumps(records, indent=1))


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.recall", description=__doc__)
    parser.add_argument("--messages", type=Path, required=True, help="chat history, as JSON lines")
    parser.add_argument("--misspellings", type=Path, required=True, help="lines of wrong<TAB>right")
    parser.add_argument("--size", type=int, help="search only this many messages, drawn at random")
    parser.add_argument("--queries", type=int, default=1500, help="of each kind")
    parser.add_argument(
        "--systems",
        nargs="+",
        choices=("sightline", "meilisearch", "best-meilisearch", "postgres"),
        default=("meilisearch", "postgres"),
        help="Sightline always runs; best-meilisearch is only Meilisearch's best known setup",
    )
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--outcomes", type=Path, help="write each query and its hits here, as JSON")
    options = parser.parse_args()
    if options.queries < 2:
        parser.error("--queries must be at least 2, to give an interval")
    if options.size is not None and options.size < 1:
        parser.error("--size must be at least 1")
    options.systems = addresses.select_available(options.systems)
    misspellings = read_misspellings(options.misspellings)
    history = list(read_history(options.messages))
    with (
        run_private_postgres(**_SETTINGS) as server,
        psycopg.connect(server.get_url(), autocommit=True) as connection,
        tempfile.TemporaryDirectory() as directory,
    ):
        os.environ["SIGHTLINE_DATABASE_URL"] = server.get_url()
        run_benchmark(options, history, misspellings, connection, Path(directory))


if __name__ == "__main__":
    main()
