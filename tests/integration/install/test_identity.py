"""An index belongs to one database and one directory. Copies and other hosts never modify it."""

import json
import shutil
import subprocess
import sys
from contextlib import closing, suppress

import pytest

from sightline import Engine, Limits, SightlineError
from sightline.demo.binaries import find_postgres_binaries
from sightline.demo.postgres import run_private_postgres
from sightline.errors import IndexUnavailable, SyncFailed
from tests.support.chat import ANA, CHAT_SCHEMA, MESSAGE_TOML
from tests.support.environment import TestEnvironment
from tests.support.polling import wait_until
from tests.support.replication import copy_postgres, promote_standby, wait_for_replay
from tests.support.search import search_ids

pytestmark = pytest.mark.unmigrated

# Runs a command whose host name, index path and boot id are those of another container.
IN_ANOTHER_CONTAINER = """
import pathlib, sys
from sightline.cli.main import main
pathlib.Path.read_text = lambda path, *a, read=pathlib.Path.read_text, **k: (
    "another kernel" if path.name == "boot_id" else read(path, *a, **k)
)
main()
"""


@pytest.fixture(params=["embedded", "meilisearch"])
def engine(request, servers):
    return Engine(text=request.param, **servers.get_settings(request.param))


@pytest.fixture
def primary(tmp_path):
    """A dedicated Postgres server and a test environment on it."""
    with (
        run_private_postgres(fsync="off") as server,
        closing(TestEnvironment(server.get_url(), tmp_path)) as environment,
    ):
        environment.execute(CHAT_SCHEMA)
        yield server, environment


def dump_database(environment):
    return subprocess.check_output(
        [find_postgres_binaries() / "pg_dump", "--clean", "--if-exists", environment.url]
    )


def restore_dump(environment, dump):
    command = [
        find_postgres_binaries() / "psql",
        "--quiet",
        "--set=ON_ERROR_STOP=1",
        environment.url,
    ]
    subprocess.run(command, input=dump, check=True, capture_output=True)


def search_with_new_app(environment, **options):
    """Search from a new `Sightline` instance, and return the result ids and `degraded`."""
    is_configured = (environment.directory / "sightline.toml").exists()
    page = (
        environment.configure_app() if is_configured else environment.create_app(**options)
    ).search("hello", actor=ANA)
    return {result.id for result in page.results}, page.degraded


def list_indexes(path):
    return sorted(index.name for index in path.glob("*.index"))


@pytest.mark.parametrize("is_copy", [False, True])
def test_databases_that_share_a_directory_keep_their_own_indexes(
    environment, create_environment, is_copy
):
    keys = environment.insert_messages("hello")
    environment.create_synced_app().close()
    other = create_environment(environment.url.rsplit("/")[-1] if is_copy else "template0")
    other.execute("TRUNCATE messages" if is_copy else CHAT_SCHEMA)
    with environment.create_app().worker():
        app = other.create_synced_app()
        assert search_ids(app, "hello") == set()
        assert search_with_new_app(environment) == (keys, [])
        app.uninstall()
    assert search_with_new_app(environment) == (keys, [])
    assert len(list_indexes(environment.index_directory)) == 1


def test_index_of_a_recreated_database_is_deleted(environment, postgres):
    for _ in range(2):
        environment.execute("CREATE DATABASE recreated")
        with closing(
            TestEnvironment(postgres.get_url("recreated"), environment.directory)
        ) as other:
            other.execute(CHAT_SCHEMA)
            other.create_synced_app()
        environment.execute("DROP DATABASE recreated WITH (FORCE)")
    assert len(list_indexes(environment.index_directory)) == 1


def test_moved_directory_does_not_count_as_scrubbed(environment):
    environment.insert_messages("hello")
    app = environment.create_synced_app()
    environment.index_directory.rename(environment.directory / "previous release")
    app.erase("message", 1, reason="gdpr")
    with pytest.raises(SyncFailed, match="--old-files-deleted"):
        app.scrub()
    assert app.erasures()[0].scrubbed_at is None
    app.takeover(old_files_deleted=True)
    assert app.erasures()[0].scrubbed_at


def test_reader_at_another_address_searches_after_a_clean_restart(primary):
    server, environment = primary
    keys = environment.insert_messages("hello")
    environment.create_synced_app()
    server._run_program("pg_ctl", "stop", "--wait", "--mode=fast")
    server.start()
    assert search_with_new_app(
        environment, url=environment.url.replace("127.0.0.1", "localhost")
    ) == (
        keys,
        [],
    )


