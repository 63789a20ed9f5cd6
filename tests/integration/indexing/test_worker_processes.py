"""Worker processes that are killed, terminated, duplicated or disconnected from Postgres."""

import signal
import sys

import httpx
import psycopg
import pytest

from sightline.demo.postgres import run_private_postgres
from tests.support.chat import ANA, CHAT_SCHEMA, MESSAGE_TOML
from tests.support.environment import TestEnvironment
from tests.support.paths import REPOSITORY_ROOT
from tests.support.polling import wait_until
from tests.support.search import search_all_ids, search_ids

KILLED_WORKER_PROGRAM = """
import os, signal, sys
from sightline import Sightline
from sightline.engines.tantivy.writer import TantivyWriter

commit = TantivyWriter.commit
def commit_with_kill(writer):
    if sys.argv[1] == "after":
        commit(writer)
    os.kill(os.getpid(), signal.SIGKILL)
TantivyWriter.commit = commit_with_kill
Sightline.from_config().sync()
"""
COUNT_SLEEPING_QUERIES = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"


@pytest.fixture
def app(environment):
    return environment.configure_synced_app()


def kill_during_sync(environment, when):
    assert (
        environment.start_process("-c", KILLED_WORKER_PROGRAM, when, program=sys.executable).wait()
        == -signal.SIGKILL
    )


@pytest.mark.parametrize("when", ["before", "after"])
def test_worker_killed_around_the_engine_commit_loses_no_change(environment, app, when):
    keys = environment.insert_messages("hello", count=30)
    kill_during_sync(environment, when)
    app.sync()
    assert sorted(search_all_ids(app, "hello")) == sorted(keys)


def test_edit_reverted_after_a_crash_is_reindexed(environment, app):
    keys = environment.insert_messages("first")
    app.sync()
    environment.execute("UPDATE messages SET body = 'second'")
    kill_during_sync(environment, "after")
    environment.execute("UPDATE messages SET body = 'first'")
    app.sync()
    assert search_ids(app, "first") == keys


def test_sigterm_releases_the_batch(environment):
    source = (
        "SELECT id, body, channel_id, created_at FROM messages WHERE pg_sleep(likes) IS NOT NULL"
    )
    environment.configure_synced_app(
        MESSAGE_TOML.replace('table = "messages"', f'source = "{source}"\nkey = "id"')
        + 'watch = [{ table = "messages", column = "id" }]'
    )
    worker = environment.start_process("worker")
    environment.execute("INSERT INTO messages (body, likes) VALUES ('hello', 600)")
    wait_until(lambda: environment.fetch_value(COUNT_SLEEPING_QUERIES))
    worker.terminate()
    assert worker.wait(30) == 0
    assert environment.execute("SELECT keys, attempts, strikes FROM sightline.job") == [
        (["1"], 0, 0)
    ]
    assert environment.fetch_value(COUNT_SLEEPING_QUERIES) == 0


def test_standby_worker_takes_over_while_a_third_process_searches(environment, app):
    first = environment.start_process("worker")
    keys = environment.insert_messages("hello")
    wait_until(lambda: search_ids(app, "hello") == keys)
    second = environment.start_process("worker")
    second.stdout.readline()
    keys |= environment.insert_messages("hello")
    app.sync()
    assert search_ids(app, "hello") == keys
    first.kill()
    keys |= environment.insert_messages("hello")
    wait_until(lambda: search_ids(app, "hello") == keys)
    assert second.poll() is None


def test_running_worker_builds_a_newly_installed_declaration(environment, app):
    keys = environment.insert_messages("hello")
    environment.start_process("worker").stdout.readline()
    changed_app = environment.configure_app(MESSAGE_TOML + 'title = "body"')
    changed_app.install()
    wait_until(lambda: search_ids(changed_app, "hello") == keys)


def test_server_and_worker_survive_a_postgres_restart(tmp_path):
    with run_private_postgres() as postgres:
        environment = TestEnvironment(postgres.get_url(), tmp_path)
        try:
            environment.execute(CHAT_SCHEMA)
            environment.configure_app().install()
            url = environment.start_process("serve", "--port", "0").stdout.readline().split()[-1]
            headers = {
                "Authorization": f"Bearer {environment.run_cli('token', ANA).stdout.strip()}"
            }

            def search():
                return httpx.get(f"{url}/api/v1/search?q=hello", headers=headers, timeout=30)

            environment.insert_messages("hello")
            wait_until(lambda: search().json()["results"])
            postgres.stop()
            assert (search().status_code, search().json()["code"]) == (503, "database_unavailable")
            postgres.start()
            environment.insert_messages("hello")
            wait_until(lambda: len(search().json().get("results", ())) == 2)
            postgres.stop()
            postgres.start()
            assert search().status_code == 200
        finally:
            environment.close()


def test_terminated_pytest_run_stops_its_postgres(tmp_path):
    (tmp_path / "conftest.py").write_text((REPOSITORY_ROOT / "tests/conftest.py").read_text())
    (tmp_path / "test_wait.py").write_text(
        "import time\ndef test(postgres): print(postgres.get_url(), flush=True); time.sleep(60)"
    )
    environment = TestEnvironment(None, tmp_path)
    environment.variables["PYTHONPATH"] = str(REPOSITORY_ROOT)
    try:
        process = environment.start_process("-m", "pytest", "-qs", program=sys.executable)
        url = process.stdout.readline().strip()
        psycopg.connect(url).close()
    finally:
        environment.close()
    with pytest.raises(psycopg.OperationalError):
        psycopg.connect(url)
