"""The MCP tools, over stdio and HTTP."""

import asyncio
import json
import random
import signal
import subprocess
import sys

import httpx
import pytest
from mcp import MCPError, StdioServerParameters
from starlette.testclient import TestClient

from sightline import Http, Limits, create_api
from sightline.errors import SightlineError
from sightline.web.auth import Authenticator, Caller
from sightline.web.mcp.tools import Tools
from tests.support.chat import ANA, BEN, MESSAGE_TOML, PUBLIC_TOML, declare_message, declare_table
from tests.support.docs import extract_code_blocks
from tests.support.environment import COMMAND, SECRET
from tests.support.mcp_client import connect_mcp
from tests.support.polling import wait_until
from tests.support.web import TOKENS, build_auth_headers, serve_asgi

PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
ACCEPT = {"Accept": "application/json, text/event-stream"}


def build_server_parameters(environment, token):
    """Return the stdio launch parameters from docs/how-to/mcp.md."""
    entry = json.loads(extract_code_blocks("docs/how-to/mcp.md", "json")[1])["mcpServers"][
        "sightline"
    ]
    return StdioServerParameters(
        command=COMMAND,
        args=[
            argument.replace("/srv/app", str(environment.directory)) for argument in entry["args"]
        ],
        env={
            name: {"TOKEN": token, "SECRET": SECRET}[placeholder]
            for name, placeholder in entry["env"].items()
        },
    )


def create_tool_caller(app):
    tools = Tools(app, Authenticator(app, TOKENS))
    return lambda tool, **arguments: asyncio.run(tools.call_tool(Caller(ANA, {}), tool, arguments))


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_each_user_gets_only_permitted_results(environment, transport):
    for channel, body in enumerate(["Ana's plan <b>", "a shared plan", "Ben's plan"], 1):
        environment.insert_messages(body, channel=channel)
    app = environment.configure_synced_app(MESSAGE_TOML)
    if transport == "http":
        url = (
            environment.start_process("serve", "--port", "0").stdout.readline().split()[-1] + "/mcp"
        )

    def connect(user, mode):
        token = TOKENS.issue(user)
        target = (
            [url, token] if transport == "http" else [build_server_parameters(environment, token)]
        )
        return connect_mcp(*target, mode=mode)

    # One client uses the current protocol, and the other the legacy handshake.
    with connect(ANA, "auto") as ana, connect(BEN, "legacy") as ben:
        assert (
            list(ana.list_tools())
            == list(ben.list_tools())
            == ["search", "fetch", "list_surfaces", "suggest"]
        )
        assert ana.search_ids("plan", sort="newest") == ["message:2", "message:1"]
        assert ben.search_ids("plan", sort="newest") == ["message:3", "message:2"]
        assert ana.search_ids("plan") == [
            f"message:{result.id}" for result in app.search("plan", actor=ANA).results
        ]
        assert ana.search_ids("plan", filters={"channelIds": [1]}, types=None) == ["message:1"]
        assert ana.call_tool("list_surfaces")["surfaces"][0]["filters"] == ["channelIds"]

        first = ana.call_tool("search", query="plan", sort="newest", limit=1)
        next_page_arguments = {"query": "plan", "sort": "newest", "cursor": first["nextCursor"]}
        assert (
            ana.call_tool("search", **next_page_arguments)["results"][0]["text"] == "Ana's plan <b>"
        )
        assert ben.call_tool("search", **next_page_arguments)["code"] == "bad_request"
        for client in ana, ben:
            with pytest.raises(MCPError, match="Did you mean 'search'") as raised:
                client.call_tool("serch")
            assert raised.value.code == -32602
        assert "unknown argument" in ben.call_tool("search", query="plan", actor=ANA)["message"]

        assert ana.call_tool("fetch", id="message:1")["text"] == "Ana's plan <b>"
        not_found = ben.call_tool("fetch", id="message:99")
        assert not_found["code"] == "not_found"
        assert (
            ben.call_tool("fetch", id="message:1")
            == ben.call_tool("fetch", id="nothing:1")
            == not_found
        )
        environment.execute("DELETE FROM members WHERE user_id = 1")
        assert (ana.call_tool("fetch", id="message:1"), ana.search_ids("plan")) == (not_found, [])


def test_stdio_server_applies_the_rate_limit_and_token_expiry(environment):
    environment.configure_synced_app(MESSAGE_TOML + "[limits]\nsearches_per_minute = 1")
    # The token is issued after the slow imports, so that it does not expire during start-up.
    program = """
import os, time, jwt, sightline.cli.main, sightline.web.mcp.transports
key = jwt.Key.load(os.environ["SIGHTLINE_JWT_SECRET"], "HS256")
os.environ["SIGHTLINE_TOKEN"] = jwt.encode({"sub": "1", "exp": int(time.time()) + 5}, key)
sightline.cli.main.main()
"""
    server = build_server_parameters(environment, "")
    server.command, server.args = sys.executable, ["-c", program, *server.args]
    with connect_mcp(server) as ana:
        assert "surfaces" in ana.call_tool("list_surfaces")
        assert ana.call_tool("search", query="plan")["code"] == "rate_limited"
        wait_until(lambda: "expired" in ana.call_tool("search", query="plan")["message"])


