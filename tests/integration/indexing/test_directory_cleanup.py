"""A physical copy that shares its original's address and directory deletes none of its indexes."""

from contextlib import closing

from sightline.demo.postgres import run_private_postgres
from tests.support.chat import CHAT_SCHEMA
from tests.support.environment import TestEnvironment
from tests.support.replication import copy_postgres
from tests.support.search import search_ids


def test_fork_at_the_address_of_its_original_keeps_both_indexes(tmp_path):
    def list_indexes():
        return set(environment.index_directory.glob("*.index"))

    with (
        run_private_postgres(fsync="off") as original,
        closing(TestEnvironment(original.get_url(), tmp_path)) as environment,
    ):
        environment.execute(CHAT_SCHEMA)
        inserted = environment.insert_messages("hello")
        environment.create_synced_app().close()
        original_indexes = list_indexes()
        with copy_postgres(original, standby=False) as clone:
            original.stop()
            clone.stop()
            with (clone._data_directory / "postgresql.conf").open("a") as configuration:
                configuration.write(f"port = {original.port}\n")
            clone.start()
            with environment.create_app() as app:
                app.fork()
                app.sync()
            all_indexes = list_indexes()
            assert all_indexes > original_indexes
        original.start()
        with environment.create_app() as app:
            app.sync()
            assert search_ids(app, "hello") == inserted
        assert list_indexes() == all_indexes
