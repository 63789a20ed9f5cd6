"""`status` and /readyz report whether a search would work, and whether a worker is running."""

import json
import shutil
import threading

import pytest
from fastapi.testclient import TestClient

from sightline import Auth, Engine
from sightline.engines.tantivy.engine import TantivyEngine
from sightline.errors import IndexUnavailable, QueryFailed, SyncFailed
from sightline.web.api import create_api
from tests.support.chat import ANA, MESSAGE, declare_message, declare_message_access, declare_table
from tests.support.lessons import GARDEN, LESSON_SCHEMA, declare_lesson, insert_lesson
from tests.support.polling import wait_until
from tests.support.tcp_proxy import TcpProxy
from tests.support.web import TOKENS


def get_readiness(app):
    return TestClient(create_api(app, TOKENS)).get("/readyz")


def assert_unavailable(app, cause, surface="message"):
    alerts = app.status().alerts
    prefix = f"surface.{surface} cannot be searched"
    assert any(alert.startswith(prefix) and cause in alert for alert in alerts), alerts
    assert get_readiness(app).status_code == 503


def test_status_alerts_while_a_server_engine_is_unreachable(environment, servers):
    with TcpProxy(servers.get_settings("meilisearch")["meilisearch"]["url"]) as proxy:
        app = environment.create_synced_app(
            engine=Engine(text="meilisearch", meilisearch={"url": proxy.url})
        )
        with proxy.simulate_outage():
            assert_unavailable(app, "Meilisearch")
        assert app.status().alerts == []
        app.uninstall()


def remove_directory(environment):
    shutil.rmtree(environment.index_directory)


def remove_segment_files(environment):
    for path in environment.index_directory.glob("*.index/*.term"):
        path.unlink()


def advance_recorded_position(environment):
    environment.execute("UPDATE sightline.index SET position = position + 1000000000")


@pytest.mark.parametrize(
    "damage_index", [remove_directory, remove_segment_files, advance_recorded_position]
)
def test_damaged_index_alerts_despite_a_cached_reader(environment, damage_index):
    environment.insert_messages("hello")
    app = environment.create_synced_app()
    assert app.search("hello", actor=ANA).results
    damage_index(environment)
    assert_unavailable(app, "text index")
    assert not app.status().surfaces[0].available
    with pytest.raises(IndexUnavailable, match=r"surface\.message"):
        app.check_readiness()
    assert app.sync().alerts == []
    assert get_readiness(app).json() == {"status": "ok"}


def test_missing_index_fails_status_and_readyz_but_not_healthz(environment):
    app = environment.configure_synced_app()
    shutil.rmtree(environment.index_directory)
    result = environment.run_cli("status")
    assert (result.returncode, result.stdout) == (1, "message: unavailable, 0 documents\n")
    client = TestClient(create_api(app, TOKENS))
    response = client.get("/readyz")
    assert (response.status_code, response.json()["code"]) == (503, "index_unavailable")
    assert response.json()["detail"] == "The search index is unavailable."
    assert "message" not in response.text
    assert client.get("/healthz").status_code == 200


def test_missing_vector_index_alerts(environment):
    environment.execute(LESSON_SCHEMA)
    insert_lesson(environment, GARDEN)
    app = environment.create_synced_app(declare_lesson())
    assert app.status().alerts == []
    shutil.rmtree(next(environment.index_directory.glob("*.vectors")))
    assert_unavailable(app, "vector index", "lessons")


def test_renamed_content_column_alerts(environment):
    environment.execute(LESSON_SCHEMA)
    app = environment.create_synced_app(declare_lesson(index_type="text"))
    environment.execute("ALTER TABLE lessons RENAME content TO renamed")
    assert_unavailable(app, "does not exist", "lessons")


@pytest.mark.parametrize(
    "migration",
    [
        "ALTER TABLE members RENAME user_id TO renamed",
        "ALTER TABLE blocks RENAME blocked_id TO renamed",
        "ALTER TABLE users RENAME active TO renamed",
        "ALTER TABLE users RENAME acl TO renamed",
        "ALTER TABLE users RENAME name TO renamed",
    ],
)
def test_migration_that_breaks_search_sql_alerts(environment, migration):
    environment.insert_messages("hello")
    declaration = declare_message_access(version="SELECT acl FROM users WHERE id = :actor")
    app = environment.create_synced_app(
        declaration, auth=Auth(active="SELECT active FROM users WHERE id = :actor")
    )
    assert app.status().alerts == []
    environment.execute(migration)
    with pytest.raises(QueryFailed):
        app.search("hello", actor=ANA)
    assert_unavailable(app, "does not exist")