def test_stdio_server_requires_a_valid_token_and_exits_on_sigterm(environment):
    environment.configure_app()
    for token, cause in [("", "SIGHTLINE_TOKEN is not set"), ("a.b.c", "token is refused")]:
        completed_process = environment.run_cli("mcp", SIGHTLINE_TOKEN=token)
        assert (
            completed_process.returncode,
            completed_process.stdout,
            cause in completed_process.stderr,
        ) == (1, "", True)
    variables = environment.variables | {"SIGHTLINE_TOKEN": TOKENS.issue(ANA)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [COMMAND, "mcp"], cwd=environment.directory, env=variables, **pipes
    ) as process:
        print(json.dumps(PING), file=process.stdin, flush=True)
        assert json.loads(process.stdout.readline())["id"] == 1
        process.terminate()
        assert process.wait(10) == -signal.SIGTERM


def test_http_route_checks_token_origin_and_size(environment):
    app = environment.create_app(http=Http(origins=["https://app.example.com"]))
    client = TestClient(create_api(app, TOKENS), headers=ACCEPT)

    def get_status(headers, body=PING):
        return client.post("/mcp", json=body, headers=headers).status_code

    assert (
        get_status(build_auth_headers(ANA))
        == get_status(build_auth_headers(ANA) | {"Origin": "https://app.example.com"})
        == 200
    )
    assert get_status({}) == get_status({"Authorization": "Bearer a.b.c"}) == 401
    assert get_status(build_auth_headers(ANA) | {"Origin": "http://testserver"}) == 403
    assert get_status(build_auth_headers(ANA), PING | {"params": {"x": "x" * 2**20}}) == 413
    assert get_status(build_auth_headers(ANA), [[]]) == 400
    assert client.get("/mcp", headers=build_auth_headers(ANA)).status_code == 405


def test_tools_and_routes_share_one_rate_limit(environment):
    app = environment.create_synced_app(limits=Limits(searches_per_minute=2))
    with (
        serve_asgi(create_api(app, TOKENS)) as url,
        connect_mcp(f"{url}/mcp", TOKENS.issue(ANA)) as ana,
    ):
        assert (
            httpx.get(f"{url}/api/v1/search?q=a", headers=build_auth_headers(ANA)).status_code
            == 200
        )
        assert ana.search_ids("a") == []
        assert ana.call_tool("fetch", id="message:1")["code"] == "rate_limited"
        assert (
            httpx.get(f"{url}/api/v1/search?q=a", headers=build_auth_headers(ANA)).status_code
            == 429
        )


def test_server_error_discloses_no_details(environment):
    def raise_error(user, results):
        raise RuntimeError("confidential")

    environment.insert_messages("plan")
    api = create_api(
        environment.create_synced_app(declare_message(access_control=raise_error)), TOKENS
    )
    with serve_asgi(api) as url, connect_mcp(f"{url}/mcp", TOKENS.issue(ANA), mode="legacy") as ana:
        unexpected_error = ana.call_tool("search", query="plan")
        environment.execute("ALTER TABLE members RENAME TO confidential")
        query_error = ana.call_tool("search", query="plan")
    assert "code" in unexpected_error
    assert query_error["code"] == "query_failed"
    assert not any(
        word in str([unexpected_error, query_error]) for word in ("confidential", "members")
    )


def test_anonymous_client_sees_only_public_surfaces(environment):
    environment.insert_messages("private plan")
    environment.insert_messages("public plan", channel=9)
    api = create_api(environment.configure_synced_app(MESSAGE_TOML + PUBLIC_TOML), TOKENS)
    with serve_asgi(api) as url, connect_mcp(f"{url}/mcp") as anonymous_client:
        assert anonymous_client.search_ids("plan") == ["notice:2"]
        assert anonymous_client.call_tool("fetch", id="message:1")["code"] == "not_found"
        schema = anonymous_client.list_tools()["search"].input_schema["properties"]
        assert schema["types"]["items"]["enum"] == ["notice"]
        assert list(schema["filters"]["properties"]) == ["authorIds"]


