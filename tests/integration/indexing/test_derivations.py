"""Vectors and extracted text: their computation, reuse and deletion."""

import shutil
import threading
from itertools import cycle

import numpy as np
import pytest

from sightline import Citation, Files, Limits, SightlineError
from sightline.content.passages import Passage
from sightline.deadline import Deadline
from sightline.embedding.embedder import Embedder
from sightline.embedding.protocols import EmbeddingTimeout
from sightline.embedding.remote import EmbeddingClient
from sightline.engines.protocols import build_index_schema
from sightline.engines.vector_protocols import VectorDocument
from sightline.errors import SyncFailed
from sightline.extraction.extractor import Extraction, Extractor
from sightline.postgres import index_versions
from tests.support.audio import WHISPER_TINY, build_speech_wav
from tests.support.chat import ANA, BEN, MESSAGE
from tests.support.documents import build_docx, build_pdf
from tests.support.embedders import EmbeddingServer, load_local_embedder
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
from tests.support.model_api import serve_model_api
from tests.support.model_stub import ModelStub
from tests.support.polling import wait_until
from tests.support.search import get_ids, search_ids
from tests.support.servers.clamd import VIRUS_SIGNATURE

SEMANTIC_QUERY = "watering vegetable plants"
COLUMNS_WITHOUT_TITLE = "id, course, format, content, revision, language, created_at"


@pytest.fixture(autouse=True)
def _lesson_schema(environment, monkeypatch):
    environment.execute(LESSON_SCHEMA)
    monkeypatch.setattr("sightline.embedding.circuit_breaker.PAUSE_SECONDS", 0)


@pytest.fixture
def server():
    with EmbeddingServer() as server:
        yield server


def create_remote_embedding_app(environment, server, *declarations, **settings):
    embedding = server.build_settings(max_tokens=500, **settings)
    return environment.create_synced_app(*declarations or [declare_lesson()], embedding=embedding)


def get_vector_index(app):
    """Return the vector engine, and the name and schema of the serving index."""
    with app._database.begin_read() as tx:
        index = index_versions.get_versions_by_role(tx, "serving")["lessons"]
    return app._engines.get_vector_engine(index.definition.vectors.endpoint), (
        index.name,
        build_index_schema(index.definition),
    )


def list_vector_keys(app):
    engine, index = get_vector_index(app)
    reader = engine.open_reader(*index)
    reader.refresh()
    return set(reader.list_keys(None, 100))


def count_derivations(environment):
    return environment.fetch_value("SELECT count(*) FROM sightline.derivation")


def test_engine_receives_the_query_vector(environment, monkeypatch):
    key = insert_lesson(environment, GARDEN)
    app = environment.create_synced_app(declare_lesson())
    engine, index = get_vector_index(app)
    reader_class, queries = type(engine.open_reader(*index)), []
    find_nearest = reader_class.find_nearest
    monkeypatch.setattr(
        reader_class, "find_nearest", lambda r, q, n: queries.append(q) or find_nearest(r, q, n)
    )
    assert search_keys(app, SEMANTIC_QUERY) == [key]
    [query] = queries
    assert np.allclose(query.vector, load_local_embedder().embed_query(SEMANTIC_QUERY, 60))
    assert sorted(query.scope.access_paths[0]) == ["1", "2"]


def test_embedder_outage_degrades_search_to_lexical(environment, server):
    key = insert_lesson(environment, GARDEN)
    app = create_remote_embedding_app(environment, server)
    server.status = 500
    page = app.search("tomatoes", actor=ANA)
    assert (get_ids(page), page.degraded) == ([key], ["semantic"])
    assert search_keys(app, "tomatoes", semantic_ratio=0) == [key]
    server.status = None
    assert search_keys(app, SEMANTIC_QUERY) == [key]


