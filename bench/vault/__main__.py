"""make bench-vault ARGS="--data DIRECTORY": run judged queries through the public search API."""

import argparse
import statistics
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import psycopg

from bench.vault import peers
from bench.vault.sets import SETS
from sightline import Embedding, Engine, IndexDeclaration, Limits, Reranking, Sightline
from sightline.demo.postgres import run_private_postgres
from tests.support.servers import EngineServers

NONSENSE = Path(__file__).with_name("nonsense.txt").read_text(encoding="utf-8").splitlines()


def load_dataset(url, name, judged):
    with psycopg.connect(url) as connection:
        connection.execute(f"CREATE TABLE {name} (id text PRIMARY KEY, title text, content text)")
        with connection.cursor().copy(f"COPY {name} FROM STDIN") as copy:
            for row in judged.documents:
                copy.write_row(row)


def build_settings(options):
    """Return the arguments of `Sightline` for the servers in `options`, except the reranker."""
    # A busy machine should make a search slow, and not degraded.
    settings = {"limits": Limits(search_seconds=120)}
    if options.tei_url:
        settings["embedding"] = Embedding(provider="tei", url=options.tei_url)
    if options.meilisearch_url:
        server = {"url": options.meilisearch_url}
        settings["engine"] = Engine(text="meilisearch", vector="meilisearch", meilisearch=server)
    return settings


def declare_surface(name, judged):
    return IndexDeclaration(
        name,
        enabled=True,
        notes="A judged set.",
        table=name,
        title="title",
        index_type="both",
        chunks={"column": "content", "format": judged.format},
        access={"signed_in": True},
    )


def build_search(app, ratio):
    def search(q):
        page = app.search(q, actor="1", limit=10, semantic_ratio=ratio)
        if page.degraded:
            raise SystemExit(f"a search was degraded: {page.degraded}")
        return [(result.id, result.citation.start_seconds) for result in page.results]

    return search


def measure_system(name, search, judged):
    metrics, latencies = [], []
    for q, compute_metrics in judged.questions:
        started = time.perf_counter()
        results = search(q) if q.strip() else []
        latencies.append(1000 * (time.perf_counter() - started))
        metrics.append(compute_metrics(results))
    means = [f"{statistics.mean(column):.3f}" for column in zip(*metrics, strict=True)]
    false_positive_count = sum(bool(search(q)) for q in NONSENSE)
    cells = [
        name,
        *means,
        f"{false_positive_count} of {len(NONSENSE)}",
        f"{statistics.median(latencies):.1f}",
    ]
    return f"| {' | '.join(cells)} |"


def measure_dataset(name, options, url, directory, servers):
    judged = SETS[name](options.data / name, options.half)
    judged = judged._replace(questions=judged.questions[:: options.every])
    load_dataset(url, name, judged)
    surfaces = [declare_surface(name, judged)]
    create_app = partial(Sightline, url, surfaces, path=directory, **build_settings(options))
    with create_app() as app, ExitStack() as stack:
        app.install()
        stack.callback(app.uninstall)
        started = time.monotonic()
        app.sync()
        print(
            f"\n{name}: {len(judged.documents):,} documents, indexed in "
            f"{time.monotonic() - started:.0f} s; {len(judged.questions):,} questions\n\n"
            f"| Contender | {' | '.join(judged.measures)} | Nonsense answered | p50 ms |\n"
            f"|{'---|' * (len(judged.measures) + 3)}"
        )
        systems = {"Sightline": build_search(app, None)}
        if options.reranking_url:
            reranking_app = create_app(reranking=Reranking(url=options.reranking_url))
            systems["Sightline, reranked"] = build_search(stack.enter_context(reranking_app), None)
        if options.ablations:
            systems["Sightline, BM25 alone"] = build_search(app, 0)
            systems["Sightline, vectors alone"] = build_search(app, 1)
        if name in options.peers:
            systems["One vector a document"] = peers.build_document_vector_search(judged)
            systems["Chroma"] = stack.enter_context(peers.open_chroma_search(judged, servers))
        for system, search in systems.items():
            print(measure_system(system, search, judged), flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.vault", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="has a directory for each set")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--peers", nargs="*", choices=SETS, default=list(SETS))
    parser.add_argument("--half", choices=("test", "tune", "all"), default="test")
    parser.add_argument("--every", type=int, default=1, help="run every nth query")
    parser.add_argument(
        "--ablations",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="also measure BM25 alone and vectors alone",
    )
    parser.add_argument("--tei-url", help="embed on this Text Embeddings Inference server")
    parser.add_argument("--reranking-url", help="also measure with this cross-encoder server")
    parser.add_argument(
        "--meilisearch-url", help="the text and vector engine; its key is SIGHTLINE_MEILISEARCH_KEY"
    )
    options = parser.parse_args()
    with (
        run_private_postgres() as postgres,
        tempfile.TemporaryDirectory() as directory,
        EngineServers() as engine_servers,
    ):
        for name in options.sets:
            measure_dataset(name, options, postgres.get_url(), directory, engine_servers)


if __name__ == "__main__":
    main()
