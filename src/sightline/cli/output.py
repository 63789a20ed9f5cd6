"""Terminal output. Control characters in text from a database or a user are never printed."""

import html
import json
import logging
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import typer

from sightline.errors import BadConfig, quote_value, suggest_name

if TYPE_CHECKING:
    from sightline.admin.status import Status
    from sightline.postgres.status import BackfillProgress, SurfaceStatus
    from sightline.search.results import Citation, Facet, Page, Total
    from sightline.search.suggestions.results import Suggestions

_LOG_LEVELS = ("debug", "info", "warning", "error")
# Control characters, bidirectional overrides and lone surrogates.
_UNSAFE_CHARACTERS = re.compile(
    r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)


def replace_unsafe_characters(text: str) -> str:
    return _UNSAFE_CHARACTERS.sub("\ufffd", text)


def print_line(text: str) -> None:
    typer.echo(replace_unsafe_characters(text))


def print_error(text: str) -> None:
    typer.echo(replace_unsafe_characters(text), err=True)


def print_json(value: Any, err: bool = False) -> None:
    typer.echo(json.dumps(value, indent=2), err=err)


def print_json_text(text: str) -> None:
    """Print serialized JSON as UTF-8, escaping only the unsafe characters."""
    typer.echo(_UNSAFE_CHARACTERS.sub(lambda match: f"\\u{ord(match[0]):04x}", text).encode())


class _StderrHandler(logging.Handler):
    """A logging handler that replaces unsafe characters."""

    def emit(self, record: logging.LogRecord) -> None:
        print_error(self.format(record))


def configure_logging() -> None:
    """Send Sightline's log to stderr, from SIGHTLINE_LOG_LEVEL or else from level INFO."""
    level = os.environ.get("SIGHTLINE_LOG_LEVEL") or "info"
    if level.lower() not in _LOG_LEVELS:
        message = f"SIGHTLINE_LOG_LEVEL cannot be {quote_value(level)}."
        raise BadConfig(message, suggest_name(level, _LOG_LEVELS))
    log = logging.getLogger("sightline")
    log.handlers = [_StderrHandler()]
    log.setLevel(level.upper())
    # The pool would warn about each dead connection. Sightline logs an outage once.
    logging.getLogger("psycopg").setLevel(logging.ERROR)


def print_page(page: "Page", page_number: int | None) -> None:
    """Print the results and counts to stdout, and the next page and degraded reasons to stderr."""
    for result in page.results:
        timestamp = result.created_at and f"{result.created_at:%Y-%m-%d %H:%M}"
        heading = [f"{result.resource_type} {result.id}", result.title, timestamp, result.url]
        if result.partial:
            heading.append("(partial match)")
        if result.citation:
            heading[2:2] = _format_citation(result.citation)
        print_line("  ".join(_to_single_line(part).strip() for part in heading if part))
        segments = [
            _to_single_line(html.unescape(segment))
            for segment in re.split("</?mark>", result.safe_snippet)
        ]
        styled_segments = (
            typer.style(segment, bold=True) if index % 2 else segment
            for index, segment in enumerate(segments)
        )
        typer.echo("    " + "".join(styled_segments))
    if not page.results:
        print_line("No results.")
    if page.total:
        print_line(_format_total(page.total))
    for name, facet in (page.facets or {}).items():
        _print_facet(name, facet)
    if page.next_cursor and page_number:
        print_error(f"For more, use: --page {page_number + 1}")
    elif page.next_cursor:
        print_error(f"For more, add: --cursor {page.next_cursor}")
    _print_degraded_reasons(page.degraded)


def print_suggestions(suggestions: "Suggestions") -> None:
    """Print one suggestion per line to stdout, and the degraded reasons to stderr."""
    for suggestion in suggestions.suggestions:
        print_line(_to_single_line(suggestion.text))
    if not suggestions.suggestions:
        print_error("No suggestions.")
    _print_degraded_reasons(suggestions.degraded)


def _format_total(total: "Total") -> str:
    suffix = "+" if total.relation == "gte" else ""
    counts = ", ".join(f"{name} {count:,}" for name, count in total.by_type.items())
    return f"total: {total.value:,}{suffix}" + (f" ({counts})" if counts else "")