def test_text_is_searchable_and_worker_starts_while_the_embedder_is_down(environment, server):
    app = create_remote_embedding_app(environment, server)
    server.status = 500
    key = insert_lesson(environment, GARDEN)
    with pytest.raises(SightlineError, match="500"):
        app.sync()
    assert (search_ids(app, "tomatoes"), list_vector_keys(app), app.quarantine()) == (
        {key},
        set(),
        [],
    )
    with app.worker():
        server.status = None
        wait_until(lambda: search_ids(app, SEMANTIC_QUERY) == {key})


def test_embedded_text_starts_with_its_context(environment, server):
    insert_lesson(environment, QUEUES, title="Brokers", unit=4)
    create_remote_embedding_app(
        environment,
        server,
        declare_lesson(chunks=vars(declare_lesson().chunks) | {"context": ["unit"]}),
    )
    assert any(
        t.startswith("4 > Brokers > Messaging > Retries\nRetries\nWhen") for t in server.texts
    )


def test_edit_embeds_only_the_changed_paragraph_and_rebuild_embeds_nothing(environment, server):
    paragraphs = [f"Paragraph {n} goes on for a while. " * 6 for n in range(40)]
    key = insert_lesson(environment, "\n\n".join(paragraphs))
    app = create_remote_embedding_app(environment, server)
    server.texts.clear()
    paragraphs[17] = f"{GARDEN} {GARDEN.lower()}"
    with app.worker():
        update_lesson(environment, key, "\n\n".join(paragraphs))
        wait_until(lambda: server.texts and not app.status().surfaces[0].pending, timeout=30)
    assert server.texts == [paragraphs[17]]
    app.scrub()
    assert server.texts == [paragraphs[17]]
    assert search_keys(app, SEMANTIC_QUERY) == [key]


def test_long_document_is_embedded_in_batches(environment, server, monkeypatch):
    monkeypatch.setattr("sightline.indexing.deriver._MAX_WINDOWS_PER_RUN", 3)
    key = insert_lesson(
        environment, "\n\n".join(f"# Part {n}\n\n{MUSIC}" for n in range(10)) + f"\n# End\n{GARDEN}"
    )
    app = create_remote_embedding_app(environment, server)
    embedded = [text for text in server.texts if "\n" in text]
    assert len(embedded) == len(set(embedded)) == 11
    assert [
        (r.id, r.citation.heading)
        for r in search_results(app, "sunny tomato plants", semantic_ratio=1)
    ] == [(key, "End")]


def insert_long_lesson(environment, window_count):
    return insert_lesson(
        environment, "\n\n".join(f"# Part {n}\n\nStep {n}." for n in range(window_count))
    )


@pytest.mark.parametrize("provider", ["openai", "tei"])
def test_rate_limited_server_embeds_each_window_once(environment, server, provider, monkeypatch):
    app = environment.create_synced_app(declare_lesson(), embedding=server.build_settings(provider))
    server.texts.clear()
    build_response, blocked_until, early_requests = server.build_response, Deadline(0), []

    def limit_rate(path, body, authorization):
        """Allow one batch, reject the next, and then expect no request until Retry-After."""
        nonlocal blocked_until
        if not blocked_until.is_expired:
            early_requests.append(path)
        if body and next(is_rejected):
            blocked_until = Deadline(0.2)
            return 429, {}
        return build_response(path, body, authorization)

    is_rejected = cycle([True, False])
    monkeypatch.setattr(EmbeddingClient, "max_awaited_retry_after", 0.1)
    server.build_response, server.retry_after = limit_rate, "0.2"
    insert_long_lesson(environment, 20)
    app.sync()
    assert (len(server.texts), len(set(server.texts)), early_requests) == (20, 20, [])
    assert len(list_vector_keys(app)) == 1


