"""Load the judged sets: documents, queries, and the metrics of each query's results."""

import json
from typing import NamedTuple

from bench.judgments import compute_ndcg, read_documents, read_json_lines, read_judged_queries

_EARLIEST_SECONDS = 10
# QMSum has no times, so each turn lasts one second. A citation may be this many turns early.
_EARLIEST_TURNS = 2


class JudgedSet(NamedTuple):
    format: str
    documents: list  # id, title, content
    questions: list  # text, and a function from [(id, start)] to its metrics
    measures: tuple


def _select_half(ids, half):
    """Return the `half` of `ids`. Ranking weights were tuned on "tune"."""
    ordered = sorted(set(ids), key=str)
    return set({"tune": ordered[::2], "test": ordered[1::2], "all": ordered}[half])


def _build_moment_metric(document, spans, tolerance):
    def compute_metrics(results):
        hits = [
            key == str(document)
            and start is not None
            and any(a - tolerance <= start <= b for a, b in spans)
            for key, start in results
        ]
        return any(hits[:1]), any(hits[:5]), [key for key, _ in results[:1]] == [str(document)]

    return compute_metrics


_MOMENT_MEASURES = ("Moment first", "In the top 5", "Document first")


def load_tutorialvqa(directory, half):
    """Load all videos, with the questions about one `half` of them."""
    videos = read_json_lines(directory / "videos.jsonl.gz")
    queried_videos = _select_half([video["id"] for video in videos], half)
    return JudgedSet(
        "segments",
        [(str(v["id"]), v["title"], json.dumps(v["segments"])) for v in videos],
        [
            (
                q["text"],
                _build_moment_metric(q["video"], [(q["start"], q["end"])], _EARLIEST_SECONDS),
            )
            for q in read_json_lines(directory / "queries.jsonl.gz")
            if q["video"] in queried_videos
        ],
        _MOMENT_MEASURES,
    )


def load_qmsum(directory, half):
    def encode_segments(turns):
        return json.dumps(
            [
                {"start": n, "end": n + 1, "text": f"{turn['speaker']}: {turn['text']}"}
                for n, turn in enumerate(turns)
            ]
        )

    return JudgedSet(
        "segments",
        [
            (str(m["id"]), None, encode_segments(m["turns"]))
            for m in read_json_lines(directory / "meetings.jsonl.gz")
        ],
        [
            (q["text"], _build_moment_metric(q["meeting"], q["spans"], _EARLIEST_TURNS))
            for q in read_json_lines(directory / "queries.jsonl.gz")
        ],
        _MOMENT_MEASURES,
    )


def load_scifact(directory, half):
    def build_ndcg_metric(gains):
        return lambda results: (compute_ndcg([key for key, _ in results], gains),)

    return JudgedSet(
        "text",
        read_documents(directory),
        [(text, build_ndcg_metric(gains)) for text, gains in read_judged_queries(directory)],
        ("nDCG@10",),
    )


SETS = {"tutorialvqa": load_tutorialvqa, "scifact": load_scifact, "qmsum": load_qmsum}
