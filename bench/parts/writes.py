"""Measure trigger overhead on application writes, catch-up rate and indexing latency."""

from collections import defaultdict
from contextlib import contextmanager

from bench import corpus, freshness, interfaces, pgsync
from bench.sync_process import run_sync
from bench.timing import (
    SIGHTLINE,
    compute_percentile,
    measure_call,
    print_row,
    print_table_header,
    record_failure,
)

_ROUNDS = 20
_WARM_UP = 10
_ROWS_PER_TRANSACTION = 1000
_NEW_WORD = "zqxcaughtup"
# A lower bound for any outbox: no index, no fixed search_path and no migration handling.
_MINIMAL_TRIGGER = """
CREATE TABLE changed_keys (keys int8[]);
CREATE FUNCTION record_keys() RETURNS trigger LANGUAGE plpgsql AS
$$ BEGIN INSERT INTO changed_keys VALUES (ARRAY(SELECT id FROM new_rows)); RETURN NULL; END $$;
CREATE TRIGGER record_keys AFTER INSERT ON messages REFERENCING NEW TABLE AS new_rows
FOR EACH STATEMENT EXECUTE FUNCTION record_keys()
"""


@contextmanager
def disable_triggers(connection):
    triggers = "SELECT tgname FROM pg_trigger WHERE tgrelid = 'messages'::regclass"
    connection.execute("ALTER TABLE messages DISABLE TRIGGER USER")
    try:
        yield
    finally:
        for (name,) in connection.execute(triggers).fetchall():
            connection.execute(f"ALTER TABLE messages ENABLE ALWAYS TRIGGER {name}")


def measure_inserts(run):
    """Time single-row inserts for each trigger variant, in interleaved rounds on one table."""

    def insert_batch():
        messages = freshness.generate_messages(run, _WARM_UP + max(10, run.options.queries // 3))
        timings = [
            measure_call(connection.execute, freshness.INSERT, message) for message in messages
        ]
        return [(seconds * 1000, cursor.rowcount) for seconds, cursor in timings[_WARM_UP:]]

    def insert_without_triggers():
        with disable_triggers(connection):
            return insert_batch()

    def insert_with_minimal_trigger():
        with disable_triggers(connection):
            connection.execute(_MINIMAL_TRIGGER)
            try:
                return insert_batch()
            finally:
                connection.execute("DROP FUNCTION record_keys CASCADE; DROP TABLE changed_keys")

    variants = {
        "Without triggers": insert_without_triggers,
        "With triggers": insert_batch,
        "With a trigger that only stores the keys": insert_with_minimal_trigger,
    }
    columns = ("Table", "Rows", "p50 ms", "p95 ms", "Mean ms", "Mean over that without")
    print_table_header(
        "Single-row inserts, with the worker stopped", "`synchronous_commit`", *columns
    )
    with run.connect() as connection:
        try:
            for durable in ("on", "off"):
                connection.execute(f"SET synchronous_commit = {durable}")
                samples = defaultdict(list)
                for _ in range(min(_ROUNDS, run.options.queries)):
                    for name in run.rng.sample(list(variants), len(variants)):
                        samples[name] += variants[name]()
                means = {n: sum(ms for ms, _ in s) / len(s) for n, s in samples.items()}
                for name in variants:
                    times = (*(compute_percentile(samples[name], n) for n in (50, 95)), means[name])
                    rows = sum(count for _, count in samples[name])
                    ratio = means[name] / means["Without triggers"]
                    print_row(durable, name, rows, *(f"{ms:.3f}" for ms in times), ratio)
        finally:
            connection.execute("DELETE FROM messages WHERE id >= %s", [run.size])
    run.app.sync()


def update_messages(connection, rows):
    """Update `rows` messages and return a WAL position inside the last transaction."""
    for start in range(0, rows, _ROWS_PER_TRANSACTION):
        with connection.transaction():
            connection.execute(
                "UPDATE messages SET body = %s || ' ' || body WHERE id >= %s AND id < %s",
                [_NEW_WORD, start, min(rows, start + _ROWS_PER_TRANSACTION)],
            )
            [position] = connection.execute("SELECT pg_current_wal_insert_lsn()::text").fetchone()
    return position


def count_found_updates(run, rows):
    """Page through the updates that one user may see, and describe found against expected."""
    count_sql = (
        "SELECT count(*) FROM messages JOIN members USING (channel_id) WHERE user_id = %s "
        "AND id < %s AND author_id NOT IN (SELECT blocked_id FROM blocks WHERE user_id = %s)"
    )
    users = run.users[min(corpus.WIDTHS)]
    visible_count, actor = max(
        (run.fetch_value(count_sql, user, rows, user), user) for user in users
    )
    found_count, cursor = 0, None
    while True:
        page = run.app.search(f'"{_NEW_WORD}"', actor=actor, cursor=cursor, limit=50)
        found_count += len(page.results)
        if not (cursor := page.next_cursor):
            return f"{found_count} of {visible_count}, for one user"


def measure_catch_up(run):
    rows = min(run.options.changes, run.size)
    title = f"Catching up on {rows:,} edits, made {_ROWS_PER_TRANSACTION:,} to a transaction"
    print_table_header(
        title, "From the program's start", "Seconds", "Changes a second", "Edits found"
    )
    with record_failure("catching up by Sightline"):
        update_messages(run.connection, rows)
        seconds, _ = measure_call(run_sync, run.config)
        print_row(
            "`sightline sync`", seconds, round(rows / seconds), count_found_updates(run, rows)
        )
    if "OpenSearch" not in run.options.servers:
        return
    server = run.get_peer("OpenSearch").server
    with pgsync.prepare_replication(run, rows, server.address[0]) as (connection, catch_up):
        seconds, _ = measure_call(catch_up, update_messages(connection, rows))
    name = f"PGSync {pgsync.VERSION} into OpenSearch {server.get_version()}"
    print_row(name, seconds, round(rows / seconds), f"{server.count(_NEW_WORD)} of {rows}")


def measure_freshness(run):
    def print_system(name, rate, sample):
        found = f"{sum(hits > 0 for _, hits in sample)} of {len(sample)}"
        print_row(
            name, round(rate), *(round(compute_percentile(sample, n)) for n in (50, 99)), found
        )

    run.flush_database()
    title = f"Commit to searchable, at {freshness.WRITE_RATE:,} writes a second"
    print_table_header(title, "Contender", "Writes a second", "p50 ms", "p99 ms", "Probes found")
    with record_failure("commit to searchable in Sightline"), interfaces.run_worker(run.config):
        print_system(
            SIGHTLINE, *freshness.measure_lags(run, interfaces.build_library_query_search(run.app))
        )
    if "Meilisearch" not in run.options.servers:
        return
    peer = run.get_peer("Meilisearch")
    name = f"Meilisearch {peer.server.get_version()}"
    print_system(name, *freshness.measure_lags(run, peer.count_hits, peer.server.address))


def measure_part(run):
    run.load_peers()  # before the corpus changes
    for step in (measure_inserts, measure_catch_up, measure_freshness):
        with record_failure(step.__name__):
            step(run)