def _print_facet(name: str, facet: "Facet") -> None:
    """Print the bounds of `facet`, then each value as --filter takes it, with its label."""
    bounds = "" if facet.min is None else f" from {facet.min} to {facet.max}"
    print_line(f"{name}:{bounds}{'' if facet.exhaustive else ' (counts are lower bounds)'}")
    for item in facet.values:
        value = json.dumps(item.value) if isinstance(item.value, bool) else str(item.value)
        text = value if item.label is None else f"{item.label} ({value})"
        print_line(f"{item.count:>8,}  {_to_single_line(text)}")


def _print_degraded_reasons(degraded: list[str]) -> None:
    if "counts" in degraded:
        print_error("warning: counting stopped early, so the counts are lower bounds.")
    if "standby" in degraded:
        print_error("warning: results are from a standby, and may include deleted or revoked rows.")
    if reasons := [reason for reason in degraded if reason not in ("standby", "counts")]:
        hint = " `sightline sync` finishes the index." if "backfill" in reasons else ""
        print_error(f"warning: results may be missing ({', '.join(reasons)}).{hint}")


def print_status(status: "Status", as_json: bool) -> None:
    """Print counts to stdout, and quarantined documents, alerts and warnings to stderr."""
    if as_json:
        print_json(status.to_json())
        return
    for surface_status in status.surfaces:
        print_line(_format_surface_status(surface_status))
    if (erasures := status.erasures).open or erasures.completed or erasures.unscrubbed:
        print_line(
            f"erasures: {erasures.open:,} open, {erasures.completed:,} done in the last day "
            f"(p99 {erasures.p99_seconds:.1f} s, {erasures.late:,} late), "
            f"{erasures.unscrubbed:,} to be scrubbed"
        )
    for worker in status.workers:
        role = "leader" if worker.is_leader else "follower"
        print_line(
            f"worker {worker.pid} in {worker.location}: {role}, "
            f"up {timedelta(seconds=int(worker.uptime_seconds))}, "
            f"{worker.locked_documents:,} documents locked"
        )
    for surface, key, cause in status.quarantined:
        print_error(f"quarantined: {surface} {key!r}: {cause}")
    for alert in status.alerts:
        print_error(f"alert: {alert}")
    for warning in status.warnings:
        print_error(f"warning: {warning}")


@contextmanager
def open_progress_bars() -> Iterator[Callable[[list["BackfillProgress"]], None] | None]:
    """Yield a callback that draws one bar per backfill, or None if stderr is not a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    columns = (*progress.Progress.get_default_columns(), progress.MofNCompleteColumn())
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bars:
        tasks: dict[str, progress.TaskID] = {}

        def update_bars(backfills: list["BackfillProgress"]) -> None:
            for surface in tasks.keys() - {backfill.surface for backfill in backfills}:
                bars.remove_task(tasks.pop(surface))
            for surface, done, estimated in backfills:
                if surface not in tasks:
                    tasks[surface] = bars.add_task(f"Indexing {surface}")
                bars.update(tasks[surface], completed=done, total=estimated or None)

        yield update_bars


def _format_surface_status(status: "SurfaceStatus") -> str:
    """Return one line with the state, the document count and every nonzero detail."""
    build = status.building_version and f"building version {status.building_version}"
    state = status.state
    if status.waiting_for_worker:
        queued = f"version {status.building_version}" if status.building_version else "backfill"
        build = f"{queued} is waiting: no worker is running"
        state = "incomplete" if state == "backfilling" else state
    details = [
        state if status.available else "unavailable",
        f"{status.documents:,} documents",
        status.pending and f"{status.pending:,} changes pending for {status.lag_seconds:.1f} s",
        status.version > 1 and f"version {status.version}",
        build,
        status.rollback_version and f"version {status.rollback_version} kept for a rollback",
        status.failed_jobs and f"{status.failed_jobs:,} of {status.jobs:,} jobs failed",
        status.refused and f"{status.refused:,} with unread content",
        status.mismatched and f"{status.mismatched:,} repaired in the last day",
    ]
    return f"{status.surface}: {', '.join(map(str, filter(None, details)))}"


def _format_citation(citation: "Citation") -> list[str | None]:
    seconds, page = citation.start_seconds, citation.page
    return [
        citation.heading and f"§ {citation.heading}",
        None if page is None else f"page {page}",
        None if seconds is None else f"at {timedelta(seconds=int(seconds))}",
    ]


def _to_single_line(text: str) -> str:
    return replace_unsafe_characters(re.sub(r"\s+", " ", text))
