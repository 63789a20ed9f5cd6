"""`install --sql` generates a script that is equivalent to `install`."""

import re
import subprocess

import psycopg
import pytest

from sightline import Upkeep
from sightline.config.settings import Probe
from sightline.demo.binaries import find_postgres_binaries
from tests.support.chat import (
    ANA,
    CHAT_SCHEMA,
    MESSAGE,
    MESSAGE_TOML,
    declare_message,
    declare_table,
)
from tests.support.search import search_ids

pytestmark = pytest.mark.unmigrated

NOTES_SCHEMA = """
CREATE TABLE notes (id int PRIMARY KEY, body text) PARTITION BY RANGE (id);
CREATE TABLE notes_1 PARTITION OF notes FOR VALUES FROM (0) TO (10);
INSERT INTO notes VALUES (1, 'hello');
INSERT INTO messages (body) VALUES ('hello');
"""
WORKER_GRANTS = """
GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role};
GRANT USAGE ON SCHEMA sightline TO {role};
GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA sightline TO {role};
GRANT USAGE ON ALL SEQUENCES IN SCHEMA sightline TO {role}
"""
SPECIAL_CHARACTER_SURFACE = declare_message(
    source=MESSAGE.source + "\tWHERE m.body <> E'$sql$ $sightline$ \\\\ %s :x ''é'"
)


def dump_database(environment, *options):
    text = subprocess.check_output(
        [find_postgres_binaries() / "pg_dump", *options, environment.url], text=True
    )
    return [line for line in text.splitlines() if "restrict " not in line]


def get_installed_state(environment):
    return dump_database(environment, "--schema-only"), [
        environment.execute(query)
        for query in (
            "SELECT id, surface, capture, members FROM sightline.watch ORDER BY 1",
            "SELECT name, to_jsonb(s) - 'revision' FROM sightline.surface s ORDER BY 1",
            "SELECT surface, layout, state FROM sightline.index WHERE role = 'serving' ORDER BY 1",
        )
    ]


def run_with_psql(environment, script):
    command = [find_postgres_binaries() / "psql", "--no-psqlrc", "--quiet", environment.url]
    result = subprocess.run(command, input=script, text=True, capture_output=True, check=True)
    assert not re.search("ERROR|WARNING", result.stderr), result.stderr


def run_in_migration(environment, script):
    with psycopg.connect(environment.url) as connection:
        connection.execute("SET LOCAL lock_timeout = '7s'")
        connection.execute(script)
        assert connection.execute("SHOW lock_timeout").fetchone() == ("7s",)


@pytest.fixture
def create_database(create_environment):
    def create_notes_database():
        environment = create_environment()
        environment.execute(CHAT_SCHEMA + NOTES_SCHEMA)
        environment.index_directory = environment.directory / environment.url.rsplit("/")[-1]
        return environment

    return create_notes_database


def test_script_followed_by_sync_equals_install(create_database, create_role):
    """`generator` generates the scripts and is never synced. `scripted` only runs them."""
    generator, scripted, direct = create_database(), create_database(), create_database()
    worker_role, url = create_role("")
    url = url.rsplit("/", 1)[0] + "/" + scripted.url.rsplit("/")[-1]
    for declarations in (
        [MESSAGE],
        [SPECIAL_CHARACTER_SURFACE, declare_table("notes")],
        [
            declare_message(
                watch=MESSAGE.watch[:1],
                erase_with={"notes": "likes"},
                source="TABLE messages",
                show=[],
            ),
            declare_table("notes"),
        ],
        [declare_table("notes")],
    ):
        before = dump_database(generator)
        script = generator.create_app(*declarations).install_sql(grant=worker_role).sql
        assert dump_database(generator) == before
        run_in_migration(generator, script)
        run_with_psql(scripted, script)
        assert dump_database(generator, "--schema-only", "--no-acl") == dump_database(
            scripted, "--schema-only", "--no-acl"
        )
        direct.create_app(*declarations).install(grant=worker_role)
        for environment in (scripted, direct):
            environment.execute(WORKER_GRANTS.format(role=worker_role))
            environment.insert_messages("hello")
        apps = scripted.create_app(*declarations, url=url), direct.create_app(*declarations)
        assert [app.sync().alerts for app in apps] == [[], []]
        assert get_installed_state(scripted) == get_installed_state(direct)
        assert search_ids(apps[0], "hello") == search_ids(apps[1], "hello") != set()
        assert apps[1].install_sql().sql.count("\n") == 1
        assert scripted.create_app(*declarations).install().changes == []