def test_slow_server_finishes_a_document_in_smaller_batches(environment, server, monkeypatch):
    app = create_remote_embedding_app(environment, server)
    server.texts.clear()
    embed_documents = Embedder.embed_documents

    def time_out_after_four_texts(embedder, texts, timeout):
        if embedder.identity.url and len(texts) > 4:
            raise EmbeddingTimeout("embedding timed out.")
        return embed_documents(embedder, texts, timeout)

    monkeypatch.setattr(Embedder, "embed_documents", time_out_after_four_texts)
    insert_long_lesson(environment, 10)
    app.sync()
    assert (len(server.texts), len(set(server.texts)), len(list_vector_keys(app))) == (10, 10, 1)


def test_probe_that_rounds_to_negative_zero_builds_no_second_version(environment, server):
    server.transform_vectors = lambda vectors: [[-1e-9, *vector[1:]] for vector in vectors]
    assert create_remote_embedding_app(environment, server).install().changes == []


def test_model_change_builds_a_new_version_with_separate_vectors(environment, server):
    key = insert_lesson(environment, GARDEN)
    old_app = create_remote_embedding_app(environment, server)
    new_app = environment.create_app(
        declare_lesson(), embedding=server.build_settings(max_tokens=500, dimensions=200)
    )
    assert new_app.install().changes == ["surface.lessons: changed, so it will be reindexed"]
    assert search_keys(old_app, SEMANTIC_QUERY) == search_keys(new_app, SEMANTIC_QUERY) == [key]
    assert (new_app.sync().surfaces[0].version, get_vector_index(new_app)[1][1].dimensions) == (
        2,
        200,
    )
    assert search_keys(old_app, SEMANTIC_QUERY) == search_keys(new_app, SEMANTIC_QUERY) == [key]
    assert (count_derivations(environment), new_app.install().changes) == (2, [])
    new_app.scrub()
    assert count_derivations(environment) == 1


@pytest.mark.parametrize("operation", ["erase", "delete"])
def test_erasure_deletes_vectors_and_extracted_text(environment, operation):
    removed_key = insert_lesson(environment, build_pdf([GARDEN]), format="file", revision="1")
    remaining_key = insert_lesson(environment, MUSIC)
    app = environment.create_synced_app(declare_lesson())
    assert (list_vector_keys(app), count_derivations(environment)) == (
        {removed_key, remaining_key},
        3,
    )
    if operation == "erase":
        app.erase("lessons", removed_key, reason="gdpr")
    else:
        environment.execute("DELETE FROM lessons WHERE id = %s", removed_key)
    app.sync()
    assert app.erasures()[0].completed_at
    assert (
        list_vector_keys(app),
        count_derivations(environment),
        search_keys(app, SEMANTIC_QUERY),
    ) == (
        {remaining_key},
        1,
        [],
    )


def test_erasure_is_incomplete_while_its_vectors_remain(environment, monkeypatch):
    key = insert_lesson(environment, GARDEN)
    app = environment.create_synced_app(declare_lesson())
    engine, index = get_vector_index(app)
    writer = engine.open_writer(*index)
    writer.close(optimize=False)
    monkeypatch.setattr(type(writer), "delete", lambda self, keys: None)
    app.erase("lessons", key, reason="gdpr")
    with pytest.raises(SightlineError, match="erasures keep failing"):
        app.finish_erasures()


def test_reconciliation_repairs_missing_and_orphaned_vectors(environment):
    key = insert_lesson(environment, GARDEN)
    app = environment.create_synced_app(declare_lesson())
    engine, index = get_vector_index(app)
    writer = engine.open_writer(*index)
    writer.delete([key])
    vectors = load_local_embedder().embed_documents([MUSIC], 60)
    writer.upsert(VectorDocument("99", vectors, 0, 1, None, ["1", "1"]))
    writer.commit()
    writer.close(optimize=True)
    [result] = app.reconcile(full=True)
    assert (result.stale, result.orphaned, list_vector_keys(app)) == (1, 1, {key})
    assert app.reconcile(full=True)[0][2:] == (0, 0, 0)


