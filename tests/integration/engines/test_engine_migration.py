"""Migration between engines, and delayed writes to an engine server."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

from sightline import Engine, Limits
from sightline.content.source_text import PlainText
from sightline.demo.community import read_example_file
from sightline.engines.protocols import TextDocument, build_index_schema
from tests.support.chat import MESSAGE
from tests.support.indexes import count_indexed_documents, open_text_index
from tests.support.polling import wait_until
from tests.support.search import get_ids


def test_searches_succeed_during_migration_to_meilisearch(community, servers):
    environment, running = community
    expected, stop = (
        set(get_ids(running.search("starter", actor=1, types="message"))),
        threading.Event(),
    )

    def search_until_stopped():
        responses = []
        while not stop.wait(0.02):
            page = running.search("starter", actor=1, types="message")
            responses.append((set(get_ids(page)), page.degraded))
        return responses

    url = servers.get_settings("meilisearch")["meilisearch"]["url"]
    with running.worker(), ThreadPoolExecutor(1) as pool:
        searching = pool.submit(search_until_stopped)
        try:
            edited = f'engine.text = "meilisearch"\nengine.meilisearch.url = "{url}"\n'
            moved = environment.configure_app(edited + read_example_file("sightline.toml"))
            assert environment.run_cli("rebuild", **os.environ).returncode == 0
        finally:
            stop.set()
        assert len(searching.result()) > 10
        assert all(response == (expected, []) for response in searching.result())
        serving = "SELECT DISTINCT layout #>> '{home,engine}' FROM sightline.index WHERE role = %s"
        assert environment.execute(serving, "serving") == [("meilisearch",)]
        environment.execute("UPDATE lessons SET body = 'quokka' WHERE id = 1")
        wait_until(lambda: get_ids(running.search("quokka", actor=1)) == ["1"])
    assert get_ids(moved.search("can I use an electric mixer", actor=1, types="vault"))
    moved.scrub()
    assert not list(environment.index_directory.glob("*.index"))
    moved.uninstall()


def test_delayed_write_of_an_erased_document_is_deleted(environment, servers, monkeypatch):
    monkeypatch.setattr("sightline.indexing.worker._MAINTENANCE_INTERVAL", 0.1)
    [key] = environment.insert_messages("quokka")
    engine = Engine(text="meilisearch", **servers.get_settings("meilisearch"))
    app = environment.create_synced_app(MESSAGE, engine=engine)
    app.erase("message", key, reason="moderated")
    app.finish_erasures()
    with open_text_index(environment) as (server, index):
        writer = server.open_writer(index.name, build_index_schema(index.definition))
        writer.upsert(
            TextDocument(key, PlainText(["quokka"], "english", None), 0, 0, 0, ["1", "1", "1"])
        )
        environment.execute("UPDATE sightline.index SET position = %s", writer.commit())
        writer.close(optimize=True)
    assert count_indexed_documents(environment) == 1
    with environment.create_app(MESSAGE, engine=engine, limits=Limits(worker_seconds=5)).worker():
        wait_until(lambda: count_indexed_documents(environment) == 0)
    app.uninstall()