def test_long_document_supports_citation_around_and_offset(environment):
    sections = [
        f"## Part {number}\n\n" + f"Sentence {number} says little. " * 40 for number in range(100)
    ]
    sections[70] += '\n\nTom & <Jerry\'s> "zeppelin" 😀 lands.\n\nThen it rests. ' + "So on. " * 60
    environment.execute("CREATE TABLE lesson (id text PRIMARY KEY, content text)")
    environment.execute(
        "INSERT INTO lesson VALUES ('a:b', %s), ('c', 'zeppelin')", "\n\n".join(sections)
    )
    chunks = {"column": "content", "format": "markdown"}
    app = environment.create_synced_app(
        declare_table("lesson", text=[], chunks=chunks, url="/l/{id}#{anchor}")
    )
    full_text = app.open("lesson", "a:b", actor=ANA).full_text
    with (
        serve_asgi(create_api(app, TOKENS)) as url,
        connect_mcp(f"{url}/mcp", TOKENS.issue(ANA)) as ana,
    ):
        [result] = ana.call_tool("search", query="zeppelin", within="lesson:a:b")["results"]
        assert (result["citation"]["heading"], result["url"]) == ("Part 70", "/l/a%3Ab#part-70")
        window = ana.call_tool("fetch", id=result["id"], around=result["text"], length=1000)
        assert window["text"] == full_text[window["offset"] :][:1000]
        assert 300 < window["text"].index("zeppelin") < 700

        windows = [ana.call_tool("fetch", id=result["id"])]
        while offset := windows[-1]["nextOffset"]:
            windows.append(ana.call_tool("fetch", id=result["id"], offset=offset, length=50_000))
        assert (len(windows[0]["text"]), windows[0]["totalCharacters"]) == (8000, len(full_text))
        assert "".join(window["text"] for window in windows) == full_text


def test_every_snippet_is_a_valid_around_argument(environment):
    rng = random.Random(1)
    words = ["a&amp;b", "<mark>", "…", "x\ny", "x\r\n\ty", "東京", "it's", "😀", "long" * 20, "so."]
    for _ in range(40):
        body = rng.choices(words, k=rng.randrange(300))
        body.insert(rng.randint(0, len(body)), "needle")
        environment.insert_messages(" ".join(body))
    call = create_tool_caller(environment.create_synced_app())
    results = call("search", query="needle", limit=50)["results"]
    assert len(results) == 40
    for result in results:
        assert "needle" in call("fetch", id=result["id"], around=result["text"], length=300)["text"]


def test_invalid_argument_is_rejected_with_its_cause(environment):
    environment.insert_messages("plan")
    call = create_tool_caller(environment.create_synced_app())
    for tool, arguments, cause in [
        ("serch", {}, "Did you mean 'search'"),
        ("suggest", {}, "'query' is a required"),
        ("search", {"query": "a", "limit": True}, "limit is True; expected type = 'integer'"),
        ("search", {"query": "a", "filters": {"chanelIds": ["1"]}}, "Did you mean 'channelIds'"),
        ("fetch", {"id": "1"}, "not an id"),
        (
            "fetch",
            {"id": "message:1", "length": 50_001},
            "length is 50001; expected maximum = 50000",
        ),
        ("fetch", {"id": "message:1", "offset": -1}, "offset is -1; expected minimum = 0"),
        ("fetch", {"id": "message:1", "offset": 5}, "past the end"),
        ("fetch", {"id": "message:1", "around": "scheme"}, "not in the text"),
    ]:
        with pytest.raises(SightlineError, match=cause):
            call(tool, **arguments)


def test_arbitrary_json_returns_a_result_or_a_client_error(environment):
    environment.insert_messages("plan")
    app = environment.create_synced_app(limits=Limits(searches_per_minute=0))
    call, rng, codes = create_tool_caller(app), random.Random(2), set()
    values = [None, True, 0, 1, -1, 10**30, 0.5, "", "\0", "\ud800", "message:\0", "2026", [], {}]
    filters = [{name: value} for name in ("channelIds", "channelIds.lt") for value in values]
    values += [[value] for value in values] + filters
    search_arguments = [
        "query",
        "filters",
        "types",
        "before",
        "within",
        "cursor",
        "semanticRatio",
        "sort",
        "page",
        "total",
        "typos",
        "timeZone",
    ]
    for tool, valid_arguments, names in [
        ("search", {"query": "plan"}, [*search_arguments, "limit"]),
        ("suggest", {"query": "pl"}, ["query", "filters", "types", "limit"]),
        ("fetch", {"id": "message:1"}, ["id", "around", "offset", "length"]),
    ]:
        for _ in range(400):
            try:
                call(tool, **valid_arguments | {rng.choice(names): rng.choice(values)})
                codes.add("ok")
            except SightlineError as error:
                codes.add(error.code)
    assert codes == {"ok", "bad_request", "not_found"}


def test_documented_client_runs(environment):
    environment.insert_messages("mount it")
    with serve_asgi(create_api(environment.create_synced_app(), TOKENS)) as url:
        program = extract_code_blocks("docs/how-to/mcp.md", "python")[0].replace(
            "http://127.0.0.1:8000", url
        )
        variables = environment.variables | {"SIGHTLINE_TOKEN": TOKENS.issue(ANA)}
        output = subprocess.check_output([sys.executable, "-c", program], env=variables)
    assert output == b"message:1 mount it\n"


def test_sdk_is_imported_lazily():
    program = "import sys, sightline.cli.main, sightline.web.api; sys.exit('mcp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