def test_deleted_vector_index_is_detected_and_rebuilt(environment):
    key = insert_lesson(environment, GARDEN)
    environment.create_synced_app(declare_lesson())
    [vector_directory] = [
        path
        for path in environment.index_directory.iterdir()
        if path.is_dir() and path.suffix != ".index"
    ]
    shutil.rmtree(vector_directory)
    app = environment.create_app(declare_lesson())
    assert app.search("tomatoes", actor=ANA).degraded == ["semantic"]
    app.sync()
    assert search_keys(app, SEMANTIC_QUERY) == [key]


def test_slow_extraction_blocks_no_change_or_erasure_and_stores_no_erased_text(
    environment, monkeypatch
):
    started, released = threading.Event(), threading.Event()

    def extract_when_released(*_):
        started.set()
        assert released.wait(60)
        return Extraction([Passage("quokka")])

    monkeypatch.setattr(Extractor, "extract", extract_when_released)
    app = environment.create_synced_app(declare_lesson(), MESSAGE)
    with app.worker():
        film = insert_lesson(environment, b"...", format="media", revision="1", title="Film")
        assert started.wait(30)
        message_keys, garden = (
            environment.insert_messages("hello"),
            insert_lesson(environment, GARDEN),
        )
        wait_until(
            lambda: (
                search_ids(app, "hello") == message_keys
                and search_ids(app, SEMANTIC_QUERY) == {garden}
            )
        )
        assert search_ids(app, "film", semantic_ratio=0) == {film}
        app.erase("lessons", film, reason="gdpr")
        wait_until(lambda: app.erasures()[0].completed_at)
        released.set()
        wait_until(lambda: not environment.fetch_value("SELECT count(*) FROM sightline.job"))
    assert count_derivations(environment) == 1


def test_files_are_cited_by_page_or_heading_and_extracted_again_on_change(environment):
    key = insert_lesson(environment, build_pdf([MUSIC], [GARDEN]), format="file", revision="a")
    app = environment.create_synced_app(declare_lesson())
    [hit] = search_results(app, "tomatoes")
    assert (hit.citation.page, hit.url) == (2, f"/lessons/{key}?page=2")
    environment.execute(
        "UPDATE lessons SET content = %s, revision = 'b'", build_docx("# Strings", MUSIC)
    )
    assert (search_keys(app, "tomatoes"), app.open("lessons", key, actor=ANA).full_text) == ([], "")
    app.sync()
    assert (search_keys(app, "tomatoes"), search_results(app, "guitar")[0].citation) == (
        [],
        Citation("Strings"),
    )
    environment.execute("UPDATE lessons SET content = 'plain', format = 'text', revision = NULL")
    app.sync()
    assert count_derivations(environment) == 1


def test_title_change_does_not_extract_the_file_again(environment, monkeypatch):
    key = insert_lesson(environment, build_pdf([GARDEN]), format="file", revision="a")
    app = environment.create_synced_app(declare_lesson())
    monkeypatch.delattr(Extractor, "extract")
    environment.execute("UPDATE lessons SET title = 'Summer'")
    app.sync()
    app.rebuild()
    assert search_keys(app, SEMANTIC_QUERY) == [key]


def test_transcription_model_change_transcribes_nothing_again(environment):
    recording = build_speech_wav({}, seconds=2, noise_amplitude=500)
    key, stub = insert_lesson(environment, recording, format="media", revision="1"), ModelStub()
    with serve_model_api(stub.application) as url:
        for model in "whisper-1", "gpt-transcribe":
            files = Files(transcription={"provider": "openai", "url": url, "model": model})
            app = environment.create_synced_app(declare_lesson(index_type="text"), files=files)
        app.rebuild()
    assert (search_keys(app, "volcano"), stub.transcription_count) == ([key], 1)


