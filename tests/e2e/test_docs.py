"""The examples in the documentation run, and its reference lists are complete."""

import json
import re
import runpy
import sys

import pytest
from psycopg.conninfo import conninfo_to_dict

from sightline import SightlineError
from sightline.demo.binaries import find_postgres_binaries
from sightline.demo.postgres import find_free_port
from sightline.http_client import HttpStatusError
from tests.support.chat import ANA
from tests.support.docs import extract_code_blocks, read_page, run_command
from tests.support.paths import REPOSITORY_ROOT

pytestmark = pytest.mark.unmigrated
PAGES = [
    *REPOSITORY_ROOT.glob("*.md"),
    *REPOSITORY_ROOT.glob("docs/**/*.md"),
    *REPOSITORY_ROOT.glob("clients/*/README.md"),
    *REPOSITORY_ROOT.glob("examples/*/README.md"),
]


@pytest.mark.parametrize("drafted", [True, False])
def test_readme_quickstart_returns_search_results(create_environment, drafted):
    environment = create_environment()
    environment.execute(
        "CREATE TABLE notes (id serial PRIMARY KEY, user_id int, body text);"
        "INSERT INTO notes (user_id, body) VALUES (17, 'mount ntfs'), (18, 'mount ntfs')"
    )
    _, init_commands, search_commands, serve_commands = extract_code_blocks("README.md", "sh")
    run_command(environment, "sh", "-ec", init_commands.splitlines()[-1])
    config = environment.directory / "sightline.toml"
    enabled = config.read_text().replace("enabled = false", "enabled = true")
    config.write_text(enabled if drafted else extract_code_blocks("README.md", "toml")[0])
    search_output, _, explain_output = run_command(
        environment, "sh", "-ec", search_commands
    ).partition("note 1\n    mount ntfs\n")
    assert "note 2" not in search_output and "scope" in explain_output

    port = find_free_port()
    serve_commands = serve_commands.replace(
        "serve &", f"serve --port {port} >&2 & trap 'kill $!; wait' EXIT"
    )
    response = json.loads(
        run_command(environment, "sh", "-ec", serve_commands.replace("8000", str(port)))
    )
    assert [result["id"] for result in response["results"]] == ["1"]

    output = run_command(
        environment, sys.executable, "-c", extract_code_blocks("README.md", "python")[0]
    )
    assert output == "1 <mark>mount</mark> <mark>ntfs</mark>\n"


def test_declaration_examples_run(environment):
    environment.insert_messages("mount it")
    app = environment.configure_app(
        "\n".join(extract_code_blocks("docs/how-to/declaring.md", "toml"))
    )
    assert app.install().warnings == []
    app.sync()
    assert {r.resource_type for r in app.search("mount", actor=ANA).results} == {"post", "message"}
    program = extract_code_blocks("docs/how-to/declaring.md", "python")[0]
    assert "<mark>mount</mark> it" in run_command(environment, sys.executable, "-c", program)


def test_long_content_example_runs(create_environment):
    environment = create_environment()
    environment.execute(
        "CREATE TABLE enrolments AS SELECT 1 AS user_id, 1 AS course_id;"
        "CREATE TABLE lessons (id int PRIMARY KEY, course_id int, course_title text, title text, "
        "transcript text); INSERT INTO lessons VALUES (12, 1, 'Systems', 'Brokers', "
        "E'WEBVTT\\n\\n12:34.200 --> 12:51.000\\nA queue hands each job to one worker.')"
    )
    app = environment.configure_app(extract_code_blocks("docs/how-to/long-content.md", "toml")[0])
    app.install()
    app.sync()
    [result] = app.search("queues and streams", actor=1).to_json()["results"]
    documented = json.loads(extract_code_blocks("docs/how-to/long-content.md", "json")[0])
    assert (result["url"], result["citation"]) == (documented["url"], documented["citation"])
    assert (
        environment.fetch_value(extract_code_blocks("docs/how-to/long-content.md", "sql")[0])
        is None
    )


def test_tutorial_commands_print_the_documented_output(create_environment, request):
    environment, port = create_environment(), find_free_port()
    request.addfinalizer(lambda: environment.execute("DROP DATABASE IF EXISTS wiki WITH (FORCE)"))
    server = conninfo_to_dict(environment.url)
    environment.variables |= {f"PG{name.upper()}": value for name, value in server.items()} | {
        "PATH": f"{find_postgres_binaries()}:{environment.variables['PATH']}",
        "SIGHTLINE_HTTP__PORT": str(port),
    }
    blocks = re.findall(r"```(sh|text)\n(.*?)```", read_page("docs/tutorial.md"), re.DOTALL)
    # One shell runs every block, and ends the output of each with a NUL.
    script = "trap 'kill $! 2>/dev/null || true; wait' EXIT\n" + "".join(
        f"{body}printf '\\0'\n" for language, body in blocks if language == "sh"
    )
    script = script.replace(":8000", f":{port}")
    outputs = iter(run_command(environment, "sh", "-ec", script).split("\0"))
    for language, body in blocks:
        if language == "sh":
            output = next(outputs)
        else:
            # An ellipsis stands for omitted output.
            assert re.fullmatch(re.escape(body.strip()).replace("…", ".+"), output.strip()), output


def test_generated_pages_are_current():
    pages = runpy.run_path(REPOSITORY_ROOT / "docs/generate.py")["render_pages"]()
    stale_names = [path.name for path, text in pages.items() if path.read_text() != text]
    assert not stale_names, "Run: make docs"


def test_every_error_code_is_documented():
    # HttpStatusError is a mixin: its subclasses inherit the code of one of the other errors.
    for error in set(SightlineError.__subclasses__()) - {HttpStatusError}:
        assert f"`{error.code}`" in read_page("docs/reference/errors.md")


def test_index_links_to_every_page():
    directory = REPOSITORY_ROOT / "docs"
    names = {str(path.relative_to(directory)) for path in directory.glob("**/*.md")}
    assert names - set(re.findall(r"\]\(([^)]+)\)", read_page("docs/README.md"))) == {"README.md"}


def list_anchors(path):
    """Return the anchors that GitHub gives the headings of the page at `path`."""
    text_without_code = re.sub(r"```.*?```", "", path.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.+)", text_without_code, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("path", PAGES, ids=lambda path: str(path.relative_to(REPOSITORY_ROOT)))
def test_links_anchors_and_source_paths_exist(path):
    text = path.read_text()
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", text):
        linked_path = path.parent / target if target else path
        assert linked_path.exists(), target
        assert not anchor or anchor in list_anchors(linked_path), f"{target}#{anchor}"
    for source in re.findall(r"`(\w+/[\w/]+\.(?:py|sql))`", text):
        assert (REPOSITORY_ROOT / "src/sightline" / source).exists() or (
            REPOSITORY_ROOT / source
        ).exists()
