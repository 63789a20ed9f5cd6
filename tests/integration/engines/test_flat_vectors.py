"""Flat vector index internals. conformance/test_vector_engine.py covers the shared contract."""

import multiprocessing
import os
import shutil
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from itertools import count
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import psutil
import pytest

from sightline import Limits
from sightline.config.engines import EngineEndpoint
from sightline.embedding.protocols import normalize_vectors
from sightline.engines import vector_base
from sightline.engines.flat_vectors import merging, scan
from sightline.engines.flat_vectors.engine import FlatVectorEngine
from sightline.engines.registry import EngineContext
from sightline.errors import IndexUnavailable
from tests.support.vectors import (
    INDEX_NAME,
    INDEX_SCHEMA,
    VectorIndex,
    apply_random_changes,
    assert_exact,
    build_vector_document,
    build_vector_query,
    generate_query,
    generate_vectors,
    list_all_keys,
    search_brute_force,
)


def create_flat_engine(path):
    return FlatVectorEngine(EngineEndpoint(), EngineContext(Path(path), None, Limits()))


@pytest.fixture
def engine(tmp_path, monkeypatch):
    """An engine with low limits, so that a few documents produce many segments."""
    monkeypatch.setattr(merging, "_MIN_SEGMENT_BYTES", 500)
    monkeypatch.setattr(merging, "_MAX_SEGMENT_BYTES", 20_000)
    monkeypatch.setattr(scan, "_MIN_PREFILTER_ROWS", 20)
    monkeypatch.setattr(merging, "_ROWS_PER_BATCH", 50)
    monkeypatch.setattr(vector_base, "_MAX_BUFFERED_BYTES", 3000)
    engine = create_flat_engine(tmp_path)
    engine.create_index(INDEX_NAME, INDEX_SCHEMA)
    return engine


def get_segment_sizes(engine):
    return {
        path: path.stat().st_size for path in engine.get_index_path(INDEX_NAME).glob("*.segment")
    }


def assert_contents(reader, model):
    assert sorted(list_all_keys(reader)) == sorted(model)
    assert reader.get_content_hashes(model) == {
        key: document.content_hash for key, document in model.items()
    }


@pytest.mark.parametrize("seed", range(3))
def test_every_commit_matches_brute_force_across_merges(engine, seed):
    rng, model = np.random.default_rng(seed), {}
    reader, writer = (
        engine.open_reader(INDEX_NAME, INDEX_SCHEMA),
        engine.open_writer(INDEX_NAME, INDEX_SCHEMA),
    )
    for _ in range(40):
        apply_random_changes(rng, writer, model, keys=300)
        if rng.random() < 0.2:
            writer.delete(list(model)[::2])
            for n in range(200):
                writer.upsert(build_vector_document(f"never committed {n}", scope="0"))
            writer.close(optimize=False)
            writer = engine.open_writer(INDEX_NAME, INDEX_SCHEMA)
        reader.refresh()
        assert_contents(reader, model)
        for _ in range(4):
            assert_exact(reader, model.values(), generate_query(rng), int(rng.integers(1, 60)))
    assert len(get_segment_sizes(engine)) > 1


@pytest.mark.parametrize("max_gather_ratio", [0, 1])
@pytest.mark.parametrize("spread", [1e-3, 0.03, 1])
@pytest.mark.parametrize("dimensions", [2, 33, 384])
def test_quantized_prefilter_changes_no_result(
    tmp_path, monkeypatch, dimensions, spread, max_gather_ratio
):
    rng = np.random.default_rng(0)
    vectors = generate_vectors(rng, 1, dimensions) + spread * generate_vectors(
        rng, 2420, dimensions
    )
    vectors[::7, 0] *= 30
    vectors = normalize_vectors(vectors)
    index = VectorIndex(create_flat_engine(tmp_path), replace(INDEX_SCHEMA, dimensions=dimensions))
    index.put(
        *(build_vector_document(str(n), vectors=vectors[n : n + 3]) for n in range(0, 2400, 3))
    )
    queries = [build_vector_query(vector=vector) for vector in vectors[2400:]]
    score_spy = Mock(wraps=scan._score_row_ranges)
    monkeypatch.setattr(scan, "_score_row_ranges", score_spy)
    monkeypatch.setattr(scan, "_MAX_GATHER_RATIO", max_gather_ratio)
    prefiltered_results = [index.reader.find_nearest(query, 10) for query in queries]
    assert min(call.args[2].sum() for call in score_spy.call_args_list) < 2400
    monkeypatch.setattr(scan, "_MIN_PREFILTER_ROWS", 10**9)
    assert prefiltered_results == [index.reader.find_nearest(query, 10) for query in queries]


