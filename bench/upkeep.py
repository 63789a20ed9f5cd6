"""make bench-upkeep: measure erasures during a backfill and searches during a rebuild."""

import argparse
import os
import random
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg

from bench import corpus
from bench.interfaces import COMMAND
from sightline import Sightline, SightlineError
from sightline.demo.history import read_history
from sightline.demo.postgres import run_private_postgres

_ERASURE_INTERVAL = 0.05
_SEARCH_INTERVAL = 0.02


def run_during_command(command, config, interval, action):
    """Call `action` every `interval` seconds while `command` runs, and return its duration."""
    started = time.monotonic()
    with subprocess.Popen(
        [COMMAND, *command, "--config", config], stdout=subprocess.DEVNULL
    ) as process:
        while process.poll() is None:
            action()
            time.sleep(interval)
    if process.returncode:
        raise SystemExit(f"sightline {command[0]} failed")
    return time.monotonic() - started


def measure_erasures(app, connection, config, size, rng):
    def erase():
        # Skip startup and the final merges, during which the command accepts no job.
        if connection.execute("SELECT state FROM sightline.index").fetchone() == ("backfilling",):
            app.erase("message", rng.randrange(size), reason="gdpr")

    seconds = run_during_command(["sync"], config, _ERASURE_INTERVAL, erase)
    app.finish_erasures()
    entries = app.erasures(limit=10_000)
    durations = sorted(
        (entry.completed_at - entry.requested_at).total_seconds() for entry in entries
    )
    print(
        f"{len(durations)} erasures during a backfill of {seconds:.0f} s: "
        f"{format_distribution(durations, 's')}"
    )


def measure_searches(app, config, history, users, rng, command):
    durations, failure_count = [], 0

    def search():
        nonlocal failure_count
        started = time.perf_counter()
        try:
            page = app.search(corpus.draw_query(history, rng, bool), actor=rng.choice(users))
            failure_count += bool(page.degraded)
        except SightlineError:
            failure_count += 1
        durations.append(1000 * (time.perf_counter() - started))

    seconds = run_during_command(command, config, _SEARCH_INTERVAL, search)
    print(
        f"`{' '.join(command)}` took {seconds:.0f} s. Of {len(durations)} searches meanwhile, "
        f"{failure_count} failed or were degraded: {format_distribution(durations, 'ms')}"
    )


def format_distribution(values, unit):
    if len(values) < 2:
        return "too few to tell"
    quantiles = statistics.quantiles(values, n=100, method="inclusive")
    return f"p50 {quantiles[49]:.2f}, p99 {quantiles[98]:.2f}, max {max(values):.2f} {unit}"


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.upkeep", description=__doc__)
    parser.add_argument("--messages", type=Path, required=True, help="chat history, as JSON lines")
    parser.add_argument("--size", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    options = parser.parse_args()
    rng, history = random.Random(options.seed), list(read_history(options.messages))
    with (
        run_private_postgres(shared_buffers="2GB", max_wal_size="8GB") as postgres,
        psycopg.connect(postgres.get_url(), autocommit=True) as connection,
        tempfile.TemporaryDirectory() as directory,
    ):
        os.environ["SIGHTLINE_DATABASE_URL"] = postgres.get_url()
        users = corpus.load_corpus(connection, history, options.size, rng)[300]
        config = shutil.copy(Path(__file__).parent / "sightline.toml", directory)
        print(f"{options.size:,} messages, seed {options.seed}")
        with Sightline.from_config(config) as app:
            app.install()
            measure_erasures(app, connection, config, options.size, rng)
            measure_searches(app, config, history, users, rng, ["rebuild"])


if __name__ == "__main__":
    main()