def test_speech_is_cited_by_its_start_time(environment):
    sentences = {
        2: "Welcome to this lesson about the history of music.",
        45: "Please open the computer and read the question.",
    }
    (environment.directory / "talk.wav").write_bytes(build_speech_wav(sentences))
    environment.execute("ALTER TABLE lessons ALTER content TYPE text")
    environment.execute(
        "INSERT INTO lessons (content, format, revision) VALUES ('talk.wav', 'media', '1')"
    )
    files = Files(
        folder=environment.directory, transcription={"model": WHISPER_TINY, "language": "en"}
    )
    app = environment.create_synced_app(declare_lesson(), files=files)
    for q, start_seconds in (("computer", 45), ("the history of music", 2)):
        assert abs(search_results(app, q)[0].citation.start_seconds - start_seconds) < 3


@pytest.mark.parametrize(
    ("content", "columns", "reason"),
    [
        (b"%PDF-1.4 torn", {"format": "file", "revision": "1"}, "PDF"),
        (b"x", {"format": "file"}, "no revision"),
        ("word " * 500, {}, "longer than 1000 bytes"),
        (bytes(range(32)), {}, "binary data"),
        ("[1]", {"format": "segments"}, "egment"),
        ("text", {"format": "rtf"}, "format is not one of"),
    ],
)
def test_refused_content_has_a_reason_and_its_title_is_still_found(
    environment, content, columns, reason
):
    key, valid_key = (
        insert_lesson(environment, content, title="Knots", **columns),
        insert_lesson(environment, GARDEN),
    )
    app = environment.create_synced_app(declare_lesson(), limits=Limits(document_characters=1000))
    assert reason in app.refusal("lessons", key)
    assert (search_keys(app, "knots"), app.refusal("lessons", valid_key)) == ([key], None)
    assert app.status().surfaces[0].refused == 1
    environment.execute(
        "UPDATE lessons SET content = %s, format = 'segments'", build_transcript({1: "hi"}).encode()
    )
    app.sync()
    assert app.refusal("lessons", key) is None


def test_granted_role_reads_a_refusal_and_retry_clears_it(environment, create_role):
    key = insert_lesson(environment, build_pdf([GARDEN]), format="file", revision="1")
    app = environment.create_synced_app(declare_lesson(), files=Files(file_megabytes=0.0001))
    name, url = create_role("")
    app.install(grant=name)
    with environment.connect().__class__.connect(url) as connection:
        [(reason,)] = connection.execute("SELECT sightline.refusal('lessons', '01')")
    assert reason == app.refusal("lessons", key) is not None
    default_limit_app = environment.create_app(declare_lesson())
    default_limit_app.retry_quarantine()
    assert (default_limit_app.refusal("lessons", key), search_keys(app, "tomatoes")) == (
        None,
        [key],
    )


def test_file_is_not_indexed_if_its_virus_scan_fails_or_cannot_run(environment, clamd):
    infected = insert_lesson(
        environment, build_pdf([f"walrus {VIRUS_SIGNATURE}"]), format="file", revision="1"
    )
    clean = insert_lesson(environment, build_pdf(["walrus"]), format="file", revision="1")
    surface = declare_lesson(index_type="text")
    app = environment.create_app(
        surface, files=Files(clamd=str(environment.directory / "nobody-listens"))
    )
    app.install()
    with pytest.raises(SightlineError, match="clamd"):
        app.sync()
    assert search_ids(app, "walrus") == set()
    app = environment.create_synced_app(surface, files=Files(clamd=clamd))
    assert search_keys(app, "walrus") == [clean]
    assert "virus" in app.refusal("lessons", infected)


def test_lazy_vectors_are_computed_for_the_searching_user_and_reported_as_degraded(environment):
    ana_key, ben_key = (
        insert_lesson(environment, GARDEN),
        insert_lesson(environment, GARDEN, course=3),
    )
    app = environment.create_synced_app(declare_lesson(freshness="async_lazy"))
    assert list_vector_keys(app) == set()
    for _ in range(2):
        page = app.search("tomatoes", actor=ANA)
        assert (get_ids(page), page.degraded) == ([ana_key], ["semantic"])
    assert environment.fetch_value("SELECT count(*) FROM sightline.job") == 1
    app.sync()
    assert (search_keys(app, SEMANTIC_QUERY), list_vector_keys(app)) == ([ana_key], {ana_key})
    with app.worker():
        assert app.search(SEMANTIC_QUERY, actor=BEN).degraded == ["semantic"]
        wait_until(lambda: search_ids(app, SEMANTIC_QUERY, BEN) == {ben_key})


