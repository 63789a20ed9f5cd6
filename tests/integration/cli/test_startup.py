"""`worker` and `serve` wait for Postgres, and `uninstall` requires confirmation."""

import subprocess
from contextlib import closing, contextmanager

import pytest

from sightline.demo.postgres import find_free_port, run_private_postgres
from sightline.errors import DatabaseUnavailable
from tests.support.chat import CHAT_SCHEMA, MESSAGE_TOML
from tests.support.environment import COMMAND, TestEnvironment
from tests.support.polling import wait_until
from tests.support.processes import run_on_terminal
from tests.support.search import search_ids

pytestmark = pytest.mark.unmigrated

COMMANDS = [["worker"], ["serve", "--port", "0"], ["serve", "--port", "0", "--no-worker"]]


@pytest.fixture
def stopped_postgres(tmp_path):
    with (
        run_private_postgres(fsync="off") as server,
        closing(TestEnvironment(server.get_url(), tmp_path)) as environment,
    ):
        environment.execute(CHAT_SCHEMA)
        environment.configure_app().install()
        server.stop()
        yield server, environment


@contextmanager
def start_command(environment, arguments):
    with subprocess.Popen(
        [COMMAND, *arguments],
        cwd=environment.directory,
        env=environment.variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("arguments", COMMANDS, ids=" ".join)
def test_command_waits_for_postgres_and_logs_once(stopped_postgres, arguments):
    server, environment = stopped_postgres
    with start_command(environment, arguments) as process:
        assert process.stderr.readline().startswith("waiting for the database")
        server.start()
        assert process.stdout.readline().startswith(("The worker is running", "Listening on"))
        if "--no-worker" not in arguments:
            expected, app = environment.insert_messages("hello"), environment.configure_app()
            wait_until(lambda: search_ids(app, "hello") == expected)
        process.terminate()
        assert "waiting for the database" not in process.stderr.read()


@pytest.mark.parametrize("arguments", COMMANDS[:2], ids=" ".join)
def test_sigterm_ends_the_wait_for_a_server_in_recovery(stopped_postgres, arguments):
    server, environment = stopped_postgres
    # With hot_standby off, a server in recovery rejects connections with SQLSTATE 57P03.
    (server._data_directory / "standby.signal").touch()
    with (server._data_directory / "postgresql.conf").open("a") as configuration:
        configuration.write("hot_standby = off\n")
    server.start()
    with start_command(environment, arguments) as process:
        line = process.stderr.readline()
        assert line.startswith("waiting for the database") and "the database system is" in line
        process.terminate()
        assert (process.wait(30), process.stderr.read()) == (0, "")


@pytest.mark.parametrize("arguments", COMMANDS[:2], ids=" ".join)
def test_permanent_failure_is_not_retried(postgres, environment, arguments):
    environment.configure_app().install()
    wrong_password = environment.url.replace(postgres.password, "wrong")
    host = f"127.0.0.1:{postgres.port}"
    for url, cause in [
        (wrong_password, "password authentication failed"),
        (wrong_password.replace(host, f"{host},127.0.0.1:{find_free_port()}"), "password"),
        (postgres.get_url("absent"), '"absent" does not exist'),
    ]:
        result = environment.run_cli(*arguments, SIGHTLINE_DATABASE_URL=url)
        assert (result.returncode, cause in result.stderr) == (1, True)
    environment.configure_app(MESSAGE_TOML.replace('"body"', '"bdy"'))
    result = environment.run_cli(*arguments)
    assert (result.returncode, "bad_config" in result.stderr) == (1, True)


def test_library_worker_raises_unless_the_caller_waits(stopped_postgres):
    server, environment = stopped_postgres
    app = environment.configure_app()
    with pytest.raises(DatabaseUnavailable), app.worker():
        pass
    with pytest.raises(DatabaseUnavailable):
        app.wait_for_database(timeout=0.1)
    server.start()
    app.wait_for_database()


def test_uninstall_without_confirmation_changes_nothing(environment):
    environment.insert_messages("hello")
    app = environment.configure_synced_app()
    app.erase("message", 1, reason="gdpr")
    result = environment.run_cli("uninstall")
    assert (result.returncode, "--yes" in result.stderr) == (1, True)
    prompt = run_on_terminal(environment, "uninstall", typed="n\n")
    for deleted_data in (
        "erased rows would be found",
        "ledger",
        "synonyms",
        "extracted text",
        "vectors",
    ):
        assert deleted_data in result.stderr and deleted_data in prompt
    assert (len(app.erasures()), search_ids(app, "hello")) == (1, set())
    assert "Removed." in run_on_terminal(environment, "uninstall", typed="y\n")
