"""Time interleaved systems and print tables. A failure is reported and the run continues."""

import statistics
import time
import traceback
from collections import defaultdict
from contextlib import contextmanager

import psutil

SIGHTLINE = "Sightline"
SUMMARY_COLUMNS = ("Queries", "p50 ms", "p95 ms", "Mean hits")
BLOCK_SIZE = 60

failures = []


@contextmanager
def record_failure(description):
    try:
        yield
    except (Exception, SystemExit) as error:
        failures.append(description)
        traceback.print_exc()
        print(f"\nFAILED: {description}: {type(error).__name__}", flush=True)


def measure_call(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def get_machine_cpu_seconds():
    times = psutil.cpu_times()
    return times.user + times.nice + times.system + times.softirq


def wait_until(condition, timeout, interval=0.05):
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting after {timeout:.0f} s")
        time.sleep(interval)


def measure_systems(systems, queries, rng):
    """Return (milliseconds, hits) samples by (width, system).

    Systems alternate per block of queries, in random order. Alternating per query would measure
    CPU cache refills.
    """
    samples = defaultdict(list)
    for start in range(0, len(queries), BLOCK_SIZE):
        for name in rng.sample(list(systems), len(systems)):
            for width, actor, q in queries[start : start + BLOCK_SIZE]:
                seconds, hits = measure_call(systems[name], q, actor)
                for group in (width, "all"):
                    samples[group, name].append((seconds * 1000, hits))
    return samples


def measure_until_timeout(systems, queries, rng, timeout):
    """Like `measure_systems`, but start no block after `timeout`, and drop a failing system."""
    samples, deadline = defaultdict(list), time.monotonic() + timeout
    remaining = list(systems)
    for start in range(0, len(queries), BLOCK_SIZE):
        order, remaining = rng.sample(remaining, len(remaining)), []
        for name in order:
            with record_failure(f"a search by {name}"):
                block = measure_systems(
                    {name: systems[name]}, queries[start : start + BLOCK_SIZE], rng
                )
                for key, sample in block.items():
                    samples[key] += sample
                remaining.append(name)
        if time.monotonic() > deadline:
            break
    return samples


def compute_percentile(sample, rank):
    times = [ms for ms, _ in sample]
    if len(times) < 2:
        return times[0] if times else float("nan")
    return statistics.quantiles(times, n=100, method="inclusive")[rank - 1]


def format_mean_hits(sample):
    return f"{statistics.mean(hits for _, hits in sample):.1f}" if sample else "-"


def summarize_sample(sample):
    """Return the cells for `SUMMARY_COLUMNS`."""
    return (
        len(sample),
        compute_percentile(sample, 50),
        compute_percentile(sample, 95),
        format_mean_hits(sample),
    )


def print_table_header(title, *columns):
    print(f"\n{title}\n")
    print_row(*columns)
    print("|---" * len(columns) + "|", flush=True)


def print_row(*cells):
    texts = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)
