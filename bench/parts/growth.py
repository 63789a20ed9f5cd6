"""Measure costs that must stay flat: deep pages, an idle worker, counter updates and churn."""

import time

import psutil

from bench import corpus, interfaces
from bench.queries import QueryGenerator
from bench.servers import iter_batches
from bench.timing import (
    SUMMARY_COLUMNS,
    compute_percentile,
    measure_call,
    measure_systems,
    print_row,
    print_table_header,
    record_failure,
    summarize_sample,
    wait_until,
)

_PAGES = 10
_COUNTER_UPDATES = 1000
_ROWS_PER_TRANSACTION = 1000


def measure_deep_pages(run):
    generator, first, last = QueryGenerator(run), [], []
    for _ in range(max(5, run.options.queries // 4)):
        q = generator.draw_query("common").text.split()[0]
        actor, cursor, page_samples = run.rng.choice(run.users[max(corpus.WIDTHS)]), None, []
        while len(page_samples) < _PAGES and (cursor or not page_samples):
            started = time.perf_counter()
            page = run.app.search(q, actor=actor, cursor=cursor)
            page_samples.append((1000 * (time.perf_counter() - started), len(page.results)))
            cursor = page.next_cursor
        if len(page_samples) == _PAGES:
            first.append(page_samples[0])
            last.append(page_samples[-1])
    print_table_header(
        "One common word at the widest access, where there are ten pages", "Page", *SUMMARY_COLUMNS
    )
    print_row("First", *summarize_sample(first))
    print_row("Tenth", *summarize_sample(last))


def measure_idle_worker(run, worker):
    seconds = run.options.seconds
    time.sleep(seconds / 2)
    cpu_percent = psutil.Process(worker.pid).cpu_percent(interval=2 * seconds)
    print_table_header("An idle worker", "Seconds watched", "% of a core")
    print_row(f"{2 * seconds:g}", cpu_percent)


def measure_counter_updates(run):
    """Count outbox rows for an unread column, with a column that `source` reads as the control."""
    connection, outbox_count_sql = run.connection, "SELECT count(*) FROM sightline.outbox"
    print_table_header(
        "Updates of a channel's row", "Column", "Updates", "Changes queued for the index"
    )
    for column, change in (
        ("A counter", "posts = posts + 1"),
        ("`deleted_at`, which the surface reads", "deleted_at = clock_timestamp()"),
    ):
        with connection.transaction(force_rollback=True):
            connection.execute("ALTER TABLE channels ADD posts int NOT NULL DEFAULT 0")
            before = run.fetch_value(outbox_count_sql)
            for channel in range(_COUNTER_UPDATES):
                connection.execute(f"UPDATE channels SET {change} WHERE id = %s", [channel])
            print_row(column, _COUNTER_UPDATES, run.fetch_value(outbox_count_sql) - before)


def measure_searches(run):
    """Return the latency sample of a query set that is identical on every call."""
    run.rng.seed(run.options.seed)
    library, query_count = {"": interfaces.build_library_search(run.app)}, run.options.queries
    measure_systems(library, run.draw_searches(query_count // 10), run.rng)
    return measure_systems(library, run.draw_searches(query_count), run.rng)["all", ""]


def update_every_row(run):
    for keys in iter_batches(run.rng.sample(range(run.size), run.size), _ROWS_PER_TRANSACTION):
        run.connection.execute(
            "UPDATE messages SET body = body || ' 1' WHERE id = ANY(%s::int8[])", [keys]
        )
    timeout = 120 + 20 * run.backfill.seconds
    wait_until(lambda: not run.app.status().surfaces[0].pending, timeout, interval=0.25)


def measure_churn(run, baseline):
    print_table_header(
        "Every row updated once, in random order",
        "Index",
        *SUMMARY_COLUMNS,
        "p95 over the fresh one's",
    )
    print_row("Freshly backfilled", *summarize_sample(baseline), 1.0)
    seconds, _ = measure_call(update_every_row, run)
    run.flush_database()
    after = measure_searches(run)
    ratio = compute_percentile(after, 95) / compute_percentile(baseline, 95)
    print_row(
        f"After {run.size:,} updates, applied in {seconds:.0f} s", *summarize_sample(after), ratio
    )


def measure_second_size(run, baseline):
    def print_size(run, sample):
        megabytes = run.backfill.anonymous_memory, run.file_megabytes, run.table_megabytes
        print_row(f"{run.size:,}", run.backfill.seconds, *megabytes, *summarize_sample(sample))

    columns = ("Backfill s", "MB of anonymous memory", "MB of files", "MB in Postgres")
    print_table_header("Two sizes", "Messages", *columns, *SUMMARY_COLUMNS)
    print_size(run, baseline)
    with run.create_sibling(run.options.second_size) as second:
        second.backfill_index()
        print_size(second, measure_searches(second))


def measure_part(run):
    for step in (measure_deep_pages, measure_counter_updates):
        with record_failure(step.__name__):
            step(run)
    baseline = measure_searches(run)
    # A worker applies the updates, as in production: `sightline sync` would wait for the merges.
    with record_failure("the worker"), interfaces.run_worker(run.config) as worker:
        measure_idle_worker(run, worker)
        measure_churn(run, baseline)
    if run.options.second_size:
        measure_second_size(run, baseline)
