"""python -m bench.vectors: compare the three vector engines on synthetic vectors."""

import argparse
import os
import platform
import random
import tempfile
from contextlib import ExitStack, closing
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import psycopg

from bench.direct_vectors import DirectChroma, DirectPgvector
from bench.servers import iter_batches
from bench.timing import (
    compute_percentile,
    measure_call,
    measure_systems,
    print_row,
    print_table_header,
)
from sightline import Limits
from sightline.config.engines import Engine
from sightline.demo.binaries import install_postgres_with_pgvector
from sightline.demo.postgres import run_private_postgres
from sightline.embedding.protocols import normalize_vectors
from sightline.engines.protocols import Filters, IndexSchema, Scope
from sightline.engines.registry import EngineContext, EngineRegistry
from sightline.engines.vector_protocols import VectorDocument, VectorQuery
from sightline.postgres.database import Database
from sightline.postgres.job_queue import BATCH_SIZE
from tests.support.servers import chromadb

_ENGINES = ("embedded", "pgvector", "chromadb")
_NAME = "sightline_bench"
# The table and its graph fit in memory.
_SETTINGS = {
    "shared_buffers": "2GB",
    "work_mem": "64MB",
    "max_wal_size": "8GB",
    "random_page_cost": "1.1",
}
_TOP = 20
_WARM_UP = 5
_VECTORS_PER_TOPIC = 500
# Noise scale of a document around its topic, and of a window around its document.
_DOCUMENT_SPREAD, _WINDOW_SPREAD = 1.0, 0.5