def test_access_rule_that_rejects_unknown_users_does_not_alert(environment):
    environment.execute(
        """CREATE FUNCTION get_channels(actor int) RETURNS SETOF int LANGUAGE plpgsql STABLE AS $$
        BEGIN
            IF actor = 0 THEN RAISE insufficient_privilege; END IF;
            RETURN QUERY SELECT channel_id FROM members WHERE user_id = actor;
        END $$"""
    )
    app = environment.create_synced_app(
        declare_message_access(scopes="SELECT * FROM get_channels(:actor)")
    )
    assert app.status().alerts == []


def test_only_this_process_declarations_are_probed(environment):
    environment.execute("CREATE TABLE note (id int PRIMARY KEY, body text)")
    environment.create_synced_app(MESSAGE)
    assert_unavailable(
        environment.create_app(MESSAGE, declare_table("note")), "no index has been built", "note"
    )
    assert_unavailable(
        environment.create_app(declare_message(language="de")), "no index has been built"
    )
    environment.create_synced_app(MESSAGE, declare_table("note"))
    shutil.rmtree(next(environment.index_directory.glob("sightline_note_*")))
    subset = environment.create_app(MESSAGE)
    assert (subset.status().alerts, get_readiness(subset).status_code) == ([], 200)


def test_engine_outage_alerts_with_nothing_pending(app, monkeypatch):
    def reject_connection(*_):
        raise IndexUnavailable("connection refused.")

    for method in ("is_index_current", "get_size_bytes"):
        monkeypatch.setattr(TantivyEngine, method, reject_connection)
    assert_unavailable(app, "connection refused")


def test_unresponsive_engine_times_out_and_gets_no_further_calls(app, monkeypatch):
    released, calls = threading.Event(), []

    def block_until_released(*arguments):
        calls.append(arguments)
        return released.wait()

    monkeypatch.setattr("sightline.admin.readiness.ENGINE_TIMEOUT_SECONDS", 0.5)
    for method in ("is_index_current", "get_size_bytes"):
        monkeypatch.setattr(TantivyEngine, method, block_until_released)
    try:
        for _ in range(3):
            assert_unavailable(app, "did not respond")
        assert len(calls) == 2
    finally:
        released.set()
    wait_until(lambda: app.status().alerts == [])


def test_readyz_caches_its_result_until_it_expires(environment, app, monkeypatch):
    client = TestClient(create_api(app, TOKENS))
    assert client.get("/readyz").status_code == 200
    monkeypatch.setattr("sightline.web.health.CACHE_SECONDS", 3600)
    shutil.rmtree(environment.index_directory)
    wait_until(lambda: client.get("/readyz").status_code == 503)
    app.sync()
    assert client.get("/readyz").status_code == 503


@pytest.mark.parametrize("operation", ["backfill", "rebuild", "scrub", "rollback"])
def test_build_without_worker_is_reported_and_then_alerts(environment, operation):
    environment.insert_messages("hello")
    app = environment.configure_app()
    app.install()
    if operation != "backfill":
        app.sync()
    if operation == "rollback":
        app.rebuild()
        app.rollback("message", wait=False)
    elif operation != "backfill":
        getattr(app, operation)(wait=False)
    result = environment.run_cli("status")
    assert "is waiting: no worker is running" in result.stdout
    assert (result.returncode, "building" in result.stdout) == (0, False)

    environment.execute("UPDATE sightline.index SET created_at = now() - interval '1 hour'")
    assert app.status().alerts == []  # a job was queued recently, as when a worker restarts
    environment.execute("UPDATE sightline.job SET run_after = now() - interval '1 hour'")
    result = environment.run_cli("status", "--json")
    status = json.loads(result.stdout)
    assert (status["workerRunning"], status["surfaces"][0]["waitingForWorker"]) == (False, True)
    assert (result.returncode, "no worker is running" in status["alerts"][0]) == (1, True)

    with app.worker():
        wait_until(lambda: app.status().worker_running)
        assert (app.status().alerts, app.status().surfaces[0].waiting_for_worker) == ([], False)
    status = app.sync()
    assert (status.alerts, status.surfaces[0].waiting_for_worker) == ([], False)


def test_status_alerts_in_a_copied_index_directory(environment, app):
    copy_directory = environment.directory / "copy"
    shutil.copytree(environment.index_directory, copy_directory)
    copy_app = environment.create_app(path=copy_directory)
    [alert] = copy_app.status().alerts
    assert f"{copy_directory} is not updated" in alert
    assert str(environment.index_directory) in alert and "sightline takeover" in alert
    with pytest.raises(SyncFailed, match="sightline takeover"):
        copy_app.sync()
    assert app.status().alerts == []
    assert copy_app.takeover().alerts == []
    assert any("is not updated" in alert for alert in app.status().alerts)


def test_status_does_not_create_the_index_directory(environment, app):
    missing_directory = environment.directory / "missing"
    assert environment.create_app(path=missing_directory).status().alerts
    assert not missing_directory.exists()
