"""sync_on_write on engines that no trigger can update."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

from sightline import Limits
from sightline.indexing.deriver import Deriver
from tests.support.chat import ANA, declare_message, declare_table
from tests.support.lessons import GARDEN, LESSON_SCHEMA, declare_lesson, insert_lesson, search_keys
from tests.support.polling import wait_until
from tests.support.search import get_ids

FRESH = declare_message(freshness="sync_on_write")
LONG_TIMEOUT = Limits(freshness_seconds=60)


@pytest.mark.parametrize("with_a_worker", [False, True])
def test_search_sees_every_earlier_commit(environment, with_a_worker):
    app = environment.create_synced_app(FRESH, limits=LONG_TIMEOUT)
    with environment.create_app(FRESH).worker() if with_a_worker else nullcontext():
        for n in range(5):
            assert search_keys(app, f"word{n}") == []
            assert environment.insert_messages(f"word{n}") == set(search_keys(app, f"word{n}"))
        environment.execute("UPDATE channels SET deleted_at = now()")
        assert search_keys(app, "word1") == []
        environment.execute("UPDATE channels SET deleted_at = NULL")
        assert search_keys(app, "word1") == ["2"]


def test_concurrent_writers_read_their_own_writes(environment):
    apps = [environment.create_synced_app(FRESH, limits=LONG_TIMEOUT) for _ in range(2)]

    def write_and_search(n):
        return environment.insert_messages(f"word{n}x") == set(
            search_keys(apps[n % 2], f"word{n}x")
        )

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(write_and_search, range(24)))


def test_search_waits_for_embeddings(environment):
    environment.execute(LESSON_SCHEMA)
    app = environment.create_synced_app(
        declare_lesson(freshness="sync_on_write"), limits=LONG_TIMEOUT
    )
    assert [insert_lesson(environment, GARDEN)] == search_keys(app, "watering vegetable plants")


def test_freshness_timeout_degrades_the_page(environment):
    old = environment.insert_messages("hello")
    app = environment.create_synced_app(FRESH, limits=Limits(freshness_seconds=0.2))
    environment.execute("UPDATE sightline.installation SET lease_renewed_at = now()")
    environment.insert_messages("hello")
    page = app.search("hello", actor=ANA)
    assert (set(get_ids(page)), page.degraded) == (old, ["freshness"])
    environment.execute("UPDATE sightline.installation SET lease_renewed_at = NULL")
    wait_until(lambda: len(app.search("hello", actor=ANA).results) == 2)


def test_sync_waits_for_the_embeddings_of_a_lost_index(environment, monkeypatch):
    environment.execute(LESSON_SCHEMA)
    key = insert_lesson(environment, GARDEN)
    environment.create_synced_app(declare_lesson())
    shutil.rmtree(environment.index_directory)
    environment.execute("DELETE FROM sightline.derivation")
    derive = Deriver.derive
    monkeypatch.setattr(Deriver, "derive", lambda *arguments: time.sleep(1) or derive(*arguments))
    app = environment.create_app(declare_lesson())
    app.sync()
    assert search_keys(app, "watering vegetable plants") == [key]


def test_search_from_another_directory_discards_no_index(environment, tmp_path):
    declared = declare_message(freshness="sync_on_write", engine={"text": "postgres_fts"})
    declarations = declared, declare_table("users", text=["name"])
    app = environment.create_synced_app(*declarations)
    remote_app = environment.create_app(
        *declarations, path=tmp_path / "laptop", limits=Limits(freshness_seconds=0.5)
    )
    inserted = environment.insert_messages("hello")
    assert remote_app.search("hello", actor=ANA, types="message").degraded == ["freshness"]
    app.sync()
    assert set(search_keys(remote_app, "hello", types="message")) == inserted
    page = app.search("ana", actor=ANA, types="users")
    assert (get_ids(page), page.degraded) == (["1"], [])


def test_read_only_role_reports_degraded_freshness(environment, create_role):
    environment.create_synced_app(FRESH)
    _, url = create_role(
        "GRANT USAGE ON SCHEMA sightline TO {role}; "
        "GRANT SELECT ON ALL TABLES IN SCHEMA public, sightline TO {role}"
    )
    environment.insert_messages("hello")
    page = environment.create_app(FRESH, url=url).search("hello", actor=ANA)
    assert (get_ids(page), page.degraded) == ([], ["freshness"])