class Workload:
    """Documents that cluster by topic, with scopes drawn uniformly and independently of topics."""

    def __init__(self, options, windows):
        self._rng = rng = np.random.default_rng(options.seed)
        self._options = options
        self._topics = self._draw_unit_vectors(options.vectors // _VECTORS_PER_TOPIC + 1)
        count = options.vectors // windows
        lengths = rng.integers(windows - windows // 2, windows + windows // 2 + 1, count)
        centers = self._draw_topic_vectors(count).repeat(lengths, axis=0)
        self.vectors = normalize_vectors(
            centers + _WINDOW_SPREAD * self._draw_unit_vectors(len(centers))
        )
        self._starts = lengths.cumsum() - lengths
        self._scopes = rng.integers(options.scopes, size=count)
        self.documents = [
            VectorDocument(str(n), vectors, n, n, None, [str(self._scopes[n])])
            for n, vectors in enumerate(np.split(self.vectors, self._starts[1:]))
        ]

    def draw_queries(self, width, count):
        """Yield queries with their exact results. Each has new scopes, to bypass caches."""
        for vector in self._draw_topic_vectors(count):
            scopes = self._rng.choice(self._options.scopes, width, replace=False)
            best = np.maximum.reduceat(self.vectors @ vector, self._starts)
            visible = np.flatnonzero(np.isin(self._scopes, scopes))
            expected = set(map(str, visible[np.argsort(-best[visible])[:_TOP]]))
            yield width, expected, VectorQuery(Scope((list(map(str, scopes)),)), Filters(), vector)

    def _draw_topic_vectors(self, count):
        return normalize_vectors(
            self._rng.choice(self._topics, count)
            + _DOCUMENT_SPREAD * self._draw_unit_vectors(count)
        )

    def _draw_unit_vectors(self, count):
        return normalize_vectors(
            self._rng.standard_normal((count, self._options.dimensions), np.float32)
        )


class Adapter:
    """An engine, through Sightline's adapter."""

    def __init__(self, engine):
        self._engine = engine
        self._reader = None

    def load(self, documents, dimensions):
        """Index `documents` in batches of the worker's size."""
        schema = IndexSchema(True, (), (), (False,), (), dimensions)
        self._engine.create_index(_NAME, schema)
        writer = self._engine.open_writer(_NAME, schema)
        for batch in iter_batches(documents, BATCH_SIZE):
            for document in batch:
                writer.upsert(document)
            writer.commit()
        writer.close(optimize=True)
        self._reader = self._engine.open_reader(_NAME, schema)

    def search_documents(self, query):
        self._reader.refresh()
        return [neighbor.key for neighbor in self._reader.find_nearest(query, _TOP)]


def search_contender(contender, windows, query, expected):
    """Return how many of the `expected` keys `contender` finds, and how many there are."""
    if isinstance(contender, Adapter):
        keys = contender.search_documents(query)
    else:
        keys = list(dict.fromkeys(contender.search_windows(query, _TOP * windows)))[:_TOP]
    return len(expected.intersection(keys)), len(expected)


def compute_recall(sample):
    found_counts, expected_counts = zip(*(counts for _, counts in sample), strict=True)
    return sum(found_counts) / max(sum(expected_counts), 1)


def compare_contenders(options, windows, contenders, admin):
    workload = Workload(options, windows)
    print_table_header(
        f"Loading {len(workload.documents):,} documents with {len(workload.vectors):,} vectors",
        *("Contender", "Seconds", "The adapter's over these"),
    )
    seconds = {}
    for name, contender in contenders.items():
        seconds[name], _ = measure_call(contender.load, workload.documents, options.dimensions)
        print_row(name, seconds[name], seconds[_get_engine_name(name)] / seconds[name])
    admin.execute("VACUUM ANALYZE")
    admin.execute("CHECKPOINT")
    systems = {name: partial(search_contender, c, windows) for name, c in contenders.items()}
    rng = random.Random(options.seed)
    for count in (_WARM_UP, options.queries):
        queries = [
            query for width in options.widths for query in workload.draw_queries(width, count)
        ]
        samples = measure_systems(systems, queries, rng)
    print_table_header(
        "Searching them",
        *("The user's scopes", "Contender", "p50 ms", "p95 ms", "Recall"),
        *("The adapter's p50 over this", "The adapter's p95 over this"),
    )
    for width, name in product(options.widths, contenders):
        sample, adapter_sample = samples[width, name], samples[width, _get_engine_name(name)]
        times = {rank: compute_percentile(sample, rank) for rank in (50, 95)}
        ratios = (compute_percentile(adapter_sample, rank) / ms for rank, ms in times.items())
        print_row(f"{width:,}", name, *times.values(), f"{compute_recall(sample):.3f}", *ratios)


def _get_engine_name(contender_name):
    return contender_name.partition(",")[0]


def parse_options(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vectors", type=int, default=100_000)
    parser.add_argument("--dimensions", type=int, default=384)
    parser.add_argument("--scopes", type=int, default=2000)
    parser.add_argument("--widths", type=int, nargs="+", default=[20, 300, 1500])
    parser.add_argument("--windows", type=int, nargs="+", default=[1, 10], help="a document's mean")
    parser.add_argument("--queries", type=int, default=120, help="for each width")
    parser.add_argument("--engines", nargs="+", choices=_ENGINES, default=_ENGINES)
    parser.add_argument("--direct", action="store_true", help="also use each server directly")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    if max(options.widths) > options.scopes or options.queries < 2:
        parser.error("no width may exceed --scopes, and --queries must be at least 2")
    return options


def measure_engines(options):
    with ExitStack() as stack:
        postgres = stack.enter_context(
            run_private_postgres(install_postgres_with_pgvector(), **_SETTINGS)
        )
        admin = stack.enter_context(psycopg.connect(postgres.get_url(), autocommit=True))
        admin.execute("CREATE SCHEMA sightline; CREATE EXTENSION vector")
        [(pgvector,)] = admin.execute(
            "SELECT extversion FROM pg_extension WHERE extname = 'vector'"
        )
        engine_settings = Engine(**stack.enter_context(chromadb.run_server()))
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        limits = Limits(search_seconds=60, worker_seconds=600)
        context = EngineContext(directory, Database(postgres.get_url(), timeout=30), limits)
        registry = stack.enter_context(closing(EngineRegistry(context)))
        print(
            f"\n{options.dimensions} dimensions, {options.scopes:,} scopes, top {_TOP}; "
            f"{os.cpu_count()} cores ({platform.machine()}); NumPy {np.__version__}, "
            f"pgvector {pgvector}, Chroma {chromadb.VERSION}. "
            "Both adapters build HNSW as rows arrive, and search it with ef_search 200 or more."
        )
        direct_contenders = {
            "pgvector, direct": DirectPgvector(admin, builds_index_last=False),
            "pgvector, direct, index built last": DirectPgvector(admin, builds_index_last=True),
            "chromadb, direct": DirectChroma(engine_settings.chromadb.url),
        }
        contenders = {}
        for engine in options.engines:
            endpoint = engine_settings.get_endpoint(engine)
            contenders[engine] = Adapter(registry.get_vector_engine(endpoint))
            for name, contender in direct_contenders.items():
                if options.direct and _get_engine_name(name) == engine:
                    contenders[name] = contender
        for windows in options.windows:
            compare_contenders(options, windows, contenders, admin)


if __name__ == "__main__":
    measure_engines(parse_options())