@pytest.mark.parametrize("command", ["fork", "uninstall"])
def test_base_backup_never_modifies_the_original_index(primary, engine, command):
    server, environment = primary
    keys = environment.insert_messages("hello")
    environment.create_synced_app(engine=engine)
    with (
        copy_postgres(server, standby=False) as clone,
        closing(TestEnvironment(clone.get_url(), environment.directory)) as staging,
    ):
        staging.execute("UPDATE messages SET body = 'anonymized'")
        app = staging.create_app(engine=engine)
        with suppress(IndexUnavailable):
            app.sync()
        assert search_with_new_app(environment, engine=engine) == (keys, [])
        for operation in (app.sync, lambda: app.search("hello", actor=ANA)):
            with pytest.raises(IndexUnavailable, match=r"sightline promote.*sightline fork"):
                operation()
        if command == "fork":
            app.fork()
            app.scrub()
            assert search_ids(app, "anonymized") == keys
        app.uninstall()
    assert search_with_new_app(environment, engine=engine) == (keys, [])
    environment.create_app(engine=engine).uninstall()


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_restart_needs_no_command(primary, engine, mode):
    server, environment = primary
    environment.create_synced_app(engine=engine)
    server._run_program("pg_ctl", "stop", "--wait", f"--mode={mode}")
    server.start()
    assert search_with_new_app(environment, engine=engine) == (set(), [])
    keys = environment.insert_messages("hello")
    # After a clean restart, a new container with an empty directory is trusted too.
    is_new_container = mode == "fast" and engine.text != "embedded"
    app = environment.create_app(
        engine=engine,
        path=environment.directory / "new" if is_new_container else environment.index_directory,
    )
    assert app.sync().surfaces[0].version == 1
    assert search_ids(app, "hello") == keys
    app.uninstall()


@pytest.mark.parametrize("is_listed_in_url", [True, False])
def test_failover_keeps_the_index(primary, is_listed_in_url):
    server, environment = primary
    keys = environment.insert_messages("hello")
    with copy_postgres(server, standby=True) as standby:
        multi_host_url = environment.url.replace(
            f":{server.port}", f":{server.port},127.0.0.1:{standby.port}"
        )
        environment.create_synced_app(url=multi_host_url if is_listed_in_url else environment.url)
        indexes = list_indexes(environment.index_directory)
        wait_for_replay(server, standby)
        server.stop()
        promote_standby(standby)
        with closing(
            TestEnvironment(
                multi_host_url if is_listed_in_url else standby.get_url(), environment.directory
            )
        ) as successor:
            keys |= successor.insert_messages("hello")
            app = successor.create_app()
            app.sync() if is_listed_in_url else app.promote()
            assert (search_ids(app, "hello"), list_indexes(environment.index_directory)) == (
                keys,
                indexes,
            )


@pytest.mark.parametrize("is_in_place", [True, False])
def test_dump_with_an_active_lease_is_indexed_without_waiting(
    environment, create_environment, is_in_place
):
    keys = environment.insert_messages("hello")
    app = environment.create_synced_app()
    with app.worker():
        keys |= environment.insert_messages("hello")
        wait_until(lambda: search_ids(app, "hello") == keys)
        dump = dump_database(environment)
    target = environment if is_in_place else create_environment()
    target.index_directory = (
        environment.index_directory if is_in_place else environment.directory / "other host"
    )
    restore_dump(target, dump)
    assert target.create_app().sync().alerts == []
    assert search_with_new_app(target) == (keys, [])
    assert len(list_indexes(target.index_directory)) == 1


def test_sync_in_another_directory_fails_despite_a_stale_lease(environment, monkeypatch):
    monkeypatch.setattr("sightline.indexing.lease._MIN_LEASE_SECONDS", 1)
    environment.create_synced_app()
    environment.execute("UPDATE sightline.installation SET lease_renewed_at = now()")
    other_app = environment.create_app(
        path=environment.directory / "other host", limits=Limits(worker_seconds=2)
    )
    with pytest.raises(SyncFailed, match="sightline takeover"):
        other_app.sync()


