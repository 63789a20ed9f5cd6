"""A database and an index directory, with the apps and processes that use them."""

import os
import subprocess
import sys
import threading
from contextlib import contextmanager, nullcontext
from pathlib import Path

import psycopg

from sightline import Sightline
from tests.support.chat import MESSAGE, MESSAGE_TOML

COMMAND = str(Path(sys.executable).parent / "sightline")
SECRET = "a test secret that is longer than 32 bytes"


def run_pending_jobs(app):
    """Index every pending change: `app.sync` without its check of the declarations and its status.

    Those take most of the time of a small sync. Use this in a loop, or right after `install`.
    """
    app._workers.run_pending_jobs()


def install_and_backfill(app):
    """Install the declarations of `app`, index their rows, and return `app`."""
    app.install()
    run_pending_jobs(app)
    return app


class TestEnvironment:
    """One database and one working directory. `close` releases everything that it created."""

    __test__ = False

    def __init__(self, url, directory):
        self.url = url
        self.directory = directory
        self.index_directory = directory / ".sightline"
        self.variables = os.environ | {"SIGHTLINE_JWT_SECRET": SECRET, "SIGHTLINE_PROCESSES": "1"}
        self._cleanups = []
        self._thread_state = threading.local()

    def connect(self, **options):
        """Return a new connection, which stays open until `close`."""
        connection = psycopg.connect(self.url, **options)
        self._cleanups.append(connection.close)
        return connection

    @contextmanager
    def reuse_connection(self):
        """Make this thread's `execute` calls share one session. Connecting costs most of a call."""
        with psycopg.connect(self.url, autocommit=True) as self._thread_state.connection:
            try:
                yield
            finally:
                del self._thread_state.connection

    def execute(self, statement, *values):
        """Execute `statement` in a new autocommit session, and return its rows, if any."""
        shared = getattr(self._thread_state, "connection", None)
        session = nullcontext(shared) if shared else psycopg.connect(self.url, autocommit=True)
        with session as connection:
            cursor = connection.execute(statement, values or None)
            return cursor.fetchall() if cursor.description else None

    def fetch_value(self, statement, *values):
        return self.execute(statement, *values)[0][0]

    def insert_messages(self, body, count=1, channel=1, author=1):
        """Insert `count` messages with `body`, and return the set of their keys."""
        rows = self.execute(
            "INSERT INTO messages (body, channel_id, author_id) "
            "SELECT %s, %s, %s FROM generate_series(1, %s) RETURNING id::text",
            *(body, channel, author, count),
        )
        return {key for (key,) in rows}

    def insert_texts(self, texts):
        """Insert a message for each of `texts`, oldest first, and return the texts by key."""
        with self.reuse_connection():
            return {self.insert_messages(text).pop(): text for text in texts}

    def create_app(self, *declarations, url=None, **options):
        """Return a `Sightline` for `declarations`, by default MESSAGE, without installing it."""
        options.setdefault("path", self.index_directory)
        app = Sightline(url or self.url, declarations or [MESSAGE], **options)
        self._cleanups.append(app.close)
        return app

    def create_synced_app(self, *declarations, **options):
        """Return the result of `create_app`, installed and synced."""
        return install_and_backfill(self.create_app(*declarations, **options))

    def configure_app(self, text=MESSAGE_TOML):
        """Write the database URL and `text` to sightline.toml, and return an app that reads it."""
        path = self.directory / "sightline.toml"
        path.write_text(f'database.url = "{self.url}"\n{text}')
        app = Sightline.from_config(path)
        self._cleanups.append(app.close)
        return app

    def configure_synced_app(self, text=MESSAGE_TOML):
        """Return the result of `configure_app`, installed and synced."""
        return install_and_backfill(self.configure_app(text))

    def run_cli(self, *arguments, **variables):
        """Run the CLI with additional environment `variables`, and return the completed process."""
        return subprocess.run(
            [COMMAND, *arguments],
            cwd=self.directory,
            env=self.variables | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )

    def start_process(self, *arguments, program=COMMAND):
        """Start `program` with its output piped, and return the process. `close` terminates it."""
        process = subprocess.Popen(
            [program, *arguments],
            cwd=self.directory,
            env=self.variables,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._cleanups += [process.communicate, process.terminate]
        return process

    def close(self):
        for close in reversed(self._cleanups):
            close()
