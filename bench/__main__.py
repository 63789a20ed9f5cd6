"""make bench ARGS="--messages FILE": compare Sightline with its alternatives in one run."""

import argparse
import os
import platform
import random
import time
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import psutil

from bench import addresses
from bench.extensions import EXTENSIONS
from bench.parts import PARTS
from bench.run import Run
from bench.servers import SERVERS
from bench.shapes.catalog import SHAPES
from bench.timing import failures, record_failure
from sightline.demo.history import read_history


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("--messages", type=Path, required=True, help="chat history, as JSON lines")
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--servers", nargs="*", choices=SERVERS, default=list(SERVERS), help="the peers to load")
    add("--extensions", nargs="*", choices=EXTENSIONS, default=list(EXTENSIONS), help="for `peers`")
    add("--shapes", nargs="+", choices=SHAPES, help="by default all; `products` needs --products")
    add("--products", type=Path, metavar="DIRECTORY", help="the WANDS set, in BEIR's layout")
    add("--size", type=int, default=1_000_000)
    add("--second-size", type=int, help="`growth` also backfills and searches this many messages")
    add("--queries", type=int, default=600, help="per access width")
    add("--seconds", type=float, default=10, help="duration of each load; scales the timeouts")
    add("--changes", type=int, default=200_000, help="updates to catch up on, at most --size")
    add("--api-processes", type=int, default=os.cpu_count(), help="for a peer's API, besides 1")
    add("--plot", type=Path, metavar="FILE.svg", help="plot the results of `peers`")
    add("--seed", type=int, default=random.randrange(10**6))
    options = parser.parse_args()
    for name in ("size", "second_size", "queries", "seconds", "changes", "api_processes"):
        if (value := getattr(options, name)) is not None and value <= 0:
            parser.error(f"--{name.replace('_', '-')} must be above 0")
    for option, part in (("plot", "peers"), ("second_size", "growth")):
        if getattr(options, option) and part not in options.parts:
            parser.error(f"--{option.replace('_', '-')} needs the part `{part}`")
    if options.plot and not options.plot.parent.is_dir():
        parser.error(f"--plot: there is no directory {options.plot.parent}")
    if options.shapes is None:
        options.shapes = [name for name in SHAPES if name != "products" or options.products]
    if "products" in options.shapes and not (options.products and options.products.is_dir()):
        parser.error(f"the shape `products` needs a directory in --products: {options.products}")
    options.servers = addresses.select_available(options.servers)
    return options


def print_header(run):
    options, lines = run.options, Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    print(
        f"{options.size:,} messages, {options.queries} queries for each width, seed {options.seed}"
        f"\nSightline {version('sightline-search')}, "
        f"Postgres {run.connection.info.parameter_status('server_version')}, "
        f"tantivy {version('tantivy')}, Python {platform.python_version()}"
        f"\n{os.cpu_count()} cores of {next(models, platform.machine())}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GB of memory, "
        f"{platform.system()} {platform.release()}, load average {os.getloadavg()[0]:.1f}"
        f"\n\nBackfill: {run.backfill.seconds:.1f} s, {run.backfill.memory} MB of memory, "
        f"{run.file_megabytes} MB of index files",
        flush=True,
    )


def main():
    options = parse_options()
    with Run(options, list(read_history(options.messages)), options.size) as run:
        run.load()
        print_header(run)
        for part in (part for part in PARTS if part in options.parts):
            print(f"\n## {part}", flush=True)
            started = time.monotonic()
            run.rng.seed(f"{options.seed} {part}")  # independent of the other --parts
            with record_failure(part):
                import_module(f"bench.parts.{part}").measure_part(run)
            print(f"\n`{part}` took {time.monotonic() - started:.0f} s.", flush=True)
    if failures:
        raise SystemExit(f"Failed: {'; '.join(failures)}")


if __name__ == "__main__":
    main()
