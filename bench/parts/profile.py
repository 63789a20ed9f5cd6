"""Break down the time of a search by module, and that of the backfill by thread."""

import signal
import time
from collections import Counter
from contextlib import contextmanager
from statistics import mean

from bench import interfaces
from bench.timing import measure_call, print_row, print_table_header

_SAMPLE_INTERVAL = 0.0002
_MODULE_COUNT = 15


def find_module(frame):
    """Return the innermost Sightline module on the stack of `frame`, or None.

    Time in `sightline.postgres` is attributed to its caller, which identifies the statement.
    """
    suffix = ""
    while frame:
        module = frame.f_globals.get("__name__", "")
        if module.startswith("sightline.postgres"):
            suffix = ", in Postgres"
        elif module.startswith("sightline."):
            return f"`{module.removeprefix('sightline.')}`{suffix}"
        frame = frame.f_back
    return None


@contextmanager
def sample_main_thread():
    """Yield a counter of the main thread's wall-clock seconds, by the result of `find_module`."""
    durations, sampled_at = Counter(), time.perf_counter()

    # A native call delays the handler, so each sample is weighted by the time since the last.
    def record_sample(signal_number, frame):
        nonlocal sampled_at
        previous, sampled_at = sampled_at, time.perf_counter()
        durations[find_module(frame)] += sampled_at - previous

    previous_handler = signal.signal(signal.SIGALRM, record_sample)
    signal.setitimer(signal.ITIMER_REAL, _SAMPLE_INTERVAL, _SAMPLE_INTERVAL)
    try:
        yield durations
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)


def profile_search(run):
    search = interfaces.build_library_search(run.app)
    for _, actor, q in run.draw_searches(run.options.queries // 10):
        search(q, actor)
    searches, profiles = run.draw_searches(run.options.queries), []
    with sample_main_thread() as durations:
        for _, actor, q in searches:
            durations.clear()
            seconds, _ = measure_call(search, q, actor)
            profiles.append((seconds, Counter(dict(durations))))
    profiles.sort(key=lambda profile: profile[0])
    decile_size = max(1, len(profiles) // 10)
    median_decile = profiles[len(profiles) // 2 - decile_size // 2 :][:decile_size]
    deciles = median_decile, profiles[-decile_size:]
    totals = sum((durations for decile in deciles for _, durations in decile), Counter())
    modules = [module for module, _ in totals.most_common() if module][:_MODULE_COUNT]

    def print_stage(label, get_seconds):
        print_row(label, *(1000.0 * mean(get_seconds(*p) for p in decile) for decile in deciles))

    print_table_header("A plain search, in ms", "Module", "The middle tenth", "The slowest tenth")
    for module in modules:
        print_stage(module, lambda _, durations, module=module: durations[module])
    print_stage("The rest", lambda seconds, durations: seconds - sum(durations[m] for m in modules))
    print_stage("All", lambda seconds, _: seconds)


def print_backfill_profile(backfill):
    print_table_header(f"The backfill, of {backfill.seconds:.1f} s", "Threads", "CPU seconds")
    for name, seconds in backfill.cpu_seconds_by_thread.most_common():
        print_row(name, seconds)
    other_seconds = backfill.machine_cpu_seconds - backfill.cpu_seconds_by_thread.total()
    print_row("Postgres, and the rest of the machine", other_seconds)
    print_row("All", backfill.machine_cpu_seconds)


def measure_part(run):
    profile_search(run)
    print_backfill_profile(run.backfill)
