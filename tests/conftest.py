"""The fixtures that every test directory shares."""

import gc
import os
import signal
from contextlib import ExitStack, closing
from itertools import count

import pytest

from sightline.config.overrides import list_override_variables
from sightline.demo.community import load_example, read_example_file
from sightline.postgres import schema
from sightline.postgres.database import Database
from tests.support.chat import CHAT_SCHEMA, declare_message
from tests.support.environment import TestEnvironment
from tests.support.paths import find_memory_directory
from tests.support.search import search_all_ids
from tests.support.servers import EngineServers
from tests.support.servers.postgres import (
    create_database,
    execute_as_superuser,
    run_shared_postgres,
)

pytest_plugins = [
    "tests.support.benchmarks",
    "tests.support.scheduling",
    "tests.support.servers.clamd",
    "tests.support.servers.pgbouncer",
    "tests.support.servers.pgvector",
    "tests.support.row_security",
]

_role_numbers = count()


def pytest_configure():
    # Tears the fixtures down as Ctrl-C does, so that no server outlives the run.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # The engines call fsync on each commit, which costs nothing if `tmp_path` is in memory.
    if directory := find_memory_directory():
        os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", directory)


def pytest_collection_finish():
    # Otherwise each full garbage collection traverses every imported module and collected test.
    gc.freeze()


@pytest.fixture(autouse=True)
def _isolated_variables(monkeypatch):
    """Hide the developer's own settings and secret from the test."""
    for variable in (*list_override_variables(), "SIGHTLINE_CONFIG", "SIGHTLINE_JWT_SECRET"):
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture(scope="session")
def postgres():
    """The server that holds each test's database. A test that stops a server starts its own."""
    with run_shared_postgres() as server:
        yield server


@pytest.fixture(scope="session")
def servers():
    """The engine servers, each started on first use."""
    with EngineServers() as servers:
        yield servers


@pytest.fixture
def create_environment(postgres, tmp_path):
    """A function that returns a `TestEnvironment` on a new database, by default an empty one."""
    with ExitStack() as stack:

        def create_environment(template="template0"):
            url = stack.enter_context(create_database(postgres, template))
            return stack.enter_context(closing(TestEnvironment(url, tmp_path)))

        yield create_environment


@pytest.fixture(scope="session")
def migrated_template(postgres):
    """The name of a template database that has CHAT_SCHEMA and the sightline schema."""
    name = "migrated_template"
    execute_as_superuser(postgres, f"CREATE DATABASE {name} TEMPLATE template0")
    with (
        closing(Database(postgres.get_url(name), timeout=60)) as database,
        database.begin_write() as tx,
    ):
        tx.execute_script(CHAT_SCHEMA)
        schema.migrate(tx)
    return name


@pytest.fixture
def environment(request, create_environment):
    """A database with CHAT_SCHEMA, migrated unless the test is marked `unmigrated`."""
    if request.node.get_closest_marker("unmigrated"):
        environment = create_environment()
        environment.execute(CHAT_SCHEMA)
    else:
        environment = create_environment(request.getfixturevalue("migrated_template"))
        # Every installation has its own key.
        environment.execute("UPDATE sightline.installation SET cursor_key = DEFAULT")
    return environment


@pytest.fixture
def app(environment):
    """A `Sightline` on which the message surface is installed and synced."""
    return environment.create_synced_app()


@pytest.fixture
def index_texts(environment):
    """A function that indexes texts, oldest first, and returns a function that searches them."""

    def index_texts(*texts, **fields):
        texts_by_key = environment.insert_texts(texts)
        app = environment.create_synced_app(declare_message(**fields))

        def search_texts(q, **options):
            return [texts_by_key[key] for key in search_all_ids(app, q, **options)]

        search_texts.app = app
        return search_texts

    return index_texts


@pytest.fixture
def create_role(environment):
    """A function that creates a role with only `grants`, and returns its name and URL."""

    def create_role(grants):
        name = f"role_{next(_role_numbers)}"
        environment.execute(f"CREATE ROLE {name} LOGIN PASSWORD 'x'; {grants.format(role=name)}")
        return name, f"postgresql://{name}:x@{environment.url.split('@')[1]}"

    return create_role


@pytest.fixture
def community(create_environment):
    """The environment and the synced app of the community example."""
    environment = create_environment()
    load_example(environment.url)
    app = environment.configure_synced_app(read_example_file("sightline.toml"))
    return environment, app
