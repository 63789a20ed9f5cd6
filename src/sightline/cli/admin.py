"""The commands for status, erasure and index repair."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from sightline.cli import output
from sightline.cli.options import (
    DEFAULT_CONFIG,
    ConfigOption,
    JsonOption,
    KeyArgument,
    SurfaceArgument,
    open_app,
)
from sightline.errors import BadRequest, SightlineError

cli = typer.Typer()

OptionalKeyArgument = Annotated[str | None, typer.Argument(help="The document's key.")]
FilterOption = Annotated[
    str | None, typer.Option("--filter", metavar="NAME=VALUE", help="Select by filter, not by key.")
]
ActorOption = Annotated[str | None, typer.Option(help="The requester, recorded in the ledger.")]
CorrelationIdOption = Annotated[
    str | None, typer.Option(help="An id of your own, recorded in the ledger.")
]


@cli.command("sync")
def sync_indexes(config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """Backfill new surfaces, apply every pending change, and exit. It resumes if interrupted."""
    with open_app(config) as app, output.open_progress_bars() as progress:
        status = app.sync(progress)
    output.print_status(status, as_json)


@cli.command("status")
def print_status(config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """Show counts, lag and quarantine. Exits with 1 while there is an alert."""
    with open_app(config) as app:
        status = app.status()
    output.print_status(status, as_json)
    raise typer.Exit(1 if status.alerts else 0)


@cli.command("erase")
def erase_documents(
    surface: SurfaceArgument,
    reason: Annotated[str, typer.Option(help="deleted, redacted, gdpr or moderated.")],
    key: OptionalKeyArgument = None,
    filter_pair: FilterOption = None,
    actor: ActorOption = None,
    correlation_id: CorrelationIdOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Hide a document immediately, and erase it: sightline erase message 42 --reason gdpr"""
    name, value = _parse_filter(key, filter_pair)
    requester = {"actor": actor, "correlation_id": correlation_id}
    with open_app(config) as app:
        if key is None:
            document_count = app.erase_where(surface, name, value, reason=reason, **requester)
        else:
            document_count = app.erase(surface, key, reason=reason, **requester)
        with _report_committed("erasure"):
            app.finish_erasures()
    output.print_json({"erased": document_count}) if as_json else output.print_line(
        f"Documents erased: {document_count}."
    )


