"""Read judged data sets in BEIR's layout, and compute nDCG."""

import csv
import gzip
import json
from collections import defaultdict
from math import log2

NDCG_DEPTH = 10


def read_json_lines(path):
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return list(map(json.loads, lines))


def read_documents(directory):
    """Return the (id, title, text) of each document in `directory`."""
    documents = read_json_lines(directory / "corpus.jsonl.gz")
    return [(str(d["id"]), d["title"], d["text"]) for d in documents]


def load_documents(connection, documents):
    """Create the table `documents` from the result of `read_documents`."""
    connection.execute("CREATE TABLE documents (id text PRIMARY KEY, title text, text text)")
    with connection.cursor().copy("COPY documents FROM STDIN") as copy:
        for row in documents:
            copy.write_row(row)
    connection.execute("ANALYZE documents")


def read_judged_queries(directory):
    """Return the text of each query in `directory`, in file order, and its gains by document id."""
    gains = defaultdict(dict)
    with (directory / "qrels.tsv").open() as lines:
        for row in csv.DictReader(lines, delimiter="\t"):
            gains[row["query-id"]][row["corpus-id"]] = int(row["score"])
    queries = read_json_lines(directory / "queries.jsonl.gz")
    return [(query["text"], gains[str(query["id"])]) for query in queries]


def compute_ndcg(ranked_ids, gains):
    """Return the nDCG@10 of `ranked_ids` with linear `gains`, or 0 if no document is relevant."""
    ideal_dcg = _compute_dcg(sorted(gains.values(), reverse=True))
    return _compute_dcg([gains.get(key, 0) for key in ranked_ids]) / ideal_dcg if ideal_dcg else 0.0


def _compute_dcg(gains):
    return sum(gain / log2(rank + 1) for rank, gain in enumerate(gains[:NDCG_DEPTH], start=1))
