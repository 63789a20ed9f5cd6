"""Reranking of long content, on a stub whose scores each test chooses."""

import json
import random
import zlib

import pytest

from sightline import Limits, Reranking
from sightline.config.reranking import RERANKING_KEY_VARIABLE
from sightline.content.document_content import MIN_INDEXED_CHARACTERS
from sightline.embedding.cross_encoder import CrossEncoder, get_cross_encoder
from sightline.errors import BadConfig, ServiceUnavailable
from tests.support.chat import ANA, MESSAGE
from tests.support.embedders import create_reranking_server
from tests.support.http_stub import run_stub_server
from tests.support.lessons import (
    LESSON_SCHEMA,
    build_transcript,
    declare_lesson,
    insert_lesson,
    search_keys,
    search_results,
    update_lesson,
)
from tests.support.search import get_ids, search_all_ids, search_pages

QUESTION = "walrus ice fish"
BEST_MATCH = "The walrus ice fish diet is rich."
PREFERRED = "A fish is what the walrus prefers."


@pytest.fixture
def server(monkeypatch):
    """A server that ranks the passages with the word "prefers" first."""
    monkeypatch.setattr("sightline.embedding.circuit_breaker.PAUSE_SECONDS", 0)
    get_cross_encoder.cache_clear()
    with create_reranking_server() as server:
        server.score_passage = lambda text: 1000 * ("prefers" in text)
        yield server


@pytest.fixture
def create_app(environment, server):
    def create_app(*other_surfaces, passages=16, boost=None, **options):
        lesson = declare_lesson(index_type="text", group="unit", boost=boost)
        reranking = Reranking(url=server.url, passages=passages)
        return environment.create_synced_app(
            lesson, *other_surfaces, reranking=reranking, **options
        )

    with environment.reuse_connection():
        environment.execute(LESSON_SCHEMA)
        yield create_app


def count_rerank_requests(server):
    return sum(path == "/rerank" for path, _ in server.requests)


def test_order_is_reranked_and_an_outage_only_restores_it(environment, server, create_app):
    keys = [insert_lesson(environment, text, title="Diet") for text in (BEST_MATCH, PREFERRED)]
    app = create_app()
    assert search_keys(app, f"{QUESTION} -seal") == keys[::-1]
    assert server.requests[-1][1]["query"] == QUESTION
    assert server.texts == [f"Diet\n{BEST_MATCH}", f"Diet\n{PREFERRED}"]
    explanation = app.explain("lessons", keys[1], QUESTION, actor=ANA)
    assert (explanation.position, [note.code for note in explanation.notes]) == (1, ["reranked"])

    server.status = 503
    page = app.search(QUESTION, actor=ANA)
    assert (get_ids(page), page.degraded) == (keys, ["reranking"])
    assert search_keys(app, "walrus fish diet", sort="newest") == keys[::-1]
    assert len(search_keys(app, "the walrus and the fish")) == 2  # keywords need no server
    notes = app.explain("lessons", keys[1], QUESTION, actor=ANA).notes
    assert [note.message for note in notes] == ["The search was degraded: reranking."]
    assert app.status().alerts == [
        f"reranking: the reranking server at {server.url} returned status 503."
    ]
    assert any("status 503" in str(warning) for warning in app.install().warnings)

    server.status = None
    assert (search_keys(app, QUESTION), app.status().alerts) == (keys[::-1], [])


def test_boost_counts_against_the_server(environment, server, create_app):
    server.score_passage = lambda text: 20 * ("prefers" in text)
    keys = [
        insert_lesson(environment, text, unit=boost)
        for text, boost in ((BEST_MATCH, 10), (PREFERRED, 9))
    ]
    app = create_app(boost="unit")
    assert search_keys(app, QUESTION) == keys[::-1]
    environment.execute("UPDATE lessons SET unit = 1000 WHERE id = %s", keys[0])
    app.sync()
    assert search_keys(app, QUESTION) == keys