@cli.command("restore")
def restore_documents(
    surface: SurfaceArgument,
    key: OptionalKeyArgument = None,
    filter_pair: FilterOption = None,
    reason: Annotated[
        str | None, typer.Option(help="Selects the erasure; by default the document's own.")
    ] = None,
    actor: ActorOption = None,
    correlation_id: CorrelationIdOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Revoke one erasure of a document and its dependents, or of all that a filter matched."""
    name, value = _parse_filter(key, filter_pair)
    requester = {"actor": actor, "correlation_id": correlation_id}
    with open_app(config) as app:
        if key is None:
            document_count = app.restore_where(surface, name, value, reason=reason, **requester)
        else:
            document_count = app.restore(surface, key, reason=reason, **requester)
        with _report_committed("restore"):
            app.sync()
    output.print_json({"restored": document_count}) if as_json else output.print_line(
        f"Documents restored: {document_count}."
    )


def _parse_filter(key: str | None, filter_pair: str | None) -> tuple[str, str]:
    """Split NAME=VALUE. Raise `BadRequest` unless exactly one of the arguments is given."""
    name, equals, value = (filter_pair or "").partition("=")
    if (key is None) == (filter_pair is None) or (filter_pair is not None and not equals):
        raise BadRequest("give either a key or --filter NAME=VALUE.")
    return name, value


@contextmanager
def _report_committed(operation: str) -> Iterator[None]:
    """Prefix any `SightlineError` from the block with the fact that `operation` is committed."""
    try:
        yield
    except SightlineError as error:
        message = f"the {operation} is in force, but the index is not updated yet: {error.message}"
        raise type(error)(message, error.hint) from error


@cli.command("erasures")
def list_erasures(
    scrub: Annotated[
        bool, typer.Option("--scrub", help="First rewrite the index files to remove deleted text.")
    ] = False,
    surface: Annotated[str | None, typer.Option(help="List only this surface's entries.")] = None,
    key: Annotated[str | None, typer.Option(help="List only this key's entries.")] = None,
    only_open: Annotated[
        bool, typer.Option("--open", help="List only incomplete erasures.")
    ] = False,
    limit: Annotated[int, typer.Option(help="The maximum number of entries.")] = 100,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """List the entries of the erasure ledger, newest first."""
    with open_app(config) as app, output.open_progress_bars() as progress:
        if scrub:
            app.scrub(progress)
        entries = app.erasures(surface=surface, key=key, only_open=only_open, limit=limit)
    if as_json:
        output.print_json({"erasures": [entry.to_json() for entry in entries]})
        return
    for entry in entries:
        state = "scrubbed" if entry.scrubbed_at else "complete" if entry.completed_at else "open"
        requested_at = f"{entry.requested_at:%Y-%m-%d %H:%M:%S %Z}"
        target = f"{entry.filter}={entry.value!r}" if entry.filter else repr(entry.key)
        state = f"from {entry.lifted_reason}" if entry.lifted_reason else state
        output.print_line(f"{requested_at}  {entry.surface} {target}  {entry.reason}  {state}")
    if not entries:
        output.print_line("No erasures.")


@cli.command("reconcile")
def reconcile_indexes(
    full: Annotated[bool, typer.Option("--full", help="Compare every document.")] = False,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Compare recent changes and tombstones in Postgres with the indexes, and repair them."""
    with open_app(config) as app:
        results = app.reconcile(full=full)
    if as_json:
        output.print_json({"surfaces": [result._asdict() for result in results]})
        return
    for surface, compared, missing, stale, orphaned in results:
        repaired = f"{missing} missing, {stale} stale and {orphaned} orphaned"
        output.print_line(f"{surface}: compared {compared:,}; repaired {repaired}")


@cli.command("rebuild")
def rebuild_indexes(
    surface: Annotated[
        str | None, typer.Argument(help="The surface's name; by default, all.")
    ] = None,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Build a new index version while the current one serves, validate it and swap to it."""
    with open_app(config) as app, output.open_progress_bars() as progress:
        app.rebuild(surface, progress)
        output.print_status(app.status(), as_json)


@cli.command("rollback")
def rollback_index(
    surface: SurfaceArgument, config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False
) -> None:
    """Bring the previous version up to date, and swap back to it."""
    with open_app(config) as app:
        app.rollback(surface)
        output.print_status(app.status(), as_json)


@cli.command("quarantine")
def list_quarantined(
    retry: Annotated[
        bool, typer.Option("--retry", help="First retry them, and refused content.")
    ] = False,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """List the documents that are excluded from the index, with the cause."""
    with open_app(config) as app:
        if retry:
            app.retry_quarantine()
        documents = app.quarantine()
    if as_json:
        output.print_json({"quarantined": [document._asdict() for document in documents]})
        return
    for surface, key, cause in documents:
        output.print_line(f"{surface} {key!r}: {cause}")
    if not documents:
        output.print_line("Nothing is in quarantine.")


@cli.command("refusal")
def print_refusal(
    surface: SurfaceArgument,
    key: KeyArgument,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Print why a document's content is not searchable, as a message for its author."""
    with open_app(config) as app:
        reason = app.refusal(surface, key)
    output.print_json({"reason": reason}) if as_json else output.print_line(
        reason or "Nothing was refused."
    )


@cli.command("surfaces")
def list_surfaces(config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """List every declared surface, with its engines and notes."""
    with open_app(config) as app:
        summaries = app.surfaces()
    if as_json:
        output.print_json({"surfaces": [surface._asdict() for surface in summaries]})
        return
    for name, enabled, index_type, freshness, engines, notes in summaries:
        settings = (
            f"{index_type} on {' and '.join(engines)}, {freshness}" if enabled else "disabled"
        )
        output.print_line(f"{name}: {settings}\n    {' '.join(notes.split())}")