def test_tie_order_is_stable_across_merges_and_limits(engine):
    index, vectors = VectorIndex(engine), generate_vectors(np.random.default_rng(0), 1)
    results = []
    for size in (1, 7, 100):
        for start in range(0, 100, size):
            index.put(
                *(
                    build_vector_document(str(n), vectors=vectors)
                    for n in range(100)[start : start + size]
                )
            )
        results.append(index.search_keys())
        assert index.search_keys(count=13) == results[-1][:13]
    assert results[0] == results[1] == results[2]


def test_small_change_neither_rewrites_nor_reloads_a_large_segment(tmp_path):
    engine, rng = create_flat_engine(tmp_path), np.random.default_rng(0)
    index = VectorIndex(engine)
    index.put(
        *(build_vector_document(str(n), vectors=generate_vectors(rng, 30)) for n in range(1000))
    )
    [(large, size)] = get_segment_sizes(engine).items()
    [mapped] = index.reader._snapshot.segments
    for n in range(50):
        index.put(build_vector_document(str(n)))
    after = get_segment_sizes(engine)
    assert after.pop(large) == size + 50 * 8
    assert len(after) == 1 and sum(after.values()) < size / 50
    assert index.reader._snapshot.segments[0].table is mapped.table
    unchanged = index.reader._snapshot
    index.writer.delete(["absent"])
    index.commit()
    assert index.reader._snapshot is unchanged


def test_deletes_reclaim_disk_space(engine):
    index = VectorIndex(engine)
    index.put(*(build_vector_document(str(n), *range(20)) for n in range(200)))
    full_size = engine.get_size_bytes(INDEX_NAME)
    index.writer.delete([str(n) for n in range(200) if n % 4])
    index.commit()
    assert engine.get_size_bytes(INDEX_NAME) < full_size / 3
    index.writer.delete([str(n) for n in range(200)])
    index.commit()
    assert get_segment_sizes(engine) == {}


def test_missing_truncated_or_zeroed_file_means_a_lost_index(engine):
    rng, model, writer = np.random.default_rng(0), {}, engine.open_writer(INDEX_NAME, INDEX_SCHEMA)
    for _ in range(10):
        apply_random_changes(rng, writer, model)
    for path in list(engine.get_index_path(INDEX_NAME).iterdir()):
        original = path.read_bytes()
        for corrupted in (
            None,
            b"",
            original[:50],
            original[:-1],
            original[:-8],
            bytes(len(original)),
        ):
            path.unlink() if corrupted is None else path.write_bytes(corrupted)
            assert not engine.has_index(INDEX_NAME)
            for open_index in (engine.open_reader, engine.open_writer):
                with pytest.raises(IndexUnavailable, match="`sightline sync` rebuilds"):
                    open_index(INDEX_NAME, INDEX_SCHEMA)
        path.write_bytes(original)
        assert engine.has_index(INDEX_NAME)
    assert_contents(engine.open_reader(INDEX_NAME, INDEX_SCHEMA), model)


def test_open_indexes_start_no_thread(tmp_path):
    engine, process = create_flat_engine(tmp_path), psutil.Process()
    threads_before = {thread.id for thread in process.threads()}
    indexes = [VectorIndex(engine, name=f"{INDEX_NAME}_{n}") for n in range(20)]
    for index in indexes:
        index.put(build_vector_document("k"))
        assert index.search_keys() == ["k"]
    assert {thread.id for thread in process.threads()} <= threads_before


def test_full_disk_preserves_the_last_commit(engine, monkeypatch):
    index = VectorIndex(engine)
    index.put(build_vector_document("old"))
    with monkeypatch.context() as patched, pytest.raises(IndexUnavailable, match="No space"):
        patched.setattr(os, "fsync", Mock(side_effect=OSError(28, "No space left on device")))
        index.writer.delete(["old"])
        index.put(build_vector_document("new"))
    assert list_all_keys(engine.open_reader(INDEX_NAME, INDEX_SCHEMA)) == ["old"]


def write_round(number, writer, model):
    """Commit random changes, and `number` as the content hash of the key "round"."""
    model["round"] = build_vector_document("round", content_hash=number)
    writer.upsert(model["round"])
    apply_random_changes(np.random.default_rng(number), writer, model, keys=60)