@pytest.mark.parametrize("filler_count", [0, MIN_INDEXED_CHARACTERS // 40])
def test_citation_and_chunk_order_follow_the_server(environment, create_app, filler_count):
    filler = {
        200 + 5 * n: "Nothing else happens on the shore for a long time."
        for n in range(filler_count)
    }
    content = build_transcript({10: BEST_MATCH, 100: PREFERRED, **filler})
    key, app = insert_lesson(environment, content, format="segments"), create_app()
    assert [result.citation.start_seconds for result in search_results(app, QUESTION)] == [100]
    chunks = search_results(app, QUESTION, types="lessons", within=key)
    assert [result.citation.start_seconds for result in chunks] == [100, 10]
    [result] = search_results(app, 'walrus fish "diet"')
    assert result.citation.start_seconds == 10


def test_only_current_authorized_passages_are_sent(environment, server, create_app):
    names = "visible", "shared", "hidden", "revoked", "deleted", "edited", "erased"
    courses = {"hidden": 3, "revoked": 2}
    keys = {
        name: insert_lesson(environment, f"{BEST_MATCH} {name}", course=courses.get(name, 1))
        for name in names
    }
    app = create_app()
    assert len(search_keys(app, QUESTION)) == 6
    server.texts.clear()
    environment.execute("DELETE FROM members WHERE user_id = %s AND channel_id = 2", ANA)
    environment.execute("DELETE FROM lessons WHERE id = %s", keys["deleted"])
    update_lesson(environment, keys["edited"], "Redacted.")
    app.erase("lessons", keys["erased"], reason="gdpr")
    assert set(search_keys(app, QUESTION)) == {keys["visible"], keys["shared"]}
    assert sorted(text.split()[-1] for text in server.texts) == ["shared", "visible"]


def test_pages_have_each_result_once_even_if_the_server_fails(environment, server, create_app):
    rng = random.Random(1)
    for number in range(45):
        words = rng.choices(["walrus", "ice", "fish", "sea", "sky."], k=rng.randint(1, 90))
        content = " ".join([QUESTION, str(number), *words])
        insert_lesson(environment, content, unit=number % 40)
    server.score_passage = lambda text: zlib.crc32(text.encode())
    app = create_app(passages=8)
    order = search_keys(app, QUESTION, limit=50)
    assert (len(order), len(server.texts)) == (40, 8)
    server.requests.clear()
    assert search_all_ids(app, QUESTION, limit=3) == order
    assert count_rerank_requests(server) <= 3  # none once the reranked results were returned

    for statuses in [400], [None, 400], [400, None, 400]:
        server.next_statuses = statuses
        pages = search_pages(app, QUESTION, limit=2)
        keys = [key for page in pages for key in get_ids(page)]
        units = environment.execute("SELECT unit FROM lessons WHERE id::text = ANY(%s)", keys)
        assert len(keys) == len(set(units)) == 40
        assert any(page.degraded == ["reranking"] for page in pages)


def test_stalled_server_does_not_omit_the_surface(environment, server, create_app):
    keys = {insert_lesson(environment, text) for text in (BEST_MATCH, PREFERRED)}
    app = create_app(MESSAGE, limits=Limits(slow_surface_seconds=1.5, search_seconds=60))
    search_keys(app, QUESTION)
    server.delay = 5
    page = app.search(QUESTION, actor=ANA)
    assert (set(get_ids(page)), page.degraded) == (keys, ["reranking"])


def test_check_rejects_a_server_that_cannot_rerank(environment, server, create_app):
    with pytest.raises(BadConfig, match="passages is 33, but the server accepts 32"):
        create_app(passages=33)
    server.info["model_type"] = {"embedding": {"pooling": "mean"}}
    with pytest.raises(BadConfig, match="not a cross-encoder"):
        create_app()
    app = environment.configure_app(f'reranking.url = "{server.url}"')
    assert any("it is unused" in finding.message for finding in app.check().findings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "'reranking.url' is required"),
        ({"url": "http://me:hunter2@localhost"}, RERANKING_KEY_VARIABLE),
        ({"url": "http://localhost", "passages": 1}, "reranking.passages"),
    ],
)
def test_invalid_setting_is_named_in_the_error(settings, message):
    with pytest.raises(BadConfig, match=message):
        Reranking(**settings)


@pytest.mark.parametrize(
    ("status", "ranks", "message"),
    [
        (401, "secret", RERANKING_KEY_VARIABLE),
        (200, [{"index": 0, "score": 1}], "malformed"),
        (200, [{"index": 0, "score": 1}, {"index": 1, "score": float("nan")}], "malformed"),
    ],
)
def test_failure_names_its_cause_and_pauses_requests(status, ranks, message, monkeypatch):
    monkeypatch.setenv(RERANKING_KEY_VARIABLE, "hunter2")
    monkeypatch.setattr("sightline.embedding.circuit_breaker.PAUSE_SECONDS", 60)
    with run_stub_server((status, json.dumps(ranks).encode())) as stub:
        cross_encoder = CrossEncoder(stub.url)
        for _ in range(2):
            with pytest.raises(ServiceUnavailable, match=message) as raised:
                cross_encoder.score_passages("query", ["secret", "other"], 60)
    assert [headers["Authorization"] for headers, _ in stub.requests] == ["Bearer hunter2"]
    assert "secret" not in str(raised.value)
