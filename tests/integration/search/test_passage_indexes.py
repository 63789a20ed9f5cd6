"""Long documents are searched through their stored passage indexes."""

import random
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from sightline.content import document_content
from sightline.embedding.embedder import Embedder
from sightline.postgres import derivations, job_queue
from sightline.postgres.transaction import Transaction
from sightline.search.passages import documents
from tests.support.chat import ANA
from tests.support.documents import build_pdf
from tests.support.environment import run_pending_jobs
from tests.support.lessons import (
    GARDEN,
    LESSON_SCHEMA,
    MUSIC,
    QUEUES,
    build_transcript,
    declare_lesson,
    insert_lesson,
    search_keys,
    search_results,
    update_lesson,
)

WORDS = f"{QUEUES} {MUSIC}".replace("#", "").split()
SEMANTIC_QUERY = "watering vegetable plants"


@pytest.fixture(autouse=True)
def _index_short_documents(environment, monkeypatch):
    environment.execute(LESSON_SCHEMA)
    monkeypatch.setattr(document_content, "MIN_INDEXED_CHARACTERS", 50)


@pytest.fixture
def traffic(monkeypatch):
    """Count the statements of `fetch_rows`, and the bytes and characters that they return."""
    counts, fetch_rows = SimpleNamespace(statements=0, size=0), Transaction.fetch_rows

    def count_rows(tx, statement, **values):
        rows = fetch_rows(tx, statement, **values)
        counts.statements += 1
        counts.size += sum(len(v) for row in rows for v in row if isinstance(v, str | bytes))
        return rows

    monkeypatch.setattr(Transaction, "fetch_rows", count_rows)

    def measure_search(app, q, **options):
        counts.statements = counts.size = 0
        results = search_results(app, q, **options)
        return SimpleNamespace(results=results, **vars(counts))

    return measure_search


def generate_paragraphs(rng, count):
    return [" ".join(rng.choices(WORDS, k=rng.randint(5, 40))) for _ in range(count)]


def list_indexed_keys(environment):
    query = "SELECT key FROM sightline.derivation WHERE blocks IS NOT NULL ORDER BY key"
    return [key for (key,) in environment.execute(query)]


def delete_passage_indexes(environment):
    environment.execute("DELETE FROM sightline.derivation WHERE blocks IS NOT NULL")


@pytest.mark.parametrize("fields", [{"index_type": "text", "engine": {"text": "postgres_fts"}}, {}])
def test_results_equal_those_from_the_whole_content(environment, fields):
    rng, surface = random.Random(1), declare_lesson(**fields)
    keys = [
        insert_lesson(environment, QUEUES + "\n\n".join(generate_paragraphs(rng, 20))),
        insert_lesson(
            environment,
            build_transcript({9 * n: text for n, text in enumerate(generate_paragraphs(rng, 20))}),
            format="segments",
            title="A guitar lesson",
        ),
        insert_lesson(environment, build_pdf([GARDEN], [MUSIC]), format="file", revision="1"),
    ]
    insert_lesson(environment, "A short queue.")
    queries = ["guitar", "deliv", "attemtp", '"the lowest"', "tomatoes -guitar", "string -june", ""]
    queries += [" ".join(rng.choices(WORDS, k=rng.randint(1, 6))) for _ in range(10)]
    searches = [(q, within) for q in queries for within in (None, rng.choice(keys)) if q or within]

    def run_searches(app):
        return [search_results(app, q, within=within, limit=4) for q, within in searches]

    results = run_searches(environment.create_synced_app(surface))
    assert list_indexed_keys(environment) == keys
    assert {result.id for page in results for result in page} >= set(keys)
    delete_passage_indexes(environment)
    assert results == run_searches(environment.create_app(surface))


@pytest.mark.parametrize("q", ["tomatoes", '"full sun"', "do tomatoes want a deep drink"])
def test_search_cost_does_not_follow_the_document_length(environment, traffic, monkeypatch, q):
    paragraphs = generate_paragraphs(random.Random(2), 1600)
    paragraphs = [text.replace(" a ", " ") for text in paragraphs]
    for course, count in (1, 100), (2, 1600):
        content = "\n\n".join([*paragraphs[:count], GARDEN, *paragraphs[:50]])
        insert_lesson(environment, content, course=course, format="text")
    app = environment.create_synced_app(declare_lesson(index_type="text"))
    search_results(app, "absent")
    monkeypatch.delattr("sightline.content.formats.parse_content")
    short_cold, long_cold, short_warm, long_warm = (
        traffic(app, q, filters={"courseIds": course}) for course in (1, 2, 1, 2)
    )
    assert long_cold.results[0].safe_snippet == short_cold.results[0].safe_snippet
    # A process reads the boundaries of every sentence once, at about two bytes each.
    assert long_cold.size < len(content) / 12
    assert long_warm.size < 1.5 * short_warm.size
    assert long_warm.statements == short_warm.statements


def test_sketch_finds_the_best_window_without_reading_every_vector(
    environment, traffic, monkeypatch
):
    embed_documents, rng = Embedder.embed_documents, np.random.default_rng(3)

    def embed_filler_randomly(embedder, texts, timeout):
        vectors = rng.normal(size=(len(texts), 384)).astype("f4")
        for index, text in enumerate(texts):
            if "Tomatoes" in text:
                [vectors[index]] = embed_documents(embedder, [text], timeout)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    monkeypatch.setattr(Embedder, "embed_documents", embed_filler_randomly)
    paragraphs = generate_paragraphs(random.Random(3), 2500)
    insert_lesson(
        environment, "\n\n".join([*paragraphs, "# Garden", GARDEN, "# End", *paragraphs[:9]])
    )
    app = environment.create_synced_app(declare_lesson())
    sketched = traffic(app, SEMANTIC_QUERY)
    assert search_keys(app, "xzqw blorft") == []
    monkeypatch.setattr(documents, "_MAX_UNSKETCHED_WINDOWS", 10**6)
    exact = traffic(environment.create_app(declare_lesson()), SEMANTIC_QUERY)
    assert sketched.results == exact.results and exact.results[0].citation.heading == "Garden"
    assert sketched.size < exact.size / 3


