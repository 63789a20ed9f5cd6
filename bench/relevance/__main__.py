"""make bench-relevance ARGS="--data DIRECTORY": compare nDCG@10 with default settings."""

import argparse
import tempfile
from pathlib import Path
from statistics import fmean

from bench import addresses, judgments
from bench.relevance.bootstrap import compute_ratio_interval
from bench.relevance.systems import BM25, SYSTEMS
from bench.timing import print_row, print_table_header

_HALVES = {"tuning": slice(0, None, 2), "reported": slice(1, None, 2)}


def measure_set(name, options):
    """Print the table of the judged set in the subdirectory `name` of `options.data`."""
    documents = judgments.read_documents(options.data / name)
    queries = judgments.read_judged_queries(options.data / name)[_HALVES[options.half]]
    scores, empty_shares = {}, {}
    for system in options.systems:
        with tempfile.TemporaryDirectory() as directory:
            for label, search in SYSTEMS[system](documents, Path(directory)):
                rankings = [(search(q), gains) for q, gains in queries]
                scores[label] = [judgments.compute_ndcg(*ranking) for ranking in rankings]
                empty_shares[label] = fmean(not ranked_ids for ranked_ids, _ in rankings)
    baseline = max((scores[label] for label in scores if BM25 in label), key=sum, default=None)
    print_table_header(
        f"{name}: {len(documents):,} documents, {len(queries)} queries of the {options.half} half",
        *("Contender", "nDCG@10", "Queries with no result", "Over the better BM25 (95% interval)"),
    )
    for label, values in scores.items():
        ratio = "-"
        if baseline:
            ratio = "{:.3f} ({:.3f} to {:.3f})".format(*compute_ratio_interval(values, baseline))
        print_row(label, f"{fmean(values):.3f}", f"{empty_shares[label]:.1%}", ratio)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.relevance", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="has a subdirectory for each set")
    add("--sets", nargs="+", default=["wands", "scifact"], help="subdirectories in BEIR's layout")
    add("--half", choices=_HALVES, default="reported", help="tuning is queries 0, 2, 4, ...")
    add("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    options = parser.parse_args()
    for name in options.sets:
        if not (options.data / name).is_dir():
            parser.error(f"--sets: there is no directory {options.data / name}")
    options.systems = addresses.select_available(options.systems)
    for name in options.sets:
        measure_set(name, options)


if __name__ == "__main__":
    main()
