"""The index directory is derived data: loss or corruption is detected, and it is rebuilt."""

import shutil

import pytest

from sightline.errors import IndexUnavailable
from tests.support.chat import ANA, CHAT_SCHEMA, MESSAGE, declare_table
from tests.support.polling import wait_until
from tests.support.search import search_ids


def delete_directory(environment):
    shutil.rmtree(environment.index_directory)


def corrupt_metadata(environment):
    next(environment.index_directory.glob("*/meta.json")).write_text("{")


def truncate_segment(environment):
    next(environment.index_directory.glob("*/*.term")).write_bytes(b"")


@pytest.mark.parametrize("corrupt", [delete_directory, corrupt_metadata, truncate_segment])
def test_corrupt_index_is_an_error_until_rebuilt(environment, corrupt):
    inserted_keys = environment.insert_messages("hello")
    environment.create_synced_app()
    corrupt(environment)
    app = environment.create_app()
    with pytest.raises(IndexUnavailable):
        app.search("hello", actor=ANA)
    app.sync()
    assert search_ids(app, "hello") == inserted_keys


def test_running_worker_rebuilds_deleted_directory(environment, app, monkeypatch):
    monkeypatch.setattr("sightline.indexing.worker._MAINTENANCE_INTERVAL", 0.1)
    with app.worker():
        inserted_keys = environment.insert_messages("hello")
        wait_until(lambda: search_ids(app, "hello") == inserted_keys)
        environment.index_directory.rename(environment.directory / "moved")
        inserted_keys |= environment.insert_messages("hello")
        wait_until(
            lambda: environment.fetch_value(
                "SELECT id > 1 AND state = 'ready' FROM sightline.index"
            )
        )
        assert search_ids(app, "hello") == inserted_keys


def test_directory_restored_from_older_backup_is_rebuilt(environment, app):
    shutil.copytree(environment.index_directory, environment.directory / "backup")
    inserted_keys = environment.insert_messages("hello")
    app.sync()
    shutil.rmtree(environment.index_directory)
    (environment.directory / "backup").rename(environment.index_directory)
    with pytest.raises(IndexUnavailable, match="older"):
        app.search("hello", actor=ANA)
    app.sync()
    assert search_ids(app, "hello") == inserted_keys


def test_databases_sharing_a_directory_have_separate_indexes(environment, create_environment):
    environment.insert_messages("theirs")
    environment.create_synced_app()
    other = create_environment()
    other.execute(CHAT_SCHEMA)
    inserted_keys = other.insert_messages("ours")
    assert search_ids(other.create_synced_app(), "ours") == inserted_keys
    assert len(list(environment.index_directory.glob("*.index"))) == 2


def test_database_copy_does_not_share_the_index(environment, create_environment):
    inserted_keys = environment.insert_messages("hello")
    environment.create_synced_app().close()
    copy = create_environment(template=environment.url.rsplit("/")[-1]).create_app()
    with pytest.raises(IndexUnavailable):
        copy.search("hello", actor=ANA)
    copy.sync()
    assert search_ids(copy, "hello") == inserted_keys


def test_changes_are_not_split_between_two_directories(environment, app):
    other_app = environment.create_app(path=environment.directory / "other")
    with app.worker():
        wait_until(
            lambda: environment.fetch_value("SELECT lease_renewed_at FROM sightline.installation")
        )
        with other_app.worker():
            inserted_keys = set().union(*(environment.insert_messages("hello") for _ in range(10)))
            other_app.sync()
            assert search_ids(app, "hello") == inserted_keys
    other_app.takeover()
    assert search_ids(other_app, "hello") == inserted_keys


def test_missing_index_degrades_only_its_surface(environment):
    inserted_keys = environment.insert_messages("ana")
    app = environment.create_synced_app(MESSAGE, declare_table("users", text=["name"]))
    shutil.rmtree(next(environment.index_directory.glob("*_users_*")))
    page = app.search("ana", actor=ANA)
    assert ({result.id for result in page.results}, page.degraded) == (inserted_keys, ["users"])


def test_directory_is_accessible_only_to_its_owner(environment, app):
    assert environment.index_directory.stat().st_mode & 0o077 == 0
