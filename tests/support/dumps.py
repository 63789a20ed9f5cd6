"""Run pg_dump, psql and pg_restore as applications do."""

import subprocess

from sightline.demo.binaries import find_postgres_binaries

# Counts what Sightline may have created, in any schema.
OBJECT_COUNTS = """
SELECT (SELECT count(*) FROM pg_proc WHERE proname LIKE 'sightline%'),
       (SELECT count(*) FROM pg_trigger WHERE tgname LIKE 'sightline%'),
       (SELECT count(*) FROM pg_namespace WHERE nspname = 'sightline')
"""


def run_client(program, *arguments, stdin=None, binaries=None):
    command = [(binaries or find_postgres_binaries()) / program, *arguments]
    process = subprocess.run(command, input=stdin, text=True, capture_output=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


def dump_database(environment, *options, binaries=None):
    lines = run_client("pg_dump", *options, environment.url, binaries=binaries).splitlines(
        keepends=True
    )
    skipped = ("\\restrict", "\\unrestrict", "CREATE SCHEMA public", "COMMENT ON SCHEMA public")
    return "".join(line for line in lines if not line.startswith(skipped))


def dump_public_schema(environment):
    return dump_database(environment, "--schema=public", "--no-owner", "--no-privileges")


def load_dump(url, dump, binaries=None):
    options = ("--no-psqlrc", "--single-transaction", "--variable=ON_ERROR_STOP=1")
    run_client("psql", *options, url, stdin=dump, binaries=binaries)


def move_tables(environment, source, destination):
    """Move the tables, but not the functions, of a schema, as Discourse does for a restore."""
    statements = [f"CREATE SCHEMA IF NOT EXISTS {destination}"]
    for (name,) in environment.execute(
        "SELECT tablename FROM pg_tables WHERE schemaname = %s", source
    ):
        statements.append(f"DROP TABLE IF EXISTS {destination}.{name} CASCADE")
        statements.append(f"ALTER TABLE {source}.{name} SET SCHEMA {destination}")
    environment.execute("; ".join(statements))


def count_functions(environment, schema):
    return environment.fetch_value(
        "SELECT count(*) FROM pg_proc WHERE pronamespace = %s::regnamespace", schema
    )


def list_triggered_tables(environment):
    query = "SELECT DISTINCT tgrelid::regclass::text FROM pg_trigger WHERE tgname ~ '^sightline'"
    return {name for (name,) in environment.execute(query)}


def list_outbox_changes(environment):
    return [change for (change,) in environment.execute("SELECT change FROM sightline.outbox")]
