"""The long-running commands, and `token`, which creates credentials for them."""

import os
import signal
import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sightline.cli import output
from sightline.cli.options import (
    DEFAULT_CONFIG,
    ConfigOption,
    open_app,
)
from sightline.errors import BadToken

if TYPE_CHECKING:
    from fastapi import FastAPI

    from sightline.app import Sightline
    from sightline.web.shared_state import SharedState

cli = typer.Typer()


@cli.command("worker")
def run_worker(config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Apply changes until stopped. Waits for Postgres if it is down or starting."""
    with suppress(KeyboardInterrupt), open_app(config) as app, ExitStack() as stack:
        _start_worker(app, stack)
        output.print_line("The worker is running.")
        while True:
            time.sleep(1)  # A signal delivered to another thread does not interrupt a sleep.


@cli.command("serve")
def serve_http(
    config: ConfigOption = DEFAULT_CONFIG,
    host: Annotated[
        str | None, typer.Option(help="The address to listen on; by default http.host, 127.0.0.1.")
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help="By default http.port, 8000. 0 selects a free port."),
    ] = None,
    with_worker: Annotated[
        bool, typer.Option("--worker/--no-worker", help="Also run a worker.")
    ] = True,
    processes: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=256,
            envvar="SIGHTLINE_PROCESSES",
            help="The number of serving processes; by default one for each core, up to 4.",
        ),
    ] = None,
) -> None:
    """Serve the HTTP API and MCP. Needs SIGHTLINE_JWT_SECRET or auth.jwks_url."""
    from sightline.app import Sightline, read_constructor_arguments
    from sightline.web import server
    from sightline.web.api import create_api
    from sightline.web.supervisor import get_default_process_count, serve_in_processes

    processes = processes or get_default_process_count()
    # The file is read once, so every child process, including a replacement, has the same rules.
    arguments = read_constructor_arguments(config)
    with suppress(KeyboardInterrupt), Sightline(**arguments) as app:
        host = app.http.host if host is None else host
        port = app.http.port if port is None else port
        api = create_api(app)
        app.wait_for_database()
        with server.open_listener(host, port) as listener, ExitStack() as stack:
            if with_worker:
                _start_worker(app, stack)
            output.print_line(f"Listening on {server.get_url(listener)}")
            if processes == 1:
                server.serve(api, listener)
            else:
                serve_in_processes(partial(_create_child_api, arguments), listener, processes)


@cli.command("mcp")
def serve_mcp(config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Serve MCP on standard input and output, as the user of SIGHTLINE_TOKEN."""
    if not (token := os.environ.get("SIGHTLINE_TOKEN", "").strip()):
        raise BadToken("SIGHTLINE_TOKEN is not set.", "`sightline token USER` prints one.")
    import asyncio

    from sightline.web.mcp.transports import serve_stdio
    from sightline.web.tokens import Tokens

    # Unwinding the stack would block on the thread that reads standard input.
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.SIG_DFL)
    with open_app(config) as app:
        asyncio.run(serve_stdio(app, Tokens(app.auth), token))


@cli.command("token")
def print_token(
    user: Annotated[str, typer.Argument(help="The user's id.")],
    config: ConfigOption = DEFAULT_CONFIG,
    admin: Annotated[bool, typer.Option("--admin", help="Add the admin claim.")] = False,
    tenant: Annotated[
        str | None, typer.Option(metavar="ID", help="Allow managing this tenant's synonyms.")
    ] = None,
    minutes: Annotated[int, typer.Option(min=1, max=1440, help="The token's lifetime.")] = 15,
) -> None:
    """Print a short-lived JWT for testing, signed with SIGHTLINE_JWT_SECRET."""
    from sightline.config.loader import read_config
    from sightline.web.permissions import build_claims
    from sightline.web.tokens import Tokens

    claims = build_claims(admin, tenant)
    output.print_line(Tokens(read_config(config).auth).issue(user, minutes, claims))


@cli.command("demo")
def serve_demo(
    messages: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also load this chat history (JSON lines).")
    ] = None,
    config: Annotated[
        Path, typer.Option(metavar="FILE", help="Where the demo writes its declarations.")
    ] = Path(".sightline-demo/sightline.toml"),
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="By default 8000, if it is free.")
    ] = None,
) -> None:
    """Run the community example on a private Postgres, until stopped."""
    from sightline.demo.community import run_demo

    with suppress(KeyboardInterrupt):
        run_demo(config, messages, port, output.print_line, output.open_progress_bars)


def _start_worker(app: "Sightline", stack: ExitStack) -> None:
    """Start a worker once Postgres is available. It stops when `stack` closes."""
    from sightline.postgres.startup import retry_until_available

    retry_until_available(lambda: stack.enter_context(app.worker()))


def _create_child_api(arguments: dict[str, Any], shared_state: "SharedState") -> "FastAPI":
    """Return the application of one child process, for `Sightline(**arguments)`."""
    from sightline.app import Sightline
    from sightline.web.api import build_api
    from sightline.web.tokens import Tokens

    output.configure_logging()
    app = Sightline(**arguments)
    return build_api(app, Tokens(app.auth), shared_state)