def run_worker_until_idle(environment, app):
    """Run a worker until no work is left. Unlike `sync`, time out if the jobs never end."""
    backlog_query = """
        SELECT EXISTS (TABLE sightline.job) OR EXISTS (TABLE sightline.outbox)
            OR EXISTS (SELECT FROM sightline.index WHERE role = 'building')
    """
    with app.worker():
        wait_until(lambda: not environment.fetch_value(backlog_query), timeout=20)


def build_chunk_settings(**changes):
    return vars(declare_lesson().chunks) | changes


def test_version_with_another_context_preserves_the_old_versions_vectors(environment, server):
    key = insert_lesson(environment, GARDEN, unit=4)
    old_app = create_remote_embedding_app(environment, server)
    new_app = create_remote_embedding_app(
        environment, server, declare_lesson(chunks=build_chunk_settings(context=["unit"]))
    )
    assert search_keys(new_app, SEMANTIC_QUERY) == [key]
    assert search_ids(old_app, SEMANTIC_QUERY) == {key}


@pytest.mark.parametrize("changed", ["context", "source"])
def test_two_versions_that_embed_one_document_in_batches_both_finish(
    environment, server, monkeypatch, changed
):
    monkeypatch.setattr("sightline.indexing.deriver._MAX_WINDOWS_PER_RUN", 2)
    key = insert_lesson(environment, MUSIC, unit=4)
    create_remote_embedding_app(environment, server)
    surface = declare_lesson(chunks=build_chunk_settings(context=["unit"]))
    if changed == "source":
        surface = declare_lesson_source(
            f"SELECT {COLUMNS_WITHOUT_TITLE}, 'Summer'::text AS title FROM lessons"
        )
    new_app = environment.create_app(surface, embedding=server.build_settings(max_tokens=500))
    new_app.install()
    update_lesson(environment, key, "".join(f"# Part {n}\n\n{GARDEN}\n\n" for n in range(5)))
    run_worker_until_idle(environment, new_app)
    assert search_keys(new_app, SEMANTIC_QUERY) == [key]


def test_version_with_the_same_windows_reuses_their_vectors(environment, server):
    key = insert_lesson(environment, GARDEN, unit=4)
    create_remote_embedding_app(environment, server)
    server.texts.clear()
    new_app = create_remote_embedding_app(environment, server, declare_lesson(group="unit"))
    assert server.texts == []
    assert search_keys(new_app, SEMANTIC_QUERY) == [key]


def test_new_key_column_does_not_reuse_another_documents_extracted_text(environment):
    insert_lesson(environment, build_pdf([GARDEN]), format="file", revision="1", unit=2, course=3)
    insert_lesson(environment, build_pdf([MUSIC]), format="file", revision="1", unit=1)
    environment.execute("ALTER TABLE lessons ADD UNIQUE (unit), ALTER unit SET NOT NULL")
    environment.create_synced_app(declare_lesson(index_type="text"))
    app = environment.create_synced_app(declare_lesson(index_type="text", key="unit", url=None))
    assert (search_keys(app, "tomatoes"), search_keys(app, "guitar")) == ([], ["1"])


def declare_lesson_source(source):
    watch = [{"table": "lessons", "column": "id"}]
    return declare_lesson(table=None, source=source, key="id", watch=watch)


def test_duplicate_key_is_quarantined_without_endless_embedding(environment):
    environment.execute("ALTER TABLE lessons DROP CONSTRAINT lessons_pkey")
    app = environment.create_synced_app(declare_lesson_source("SELECT * FROM lessons"))
    insert_lesson(environment, GARDEN, id=1), insert_lesson(environment, MUSIC, id=1)
    run_worker_until_idle(environment, app)
    assert (len(app.quarantine()), count_derivations(environment)) == (1, 0)


