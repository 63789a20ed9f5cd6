"""Compare search latency with one erasure rule per message against an identical run with none."""

from pathlib import Path

from bench import corpus
from bench.timing import (
    SUMMARY_COLUMNS,
    compute_percentile,
    measure_call,
    measure_systems,
    print_row,
    print_table_header,
    summarize_sample,
)
from sightline import Sightline

_PARENT_SURFACE = """
[surface.channel]
notes = "Erased, but not searched."
"""
# The share of the erasures, and their call. The ids lie past the corpus, so both runs return the
# same results, and are spread over the whole B-tree.
_ERASURES = (
    (0.9, "sightline.erase('message', id, 'moderated')"),
    (0.05, "sightline.erase_where('message', 'fromUserIds', id, 'moderated')"),
    (0.05, "sightline.erase('channel', id, 'moderated')"),
)
_TRANSACTION_SIZE = 10_000


def add_erasures(run):
    for share, call in _ERASURES:
        total = round(share * run.size)
        for start in range(0, total, _TRANSACTION_SIZE):
            run.connection.execute(
                f"SELECT count({call}) FROM generate_series(%s::int, %s::int) n, "
                "LATERAL (SELECT (100000000 + n * 7919::int8 %% 899999963)::text) erased(id)",
                [start + 1, min(total, start + _TRANSACTION_SIZE)],
            )


def count_results(app):
    return lambda q, actor: len(app.search(q, actor=actor).results)


def measure_part(run):
    with run.create_sibling(run.size) as erased:
        erased.app.sync()
        config = Path(erased.config)
        declared = config.read_text().replace(
            'key = "id"', 'key = "id"\nerase_with = { channel = "channel_id" }'
        )
        config.write_text(declared + _PARENT_SURFACE)
        app = erased.enter_context(Sightline.from_config(config))
        app.install()
        erase_seconds, _ = measure_call(add_erasures, erased)
        erased.flush_database()
        count = erased.fetch_value("SELECT count(*) FROM sightline.erasure_rule")
        systems = {"None": count_results(run.app), f"{count:,}": count_results(app)}
        measure_systems(systems, run.draw_searches(run.options.queries // 10), run.rng)
        samples = measure_systems(systems, run.draw_searches(run.options.queries), run.rng)
    print_table_header(
        "Standing erasures",
        "Channels seen",
        "Erasures",
        *SUMMARY_COLUMNS,
        "p95 over that with none",
    )
    for width in (*corpus.WIDTHS, "all"):
        for name in systems:
            ratio = compute_percentile(samples[width, name], 95) / compute_percentile(
                samples[width, "None"], 95
            )
            print_row(width, name, *summarize_sample(samples[width, name]), ratio)
    print(f"\nStored in {erase_seconds:.0f} s.")