@pytest.mark.parametrize("revision", [None, "unchanged"])
def test_edited_content_is_not_shown_from_its_old_index(environment, revision):
    key = insert_lesson(environment, GARDEN, revision=revision)
    surface = declare_lesson(index_type="text")
    environment.create_synced_app(surface)
    update_lesson(environment, key, f"{MUSIC} Twice.")
    app = environment.create_app(surface)
    assert "omatoes" not in repr(search_results(app, "tomatoes"))
    assert search_keys(app, "tomatoes", within=key) == []
    assert search_keys(app, "guitar", within=key) == [key]
    app.sync()
    assert list_indexed_keys(environment) == search_keys(app, "guitar") == [key]
    update_lesson(environment, key, "Too short.")
    app.sync()
    assert list_indexed_keys(environment) == []


def test_redaction_of_equal_length_is_not_shown_from_the_old_index(environment):
    key = insert_lesson(environment, GARDEN, revision="unchanged")
    surface = declare_lesson(index_type="text")
    environment.create_synced_app(surface)
    update_lesson(environment, key, GARDEN.replace("Tomatoes", "XXXXXXXX"))
    [result] = search_results(environment.create_app(surface), "sun")
    assert result.safe_snippet.startswith("XXXXXXXX want")


def test_cached_header_is_not_used_with_the_blocks_of_other_content(environment):
    key = insert_lesson(environment, GARDEN, revision="unchanged")
    app = environment.create_synced_app(declare_lesson(index_type="text"))
    assert search_keys(app, "june") == [key]
    update_lesson(environment, key, GARDEN.replace("Tomatoes", "Zucchini"))
    app.sync()
    assert "Zucchini" in search_results(app, "sun")[0].safe_snippet


def test_vectors_of_other_windows_are_not_sketched(environment):
    key = insert_lesson(environment, GARDEN, revision="unchanged")
    app = environment.create_synced_app(declare_lesson())
    update_lesson(environment, key, QUEUES)
    app.sync()
    assert search_results(app, "delivery attempt")[0].citation.heading == "Retries"


def test_document_is_found_if_its_sketch_is_added_during_the_search(environment, monkeypatch):
    key = insert_lesson(environment, GARDEN)
    app = environment.create_synced_app(declare_lesson(freshness="async_lazy"))
    fetch_byte_ranges = derivations.fetch_byte_ranges

    def fetch_after_embedding(*arguments):
        monkeypatch.setattr(derivations, "fetch_byte_ranges", fetch_byte_ranges)
        app.sync()
        return fetch_byte_ranges(*arguments)

    monkeypatch.setattr(derivations, "fetch_byte_ranges", fetch_after_embedding)
    page = app.search("tomatoes", actor=ANA)
    assert ([result.id for result in page.results], page.degraded) == ([key], ["semantic"])
    assert search_keys(app, SEMANTIC_QUERY) == [key]


def test_index_is_deleted_when_its_row_fails_in_the_source(environment, monkeypatch):
    monkeypatch.setattr(job_queue, "compute_backoff", lambda failure_count: 0)
    failing, remaining = (insert_lesson(environment, GARDEN, unit=1) for _ in range(2))
    source = "SELECT *, (1 / unit)::text AS label FROM lessons"
    watch = [{"table": "lessons", "column": "id"}]
    fields = {"table": None, "source": source, "key": "id", "watch": watch}
    app = environment.create_synced_app(declare_lesson(index_type="text", title="label", **fields))
    environment.execute("UPDATE lessons SET content = '', unit = 0 WHERE id = %s", failing)
    run_pending_jobs(app)
    assert list_indexed_keys(environment) == [remaining]


def test_pending_delete_survives_the_loss_of_the_text_index(environment):
    deleted, remaining = (insert_lesson(environment, GARDEN) for _ in range(2))
    surface = declare_lesson(index_type="text")
    environment.create_synced_app(surface)
    environment.execute("DELETE FROM lessons WHERE id = %s", deleted)
    shutil.rmtree(environment.index_directory)
    environment.create_synced_app(surface)
    assert list_indexed_keys(environment) == [remaining]


def test_index_is_deleted_with_its_document_or_its_version(environment):
    erased, deleted, missed, remaining = (insert_lesson(environment, GARDEN) for _ in range(4))
    environment.create_synced_app(declare_lesson(index_type="text"))
    app = environment.create_synced_app(declare_lesson(index_type="text", group="unit"))
    assert list_indexed_keys(environment) == sorted(2 * [erased, deleted, missed, remaining])
    environment.execute("DELETE FROM lessons WHERE id = %s", missed)
    environment.execute("DELETE FROM sightline.outbox")
    environment.execute("DELETE FROM lessons WHERE id = %s", deleted)
    app.erase("lessons", erased, reason="gdpr")
    app.sync()
    assert set(list_indexed_keys(environment)) <= {missed, remaining}
    app.scrub()
    assert list_indexed_keys(environment) == [remaining]
