"""Load fixtures/release_0_1. Its SQL and formulas are the release's, and must never change."""

import hashlib
import re
import shutil
import socket

from tests.support.paths import FIXTURES_DIRECTORY

FIXTURE_DIRECTORY = FIXTURES_DIRECTORY / "release_0_1"
PLACEHOLDER_URL = "http://models.invalid/v1"
APPLICATION_ROLE = "release_application"

_ICU_COLLATION = '"und-x-icu"'
_CREATE_ROLE_SQL = f"""
DO $$ BEGIN CREATE ROLE {APPLICATION_ROLE}; EXCEPTION WHEN duplicate_object THEN END $$
"""
_INSTALLATION_ID_SQL = """
SELECT left(encode(sha256(sha256(i.cursor_key) || oidsend(d.oid) || oidsend(i.tableoid)), 'hex'),
            10)
FROM sightline.installation i, pg_database d WHERE d.datname = current_database()
"""
_TIMESTAMP_COLUMNS_SQL = """
SELECT table_name, column_name FROM information_schema.columns
WHERE table_schema = 'sightline' AND data_type = 'timestamp with time zone'
"""


def read_config(model_url):
    return (FIXTURE_DIRECTORY / "sightline.toml").read_text().replace(PLACEHOLDER_URL, model_url)


def load_dump(environment, model_url):
    """Restore the dump as if the release had just written it, with its models at `model_url`."""
    dump = (FIXTURE_DIRECTORY / "dump.sql").read_text()
    placeholder_digest = _compute_settings_digest(PLACEHOLDER_URL)
    assert placeholder_digest in dump
    dump = dump.replace(placeholder_digest, _compute_settings_digest(model_url))
    if environment.fetch_value("SELECT to_regcollation(%s)", _ICU_COLLATION) is None:
        # The release installs the default collation on a server built without ICU.
        dump = dump.replace(_ICU_COLLATION, '"default"')
    environment.execute(_CREATE_ROLE_SQL)
    environment.execute(dump.replace(PLACEHOLDER_URL, model_url))
    _shift_timestamps(environment)


def adopt_indexes(environment):
    """Turn the dump in `environment` into the installation that the release would have left.

    An index name is sightline_<surface>_<installation id><14 digits of its token>, and the
    installation id depends on OIDs.
    """
    installation_id = environment.fetch_value(_INSTALLATION_ID_SQL)

    def convert_name(name):
        return re.sub(r"(?<=_)[0-9a-f]{10}(?=[0-9a-f]{14})", installation_id, name)

    environment.index_directory.mkdir(mode=0o700)
    (environment.index_directory / ".gitignore").write_text("# Sightline's indexes\n*\n")
    (environment.index_directory / "sightline.lock").touch()
    for source in (FIXTURE_DIRECTORY / "index").iterdir():
        shutil.copytree(source, environment.index_directory / convert_name(source.name))
    for (name,) in environment.execute("SELECT name FROM sightline.fts_index"):
        environment.execute(f"ALTER TABLE sightline.{name}_fts RENAME TO {convert_name(name)}_fts")
        environment.execute(
            "UPDATE sightline.fts_index SET name = %s WHERE name = %s", convert_name(name), name
        )
    location = f"{socket.gethostname()}:{environment.index_directory}"
    environment.execute("UPDATE sightline.installation SET folder = %s", location)


def _compute_settings_digest(model_url):
    """Return the digest of the fixture's [embedding] table, which the index definition stores."""
    settings = (
        f"Embedding(provider='openai', model='stub', url='{model_url}', revision=None, file=None, "
        "pooling=None, max_tokens=500, dimensions=None, query_instruction=None, "
        "document_prefix='')"
    )
    return hashlib.sha256(settings.encode()).hexdigest()[:32]


def _shift_timestamps(environment):
    """Move every timestamp to the present, so that no deadline depends on the fixture's age."""
    age = environment.fetch_value("SELECT now() - max(requested_at) FROM sightline.erasure")
    with environment.connect() as connection:
        for table, column in environment.execute(_TIMESTAMP_COLUMNS_SQL):
            connection.execute(f"UPDATE sightline.{table} SET {column} = {column} + %s", [age])