@pytest.mark.parametrize("state", ["22012", "21000", "P0001"])
def test_row_that_starts_to_fail_during_extraction_is_quarantined_without_retry(
    environment, monkeypatch, caplog, state
):
    def define_checked_function(body):
        header = "FUNCTION checked(text) RETURNS text LANGUAGE plpgsql STABLE"
        environment.execute(f"CREATE OR REPLACE {header} AS $$ BEGIN {body}; END $$")

    def extract(*_):
        define_checked_function(f"RAISE SQLSTATE '{state}'")
        return Extraction([Passage("quokka")])

    define_checked_function("RETURN $1")
    monkeypatch.setattr(Extractor, "extract", extract)
    app = environment.create_synced_app(
        declare_lesson_source(
            f"SELECT {COLUMNS_WITHOUT_TITLE}, checked(title) AS title FROM lessons"
        )
    )
    insert_lesson(environment, b"...", format="file", revision="1")
    run_worker_until_idle(environment, app)
    assert (len(app.quarantine()), count_derivations(environment)) == (1, 0)
    assert "tried again" not in caplog.text


def test_volatile_text_is_not_embedded_endlessly(environment):
    app = environment.create_synced_app(
        declare_lesson_source(
            f"SELECT {COLUMNS_WITHOUT_TITLE}, 'Draw ' || random() AS title FROM lessons"
        )
    )
    insert_lesson(environment, GARDEN)
    run_worker_until_idle(environment, app)
    assert count_derivations(environment) == 0


def test_null_content_deletes_its_vectors(environment):
    insert_lesson(environment, GARDEN)
    app = environment.create_synced_app(declare_lesson())
    environment.execute("UPDATE lessons SET content = NULL")
    app.sync()
    assert (count_derivations(environment), list_vector_keys(app)) == (0, set())


def test_scrub_deletes_derivations_of_a_row_whose_delete_was_missed(environment):
    removed_key = insert_lesson(environment, build_pdf([GARDEN]), format="file", revision="1")
    insert_lesson(environment, build_pdf([MUSIC]), format="file", revision="1")
    app = environment.create_synced_app(declare_lesson(index_type="text"))
    environment.execute("DELETE FROM lessons WHERE id = %s", removed_key)
    environment.execute("DELETE FROM sightline.outbox")
    app.scrub()
    assert count_derivations(environment) == 1


def test_binary_content_limit_is_reported_in_bytes(environment):
    key = insert_lesson(environment, "队列" * 200)
    app = environment.create_synced_app(
        declare_lesson(index_type="text"), limits=Limits(document_characters=1000)
    )
    assert app.refusal("lessons", key) == "The content is longer than 1000 bytes."


def test_text_that_the_server_always_rejects_blocks_no_other_text(environment, server):
    app, build_response = create_remote_embedding_app(environment, server), server.build_response
    server.build_response = lambda path, body, key: (
        (400, {}) if "poison" in str(body) else build_response(path, body, key)
    )
    valid_keys = {insert_lesson(environment, content) for content in (GARDEN, MUSIC, QUEUES)}
    insert_lesson(environment, "poison")
    with app.worker():
        wait_until(lambda: list_vector_keys(app) == valid_keys)


def test_sync_reports_a_derivation_whose_save_always_fails(environment, server):
    app = create_remote_embedding_app(environment, server)
    environment.execute("ALTER TABLE sightline.derivation ADD CONSTRAINT fault CHECK (false)")
    key = insert_lesson(environment, GARDEN)
    with pytest.raises(SyncFailed, match="CheckViolation"):
        app.sync()
    environment.execute("ALTER TABLE sightline.derivation DROP CONSTRAINT fault")
    app.sync()
    assert list_vector_keys(app) == {key}
