"""The environment variables that the commands read."""

import socket

from tests.support.chat import MESSAGE_TOML


def test_config_option_overrides_its_variable(environment):
    (environment.directory / "other.toml").write_text("")
    assert environment.run_cli("token", "1", SIGHTLINE_CONFIG="other.toml").returncode == 0
    process = environment.run_cli("token", "1", "--config=a.toml", SIGHTLINE_CONFIG="other.toml")
    assert "cannot read a.toml" in process.stderr


def test_address_options_override_their_variables(environment):
    environment.configure_app(MESSAGE_TOML)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        process = environment.run_cli(
            *("serve", "--host=127.0.0.1", f"--port={port}"),
            SIGHTLINE_HTTP__HOST="::1",
            SIGHTLINE_HTTP__PORT="0",
        )
    assert f"cannot listen on 127.0.0.1:{port}" in process.stderr


def test_invalid_log_level_is_reported(environment):
    process = environment.run_cli("status", SIGHTLINE_LOG_LEVEL="warn")
    assert (process.returncode, process.stderr) == (
        1,
        "error [bad_config]: SIGHTLINE_LOG_LEVEL cannot be 'warn'. Did you mean 'warning'?\n",
    )
