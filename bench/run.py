"""State shared by the benchmark parts: the corpus, its backfill and lazily loaded peers."""

import os
import random
import shutil
import tempfile
from contextlib import ExitStack, closing, contextmanager
from functools import cache, cached_property
from pathlib import Path
from unittest import mock

import psycopg

from bench import corpus, gin
from bench.peer_application import PeerApplication
from bench.servers import SERVERS
from bench.sync_process import run_sync
from bench.timing import measure_call, record_failure
from sightline import Sightline
from sightline.demo.postgres import run_private_postgres

# The data of every system fits in memory.
POSTGRES_SETTINGS = {
    "shared_buffers": "2GB",
    "work_mem": "64MB",
    "maintenance_work_mem": "1GB",
    "max_wal_size": "8GB",
    "random_page_cost": "1.1",
}


class Run(ExitStack):
    def __init__(self, options, history, size):
        super().__init__()
        self.options, self.history, self.size = options, history, size
        self.rng = random.Random(options.seed)
        self.load_seconds = {}
        self._peers = {}

    def load(self):
        self.url = self.enter_context(run_private_postgres(**POSTGRES_SETTINGS)).get_url()
        self._load_corpus()
        self.backfill_index()

    @contextmanager
    def create_sibling(self, size):
        """Yield a run of `size` messages in another database, installed but not backfilled."""
        with Run(self.options, self.history, size) as sibling:
            sibling.url = sibling.enter_context(self.create_database("sibling"))
            sibling._load_corpus()
            yield sibling

    @contextmanager
    def create_database(self, name):
        """Yield the URL of a new database on this run's server, and drop it afterwards."""
        self.connection.execute(f"CREATE DATABASE {name}")
        try:
            yield f"{self.url.rpartition('/')[0]}/{name}"
        finally:
            self.connection.execute(f"DROP DATABASE {name} WITH (FORCE)")

    def _load_corpus(self):
        self.connection = self.enter_context(self.connect())
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.enter_context(mock.patch.dict(os.environ, SIGHTLINE_DATABASE_URL=self.url))
        self.users = corpus.load_corpus(self.connection, self.history, self.size, self.rng)
        self.is_searchable = cache(lambda word: gin.is_searchable(self.connection, word))
        self.config = shutil.copy(Path(__file__).parent / "sightline.toml", self.directory)
        self.app = self.enter_context(Sightline.from_config(self.config))
        self.app.install()

    def backfill_index(self):
        self.backfill = run_sync(self.config)
        table_bytes = self.fetch_value(
            "SELECT sum(pg_total_relation_size(oid))::int8 FROM pg_class "
            "WHERE relnamespace = 'sightline'::regnamespace AND relkind = 'r'"
        )
        self.table_megabytes = table_bytes // 2**20  # of Sightline's own tables
        self.file_megabytes = measure_megabytes(self.directory / ".sightline")
        self.flush_database()

    def connect(self):
        return psycopg.connect(self.url, autocommit=True)

    def fetch_value(self, query, *parameters):
        return self.connection.execute(query, parameters or None).fetchone()[0]

    def flush_database(self):
        """Vacuum and checkpoint, so that no background maintenance runs during a measurement."""
        self.connection.execute("VACUUM ANALYZE")
        self.connection.execute("CHECKPOINT")

    def draw_plain_query(self):
        return corpus.draw_query(self.history, self.rng, self.is_searchable)

    def draw_searches(self, count_per_width, draw_query=None):
        """Return `count_per_width` (width, actor, query) tuples for each access width."""
        return [
            (width, self.rng.choice(self.users[width]), (draw_query or self.draw_plain_query)())
            for _ in range(max(1, count_per_width))
            for width in corpus.WIDTHS
        ]

    @cached_property
    def gin(self):
        peer = gin.Gin(self.enter_context(self.connect()))
        self.load_seconds[gin.NAME], _ = measure_call(peer.backfill)
        peer.prepare_searches()
        return peer

    def get_peer(self, name):
        """Return the loaded peer `name`. A peer that failed to load is not retried."""
        if name not in self._peers:
            self._peers[name] = None
            with ExitStack() as stack:
                server = stack.enter_context(SERVERS[name].run_server(self.directory))
                self.load_seconds[name], _ = measure_call(
                    server.load, corpus.iter_documents(self.url)
                )
                if (document_count := server.count()) != self.fetch_value(
                    "SELECT count(*) FROM messages"
                ):
                    raise RuntimeError(f"{name} has only {document_count} documents")
                self._peers[name] = stack.enter_context(closing(PeerApplication(server, self.url)))
                self.push(stack.pop_all())
        if self._peers[name] is None:
            raise RuntimeError(f"{name} did not load")
        return self._peers[name]

    def load_peers(self):
        """Return the peers that load successfully, by name."""
        loaded = {}
        for name in self.options.servers:
            with record_failure(f"loading {name}"):
                loaded[name] = self.get_peer(name)
        return loaded


def measure_megabytes(directory):
    return sum(file.stat().st_size for file in directory.rglob("*")) // 2**20