def test_script_is_independent_of_target_sequence_values(create_database):
    generator, other = create_database(), create_database()
    for environment in (generator, other):
        environment.create_app().install()
    other.execute("SELECT nextval('sightline.watch_id_seq')")
    run_with_psql(other, generator.create_app(MESSAGE, declare_table("notes")).install_sql().sql)
    assert other.create_app(MESSAGE, declare_table("notes")).install_sql().sql.count("\n") == 1
    assert other.create_app(MESSAGE, declare_table("notes")).erase("notes", 1, reason="gdpr") == 1


def test_partition_with_rows_only_in_the_target_database_is_indexed(create_database):
    generator, other = create_database(), create_database()
    apps = [
        environment.create_synced_app(declare_table("notes")) for environment in (generator, other)
    ]
    for environment in (generator, other):
        environment.execute("CREATE TABLE notes_2 PARTITION OF notes DEFAULT")
    other.execute("INSERT INTO notes_2 VALUES (20, 'hello')")
    run_with_psql(other, apps[0].install_sql().sql)
    apps[1].sync()
    assert search_ids(apps[1], "hello") == {"1", "20"}


def test_script_run_out_of_order_is_rejected(create_database):
    environment, uninstalled = create_database(), create_database()
    run_with_psql(environment, first := environment.create_app().install_sql().sql)
    run_with_psql(
        environment, second := environment.create_app(declare_table("notes")).install_sql().sql
    )
    for target, script in ((environment, first), (environment, second), (uninstalled, second)):
        with pytest.raises(psycopg.errors.RaiseException, match="not in the state"):
            target.execute(script)


def test_script_rolls_back_with_its_migration(environment):
    before, connection = dump_database(environment), environment.connect()
    connection.execute(environment.create_app().install_sql().sql)
    connection.rollback()
    assert dump_database(environment) == before


def test_script_generation_does_not_wait_for_table_locks(environment, app):
    environment.connect().execute(
        "INSERT INTO messages (body) VALUES ('x'); UPDATE channels SET posts = 1"
    )
    script = environment.create_app(declare_table("messages")).install_sql().sql
    assert "DROP FUNCTION" in script
    assert "CREATE OR REPLACE TRIGGER" in script


def test_script_contains_no_secret(environment, postgres):
    upkeep = Upkeep(probes=[Probe(surface="message", user=ANA, q="confidential")])
    script = environment.create_app(upkeep=upkeep).install_sql().sql
    for secret in (
        postgres.password,
        "confidential",
        environment.url.rsplit("/")[-1],
        str(environment.directory),
    ):
        assert secret not in script
    keys = set()
    for _ in range(2):
        with (
            psycopg.connect(environment.url) as connection,
            connection.transaction(force_rollback=True),
        ):
            connection.execute(script)
            keys.add(connection.execute("SELECT cursor_key FROM sightline.installation").fetchone())
    assert len(keys) == 2


def test_cli_prints_only_the_script_to_stdout(environment):
    source = "source = \"SELECT * FROM messages\\tWHERE body <> 'é'\"\nkey = 'id'"
    app = environment.configure_app(MESSAGE_TOML.replace('table = "messages"', source))
    result = environment.run_cli("install", "--sql")
    assert result.stdout == app.install_sql().sql
    assert "\tWHERE" in result.stdout
    assert "nothing watches it" in result.stderr


def test_install_removes_a_surface_that_a_script_added_and_no_sync_indexed(create_database):
    environment = create_database()
    script = environment.create_app(MESSAGE, declare_table("notes")).install_sql().sql
    run_with_psql(environment, script)
    assert "surface.notes: removed" in environment.create_app(MESSAGE).install().changes
    assert environment.execute("SELECT DISTINCT surface FROM sightline.watch") == [("message",)]