@pytest.mark.parametrize("command", ["promote", "fork"])
def test_restored_copy_is_not_scrubbed_until_its_relation_is_known(
    environment, create_environment, engine, command
):
    environment.insert_messages("hello")
    original = environment.create_synced_app(engine=engine)
    copy = create_environment()
    restore_dump(copy, dump_database(environment))
    app = copy.create_app(engine=engine)
    app.erase("message", 1, reason="gdpr")
    with pytest.raises(SyncFailed, match="sightline promote"):
        app.scrub()
    assert app.erasures()[0].scrubbed_at is None
    app.promote()
    assert (app.erasures()[0].scrubbed_at, search_with_new_app(environment, engine=engine)) == (
        None,
        ({"1"}, []),
    )
    app.fork() if command == "fork" else app.promote(delete_original_indexes=True)
    assert app.erasures()[0].scrubbed_at
    if command == "fork":
        assert search_with_new_app(environment, engine=engine) == ({"1"}, [])
    else:
        with pytest.raises(IndexUnavailable):
            search_with_new_app(environment, engine=engine)
    app.uninstall(), original.uninstall()


@pytest.mark.parametrize("copies_the_index", [False, True])
def test_command_in_another_directory_preserves_the_serving_index(environment, copies_the_index):
    environment.insert_messages("hello", count=2)
    app = environment.configure_synced_app()
    other = environment.directory / "other"
    other.mkdir()
    shutil.copy(environment.directory / "sightline.toml", other)
    if copies_the_index:
        shutil.copytree(environment.index_directory, other / ".sightline")
    config = f"--config={other / 'sightline.toml'}"
    erase_result = environment.run_cli("erase", "message", "1", "--reason=gdpr", config)
    assert search_with_new_app(environment) == ({"2"}, [])
    assert erase_result.returncode == 1
    assert (
        "the erasure is in force" in erase_result.stderr
        and str(environment.index_directory) in erase_result.stderr
    )
    for command in (["sync"], ["erasures", "--scrub"], ["reconcile"]):
        assert "sightline takeover" in environment.run_cli(*command, config).stderr
    assert search_with_new_app(environment) == ({"2"}, [])
    with app.worker():
        wait_until(lambda: app.erasures(only_open=True) == [])
        assert "worker is writing" in environment.run_cli("takeover", config).stderr
        assert environment.run_cli("erase", "message", "2", "--reason=gdpr", config).returncode == 0
        output = json.loads(environment.run_cli("erasures", "--scrub", "--json", config).stdout)
    assert all(entry["scrubbedAt"] for entry in output["erasures"])


@pytest.mark.parametrize("old_files_deleted", [False, True])
def test_erasure_is_scrubbed_only_when_the_old_directory_is_empty(environment, old_files_deleted):
    environment.insert_messages("hello")
    old_app, new_app = (
        environment.create_synced_app(),
        environment.create_app(path=environment.directory / "other host"),
    )
    new_app.erase("message", 1, reason="gdpr")
    with suppress(SightlineError):
        new_app.scrub()
    assert new_app.erasures()[0].scrubbed_at is None
    new_app.takeover()
    with pytest.raises(SyncFailed, match=str(environment.index_directory)):
        new_app.scrub()
    assert new_app.erasures()[0].scrubbed_at is None
    if old_files_deleted:
        new_app.takeover(old_files_deleted=True)
    else:
        with pytest.raises(SyncFailed, match="other host"):
            old_app.sync()
        assert list_indexes(environment.index_directory) == []
        new_app.sync()
    assert new_app.erasures()[0].scrubbed_at


def test_containers_with_the_same_host_name_and_path_have_one_writer(environment):
    """Simulate two containers by swapping their directories at one path."""
    keys = environment.insert_messages("hello")
    environment.configure_synced_app(MESSAGE_TOML)
    first = environment.index_directory.rename(environment.directory / "first container")
    second = subprocess.run(
        [sys.executable, "-c", IN_ANOTHER_CONTAINER, "sync"],
        cwd=environment.directory,
        capture_output=True,
        text=True,
    )
    shutil.rmtree(environment.index_directory)
    first.rename(environment.index_directory)
    assert search_with_new_app(environment) == (keys, [])
    assert "sightline takeover" in second.stderr


def test_workers_with_the_same_host_name_and_path_share_no_lease(environment, monkeypatch):
    monkeypatch.setattr("sightline.engines.directory.IndexDirectory.location", "host:/data")
    apps = [
        environment.create_app(path=environment.directory / name) for name in ("first", "second")
    ]
    apps[0].install()
    with apps[0].worker():
        keys = environment.insert_messages("hello")
        wait_until(lambda: list_indexes(environment.directory / "first"))
        apps[1].sync()
        assert (search_ids(apps[0], "hello"), list_indexes(environment.directory / "second")) == (
            keys,
            [],
        )