@cache
def record_round(number):
    """Return the writer calls of round `number`, which take longer to generate than to apply."""
    write_round(number, recorder := Mock(), {})
    return recorder.method_calls


def replay_round(number, writer):
    for method, arguments, _ in record_round(number):
        getattr(writer, method)(*arguments)


def build_model_after_round(last):
    model = {}
    for number in range(last + 1):
        write_round(number, Mock(), model)
    return model


def get_committed_round(reader):
    return reader.get_content_hashes(["round"]).get("round", -1)


def write_rounds(path, last, fatal_call):
    """Write up to round `last`, and kill this process before file operation `fatal_call`."""
    engine, calls = create_flat_engine(path), count(1)

    def kill_at_fatal_call(frame, event, function):
        mutating_calls = ("write", "__exit__", "fsync", "replace", "unlink")
        if event == "c_call" and function.__name__ in mutating_calls and next(calls) == fatal_call:
            os.kill(os.getpid(), signal.SIGKILL)

    first = get_committed_round(engine.open_reader(INDEX_NAME, INDEX_SCHEMA)) + 1
    sys.setprofile(kill_at_fatal_call)
    writer = engine.open_writer(INDEX_NAME, INDEX_SCHEMA)
    for number in range(first, last + 1):
        replay_round(number, writer)


def start_writer(*arguments):
    process = multiprocessing.get_context("fork").Process(target=write_rounds, args=arguments)
    process.start()
    return process


def test_commit_is_atomic_when_killed_at_any_step(engine, tmp_path):
    start_writer(tmp_path, 2, 0).join()
    shutil.copytree(engine.get_index_path(INDEX_NAME), tmp_path / "before")
    models, observed_rounds = {number: build_model_after_round(number) for number in (2, 3, 4)}, []
    for fatal_call in count(1):
        (process := start_writer(tmp_path, 3, fatal_call)).join()
        if process.exitcode == 0:
            break
        assert process.exitcode == -signal.SIGKILL and engine.has_index(INDEX_NAME)
        reader = engine.open_reader(INDEX_NAME, INDEX_SCHEMA)
        observed_rounds.append(get_committed_round(reader))
        assert_contents(reader, models[observed_rounds[-1]])
        writer = engine.open_writer(INDEX_NAME, INDEX_SCHEMA)
        for number in range(observed_rounds[-1] + 1, 5):
            replay_round(number, writer)
        reader.refresh()
        assert_contents(reader, models[4])
        assert set(get_segment_sizes(engine)) == {
            segment.path for segment in reader._snapshot.segments
        }
        engine.drop_index(INDEX_NAME)
        shutil.copytree(tmp_path / "before", engine.get_index_path(INDEX_NAME))
    assert (
        observed_rounds == sorted(observed_rounds)
        and observed_rounds.count(2) > 20
        and observed_rounds.count(3) > 1
    )


def test_readers_see_only_complete_commits_of_another_process(engine, tmp_path):
    last, model, rng = 60, {}, np.random.default_rng(0)
    query = build_vector_query(["a", *"012345"], vector=generate_vectors(rng, 1)[0])
    round_by_result = {}
    for number in range(last + 1):
        write_round(number, Mock(), model)
        round_by_result[
            frozenset(hit[:2] for hit in search_brute_force(model.values(), query, 99))
        ] = number
    round_by_result[frozenset()] = -1
    shared_reader = engine.open_reader(INDEX_NAME, INDEX_SCHEMA)

    def observe_rounds(open_reader):
        observed_rounds = [-1]
        while observed_rounds[-1] < last:
            finished = done.is_set()
            (reader := open_reader()).refresh()
            observed_rounds.append(
                round_by_result[frozenset(hit[:2] for hit in reader.find_nearest(query, 99))]
            )
            assert engine.has_index(INDEX_NAME) and (observed_rounds[-1] == last or not finished)
        assert observed_rounds == sorted(observed_rounds)
        return set(observed_rounds)

    done, writer = threading.Event(), start_writer(tmp_path, last, 0)
    with ThreadPoolExecutor(3) as threads:
        openers = [
            lambda: shared_reader,
            lambda: shared_reader,
            lambda: engine.open_reader(INDEX_NAME, INDEX_SCHEMA),
        ]
        observations = threads.map(observe_rounds, openers)
        writer.join()
        done.set()
    assert len(set().union(*observations)) > 3
