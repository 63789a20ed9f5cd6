"""Compare the backfill and search times of other surfaces with those of the chat table."""

import multiprocessing
import os
import time
import zlib
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

import tomlkit

from bench import corpus, judgments
from bench.queries import QueryGenerator
from bench.servers import iter_batches
from bench.shapes import catalog
from bench.shapes.deployment import deploy_shape
from bench.timing import (
    BLOCK_SIZE,
    SUMMARY_COLUMNS,
    compute_percentile,
    measure_call,
    print_row,
    print_table_header,
    record_failure,
    summarize_sample,
)
from sightline import Sightline

_CHAT = "chat"
_ROUND_COUNT = 6
_CONTENT_BATCH_SIZE = 4  # searches between two checks of the deadline
_COLUMNS = (*SUMMARY_COLUMNS, "Degraded", "p95 over the chat table's")


class ShapeSearcher:
    """Times the searches of `app`. With `shares_index`, other shapes install their rules too."""

    def __init__(self, name, app, shares_index=False):
        self._name, self._app, self._shares_index = name, app, shares_index
        self.samples, self.degraded_count = defaultdict(list), 0

    def prepare(self, searches):
        """Install this shape's access rule if necessary, and run `searches` without timing them."""
        if self._shares_index:
            self._app.install()
        for _, actor, q in searches:
            self._search(q, actor)

    def measure(self, searches):
        for width, actor, q in searches:
            seconds, page = measure_call(self._search, q, actor)
            self.degraded_count += bool(page.degraded)
            for group in (width, "all"):
                self.samples[group].append((1000 * seconds, len(page.results)))

    def summarize(self, baseline):
        """Return the cells for `_COLUMNS`. `baseline` is the chat table's searcher."""
        sample = self.samples["all"]
        ratio = compute_percentile(sample, 95) / compute_percentile(baseline.samples["all"], 95)
        return *summarize_sample(sample), self.degraded_count, ratio

    def _search(self, q, actor):
        if self._name == "owner":
            actor = zlib.crc32(f"{actor} {q}".encode()) % corpus.CHANNELS
        return self._app.search(q, actor=actor)


def open_access_shape(run, name, declare_shape):
    """Return an app on the chat table's index, with the access rule of `declare_shape`."""
    config = run.directory / f"{name}.toml"
    config.write_text(tomlkit.dumps(declare_shape(run.connection, run)))
    return Sightline.from_config(config)


def measure_interleaved(run, searchers):
    """Time the same searches on every shape, in blocks. A shape that fails is dropped."""
    remaining = list(searchers)
    warm_up = run.draw_searches(run.options.queries // 6)
    searches = run.draw_searches(run.options.queries)
    for block in iter_batches(searches, max(BLOCK_SIZE, len(searches) // _ROUND_COUNT)):
        order, remaining = run.rng.sample(remaining, len(remaining)), []
        for name in order:
            with record_failure(f"a search of the shape {name}"):
                searchers[name].prepare(warm_up)
                searchers[name].measure(block)
                remaining.append(name)
        warm_up = run.draw_searches(1)  # the first searches after `install` reload its records


def measure_message_shapes(run):
    """Print the table of the shapes that contain the chat corpus, and return the baseline."""
    with ExitStack() as stack:
        stack.callback(run.app.install)
        searchers = {_CHAT: ShapeSearcher(_CHAT, run.app, shares_index=True)}
        backfills = {_CHAT: run.backfill.seconds}
        for name in run.options.shapes:
            with record_failure(f"loading the shape {name}"):
                if declare_shape := catalog.ACCESS_SHAPES.get(name):
                    app = stack.enter_context(open_access_shape(run, name, declare_shape))
                    searchers[name] = ShapeSearcher(name, app, shares_index=True)
                elif load_shape := catalog.MESSAGE_SHAPES.get(name):
                    deployment = stack.enter_context(deploy_shape(run, name, load_shape))
                    searchers[name] = ShapeSearcher(name, deployment.app)
                    backfills[name] = deployment.backfill_seconds
        run.flush_database()
        measure_interleaved(run, searchers)
    widths = (f"p95 ms in {width} channels" for width in corpus.WIDTHS)
    print_table_header(
        "The chat corpus, on the same queries", "Shape", "Backfill s", *_COLUMNS, *widths
    )
    for name, searcher in searchers.items():
        print_row(
            name,
            backfills.get(name, "shared"),
            *searcher.summarize(searchers[_CHAT]),
            *(compute_percentile(searcher.samples[width], 95) for width in corpus.WIDTHS),
        )
    return searchers[_CHAT]


def measure_first_search(config, url, q):
    """Return the milliseconds and the result count of a process's first search."""
    os.environ["SIGHTLINE_DATABASE_URL"] = url
    with Sightline.from_config(config) as app:
        seconds, page = measure_call(lambda: app.search(q, actor=1))
    return 1000 * seconds, len(page.results)


def measure_content_shape(run, name, baseline):
    """Print the row of the shape `name`. Products are searched with their own queries."""
    searches = run.draw_searches(run.options.queries // 6)
    first_query = QueryGenerator(run).draw_query("common").text
    if name == "products":
        queries = [q for q, _ in judgments.read_judged_queries(run.options.products)]
        searches, first_query = [(None, 1, q) for q in queries], queries[0]
    with deploy_shape(run, name, catalog.CONTENT_SHAPES[name]) as deployment:
        run.flush_database()
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            first_search = pool.submit(
                measure_first_search, deployment.config, deployment.url, first_query
            ).result()
        searcher = ShapeSearcher(name, deployment.app)
        searcher.prepare(run.draw_searches(1))
        deadline = time.monotonic() + 2 * run.options.seconds
        for batch in iter_batches(searches, _CONTENT_BATCH_SIZE):
            searcher.measure(batch)
            if time.monotonic() > deadline:
                break
    print_row(name, deployment.backfill_seconds, *first_search, *searcher.summarize(baseline))


def measure_part(run):
    baseline = measure_message_shapes(run)
    if names := [name for name in run.options.shapes if name in catalog.CONTENT_SHAPES]:
        columns = ("Backfill s", "First search of a process, ms", "Its hits", *_COLUMNS)
        print_table_header("Other content", "Shape", *columns)
        for name in names:
            with record_failure(f"the shape {name}"):
                measure_content_shape(run, name, baseline)
