"""Loads examples/community into a temporary database, and serves it."""

import os
import shlex
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from socket import socket

import psycopg

from sightline.app import Sightline
from sightline.config.overrides import list_override_variables
from sightline.demo.configuration import disable_vectors_without_model, write_temporary_config
from sightline.demo.controls import create_control_router
from sightline.demo.history import read_history
from sightline.demo.postgres import run_private_postgres
from sightline.demo.scenario import Scenario
from sightline.demo.tokens import TOKEN_MINUTES, DemoTokens
from sightline.errors import BadConfig
from sightline.postgres.status import BackfillProgress
from sightline.web import server
from sightline.web.api import create_api
from sightline.web.pages import create_static_router

ProgressBars = Callable[[], AbstractContextManager[Callable[[list[BackfillProgress]], None] | None]]

_EXAMPLE_DIRECTORY = Path(__file__).parent / "example"
_DEFAULT_PORT = 8000
_WELCOME_TOKEN_COUNT = 3


def read_example_file(name: str) -> str:
    return (_EXAMPLE_DIRECTORY / name).read_text(encoding="utf-8")


def load_example(url: str, messages: Path | None = None) -> None:
    """Create and seed the example's tables at `url`, and import the history file `messages`."""
    with psycopg.connect(url) as connection:
        connection.execute(read_example_file("schema.sql").encode())
        connection.execute(read_example_file("seed.sql").encode())
        if messages is not None:
            connection.execute(
                "CREATE TEMPORARY TABLE history (line bigint GENERATED ALWAYS AS IDENTITY, "
                "channel text, author text, at timestamptz, text text)"
            )
            with connection.cursor().copy(
                "COPY history (channel, author, at, text) FROM STDIN"
            ) as copy:
                for message in read_history(messages):
                    copy.write_row(message)
            connection.execute(read_example_file("history.sql").encode())
        connection.execute("ANALYZE")


def run_demo(
    config: Path,
    messages: Path | None,
    port: int | None,
    print_line: Callable[[str], None],
    open_progress_bars: ProgressBars,
) -> None:
    """Serve the demo until interrupted, then remove its database, indexes and `config` file."""
    # Overrides would install the demo in another database, index directory or engine server.
    unset_arguments = []
    for variable in list_override_variables():
        del os.environ[variable]
        unset_arguments += ["-u", variable]
    env_prefix = f"env {shlex.join(unset_arguments)} " if unset_arguments else ""
    tokens = DemoTokens()
    with (
        _open_listener(port) as listener,
        run_private_postgres(fsync="off", shared_buffers="256MB") as postgres,
        write_temporary_config(
            config, postgres.get_url(), read_example_file("sightline.toml")
        ) as config,
        ExitStack() as stack,
    ):
        print_line("Loading the example...")
        warning = disable_vectors_without_model(config)
        app = stack.enter_context(Sightline.from_config(config))
        load_example(postgres.get_url(), messages)
        app.install()
        with open_progress_bars() as progress:
            document_count = sum(surface.documents for surface in app.sync(progress).surfaces)
        welcome = read_example_file("welcome.txt").format(
            documents=document_count,
            warning=f"\n{warning}\n" if warning else "",
            address=server.get_url(listener),
            database=postgres.get_url(),
            search=env_prefix + shlex.join([sys.argv[0], "search", "--config", str(config)]),
            token=[tokens.issue(str(user), TOKEN_MINUTES) for user in range(_WELCOME_TOKEN_COUNT)],
        )
        scenario = Scenario(postgres.get_url(), read_example_file("scenario.toml"))
        page_router = create_static_router(
            {"/": _EXAMPLE_DIRECTORY / "demo.html"}, "/demo", _EXAMPLE_DIRECTORY / "static"
        )
        api = create_api(app, tokens)
        # Inserted first, so that the demo's page overrides the search page at /.
        api.router.routes[:0] = [
            *page_router.routes,
            *create_control_router(app, scenario, tokens, warning).routes,
        ]
        with app.worker():
            print_line(welcome)
            server.serve(api, listener)


def _open_listener(port: int | None) -> socket:
    """Listen on `port`. If it is None, use the default port, or any if that is taken."""
    if port is None:
        with suppress(BadConfig):
            return server.open_listener("127.0.0.1", _DEFAULT_PORT)
    return server.open_listener("127.0.0.1", port or 0)
