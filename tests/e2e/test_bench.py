"""Run the benchmarks at a tiny size, and check that their tables are plausible."""

import gzip
import json
import os
import random
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest

from bench import dictionary, timing
from bench.addresses import URL_VARIABLES
from bench.extensions import EXTENSIONS
from bench.queries import Query
from bench.servers import OpenSearch
from tests.support.paths import REPOSITORY_ROOT

EQUIVALENT_SHAPES = ["no_version", "row_security", "uuid_keys"]
KINDS = ("rare", "common", "phrase", "prefix", "typo", "filter")
TEXTS = ["mount the disk", "check the cable", "reboot laptop"]


@pytest.fixture
def judged_set(tmp_path):
    """A directory in the layout of WANDS. Only the odd queries have a matching document."""
    directory = tmp_path / "products"
    directory.mkdir()
    attributes = {"text": "In stock.", "class": "Parts", "category": "Computers", "rating": 4.5}
    for name, records in {
        "corpus": [{"id": n, "title": text} | attributes for n, text in enumerate(TEXTS)],
        "queries": [{"id": n, "text": q} for n, q in enumerate(["zoo", "disk", "yak", "cable"])],
    }.items():
        lines = "\n".join(map(json.dumps, records))
        (directory / f"{name}.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    (directory / "qrels.tsv").write_text("query-id\tcorpus-id\tscore\n1\t0\t2\n3\t1\t1\n3\t2\t2\n")
    return directory


def run_module(module, *arguments):
    command = [sys.executable, "-m", module, *arguments]
    process = subprocess.run(command, cwd=REPOSITORY_ROOT, text=True, stdout=subprocess.PIPE)
    print(process.stdout)  # pytest shows it if the test fails
    process.check_returncode()
    return process.stdout


def run_benchmark(tmp_path, module, *arguments):
    """Run the benchmark `module` on a generated history, and return its output."""
    history = tmp_path / "chat.jsonl"
    history.write_text(
        "\n".join(
            json.dumps({"channel": "c", "author": f"a{n}", "at": "2020-01-01T00:00Z", "text": text})
            for n, text in enumerate(TEXTS * 20)
        )
    )
    return run_module(module, "--messages", history, "--size=3000", *arguments)


def parse_tables(output, part=None):
    """Return the tables of `part`, or all. Each is a list of rows, and a row a dict by column."""
    section = output.split(f"## {part}\n")[1].split("\n## ")[0] if part else output
    parsed_tables = []
    for block in re.findall(r"(?:^\|.*\n)+", section, re.MULTILINE):
        columns, _, *rows = (line[2:-2].split(" | ") for line in block.splitlines())
        parsed_tables.append([dict(zip(columns, cells, strict=True)) for cells in rows])
    return parsed_tables


def has_similar_hit_counts(rows):
    """Allow for short pages: a peer's recheck drops the tenth of the authors who are blocked."""
    hits = [float(row["Mean hits"]) for row in rows]
    return min(hits) >= 0.7 * max(hits)


def get_mean_hits(rows, kind):
    return {row["Contender"]: float(row["Mean hits"]) for row in rows if row["Kind"] == kind}


def test_every_part_runs_and_all_systems_return_similar_hits(
    tmp_path, judged_set, benchmark_meilisearch
):
    plot = tmp_path / "peers.svg"
    output = run_benchmark(
        tmp_path,
        "bench",
        *("--queries=5", "--seconds=0.1", "--second-size=100", "--api-processes=1", "--seed=1"),
        *("--servers=Meilisearch", f"--plot={plot}", f"--products={judged_set}"),
        *("--shapes", *EQUIVALENT_SHAPES, "owner", "community", "products", "long_chunks"),
    )

    plain, _with_stop_words = parse_tables(output, "gin")
    [hits] = {row["Mean hits"] for row in plain if row["Channels seen"] == "all"}
    assert float(hits) > 0
    assert "A dictionary of 3,000 entries" in output

    counts, sorts = parse_tables(output, "counts")
    totals = [row["Mean total"] for row in counts if row["Channels seen"] == "all"]
    assert len(totals) == 6 and len(set(totals)) == 1 and float(totals[0]) > 0
    hits = {(row["Kind"], row["Request"]): float(row["Mean hits"]) for row in sorts}
    sorted_hits = {hits["plain", f"Sorted by {sort}"] for sort in ("newest", "oldest", "likes")}
    assert sorted_hits == {hits["plain", "A plain search"]}
    assert min(hits["prefix", "Suggestions"], hits["typo", "Suggestions"]) > 0

    loads, plain, all_words, by_kind = parse_tables(output, "peers")
    assert [len(table) for table in (loads, plain, all_words, by_kind)] == [3, 4 * 4, 4 * 4, 6 * 4]
    assert "pg_search is left out: BENCH_PG_SEARCH_URL is not set." in output
    for width in ("20", "300", "3000"):
        assert has_similar_hit_counts(row for row in all_words if row["Channels seen"] == width)
    for kind in KINDS:
        hits = get_mean_hits(by_kind, kind)
        assert min(hits["Sightline"], hits["Meilisearch"]) > 0
    assert "Meilisearch" in plot.read_text()

    single_client, concurrent = parse_tables(output, "http")
    assert single_client[0]["Mean hits"] == single_client[1]["Mean hits"]
    assert has_similar_hit_counts(single_client[:3])
    assert all(float(row["Mean hits"]) > 0 for row in single_client + concurrent)
    assert [row["Errors"] for row in concurrent] == ["0"] * 2
    assert "Sightline's rate over the best with Meilisearch" in output

    assert [row["Documents"] for row in parse_tables(output, "backfill")[0]] == ["3000"] * 2

    modules, threads = parse_tables(output, "profile")
    assert any(row["Module"].endswith("in Postgres") for row in modules)
    assert 0 < float(threads[0]["CPU seconds"]) <= float(threads[-1]["CPU seconds"])

    pages, counter, _, churn, sizes = parse_tables(output, "growth")
    assert [row["Mean hits"] for row in pages] == ["20.0"] * 2
    assert [row["Changes queued for the index"] for row in counter] == ["0", "1000"]
    assert churn[0]["Mean hits"] == churn[1]["Mean hits"]
    assert [row["Messages"] for row in sizes] == ["3,000", "100"]

    inserts, catch_up, lags = parse_tables(output, "writes")
    assert [row["Rows"] for row in inserts] == ["50"] * 6
    counts = [row["Edits found"] for row in catch_up] + [row["Probes found"] for row in lags]
    assert [bool(re.match(r"([1-9]\d*) of \1\b", count)) for count in counts] == [True] * 3

    messages, content = parse_tables(output, "shapes")
    hits = {row["Shape"]: float(row["Mean hits"]) for row in messages + content}
    assert {hits[shape] for shape in EQUIVALENT_SHAPES} == {hits["chat"]}
    assert min(hits["chat"], hits["community"]) > 0 and hits["owner"] < hits["chat"]
    assert (hits["products"], hits["long_chunks"]) == (0.5, 20)
    assert {row["Degraded"] for row in messages + content} == {"0"}


def test_opensearch_peer_matches_each_kind_of_query_within_the_scope(benchmark_opensearch):
    documents = [
        {"id": n, "body": text, "channel_id": n // 3, "author_id": n}
        for n, text in enumerate(TEXTS * 2)
    ]
    with OpenSearch.run_server(None) as server:
        server.load(documents)
        for query, expected in [
            (Query("disk"), {0}),
            (Query("disk cable"), set()),
            (Query("disk cable zoo"), {0, 1}),
            (Query("disk cable zoo", author=1), {1}),
            (Query('"reboot laptop"'), {2}),
            (Query('"laptop reboot"'), set()),
            (Query("lap"), {2}),
            (Query("laptap"), {2}),
            (Query("lap", whole_words=True), set()),
        ]:
            snippets = server.search(query, server.build_scope_filter([0]), 20)
            assert set(snippets) == expected, query


@pytest.mark.parametrize("name", EXTENSIONS)
def test_extension_returns_the_same_hits_as_gin(tmp_path, name):
    if URL_VARIABLES[name] not in os.environ:
        pytest.skip(f"{URL_VARIABLES[name]} is not set")
    options = ("--parts=peers", "--servers", f"--extensions={name}", "--queries=30", "--seed=1")
    *_, by_kind = parse_tables(run_benchmark(tmp_path, "bench", *options), "peers")
    for kind in KINDS:
        hits = get_mean_hits(by_kind, kind)
        # pg_search does not refill a page after its recheck.
        expected = pytest.approx(hits["GIN, whole words only"], rel=0.1)
        assert hits[f"{name}, whole words only"] == expected, kind
        assert hits.get(name, hits["Sightline"]) == pytest.approx(hits["Sightline"], rel=0.1), kind


def test_every_system_gets_the_expected_ndcg(
    tmp_path, judged_set, benchmark_opensearch, benchmark_meilisearch
):
    output = run_module("bench.relevance", f"--data={tmp_path}", f"--sets={judged_set.name}")
    [rows] = parse_tables(output)
    # The first query is answered perfectly, and the second with 1 / (2 + 1 / log2(3)).
    assert [list(row.values())[1:] for row in rows] == [
        ["0.690", "0.0%", "1.000 (1.000 to 1.000)"]
    ] * 9


def test_generated_dictionary_has_no_overlong_term():
    history = [SimpleNamespace(text=f"one two six {'y' * 100} {'z' * 300}")]
    entries = dictionary.draw_entries(history, random.Random(0))
    assert {word for entry in entries for word in " ".join(entry).split()} == {"one", "two", "six"}


def test_failing_system_is_reported_and_the_others_continue(monkeypatch):
    monkeypatch.setattr(timing, "failures", [])
    systems = {"sound": lambda q, actor: 1, "broken": lambda q, actor: 1 / 0}
    samples = timing.measure_until_timeout(
        systems, [(20, 1, "q")] * 150, random.Random(0), timeout=60
    )
    assert (len(samples["all", "sound"]), samples["all", "broken"]) == (150, [])
    assert timing.failures == ["a search by broken"]


def test_upkeep_benchmark_runs(tmp_path, benchmark_environment):
    assert ", 0 failed or were degraded" in run_benchmark(tmp_path, "bench.upkeep")
