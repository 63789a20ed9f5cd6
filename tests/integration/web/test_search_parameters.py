"""Counts, ranges, predicates, sorts, pages and suggestions over HTTP, MCP and the command line."""

import json
from dataclasses import replace

import pytest
from starlette.testclient import TestClient
from typer.testing import CliRunner

from sightline import Limits, create_api
from sightline.cli.main import cli
from tests.support.chat import ANA, BEN, FACETED_MESSAGE, insert_faceted_messages
from tests.support.mcp_client import connect_mcp
from tests.support.web import TOKENS, build_auth_headers, serve_asgi

AUTHOR_FACET = {
    "values": [{"value": 2, "count": 2, "label": "Ben"}, {"value": 1, "count": 1, "label": "Ana"}],
    "min": 1,
    "max": 2,
    "exhaustive": True,
}
# The HTTP parameters, the MCP arguments and the options of one search, and the ids that it finds.
SEARCHES = [
    ("", {}, "", "321"),
    ("sort=mostLiked", {"sort": "mostLiked"}, "--sort mostLiked", "231"),
    ("likes.gte=5", {"filters": {"likes.gte": 5}}, "--filter likes.gte=5", "32"),
    ("likes.all=9", {"filters": {"likes.all": [9]}}, "--filter likes.all=9", "2"),
    (
        "likes.not=1&likes.not=9",
        {"filters": {"likes.not": ["1", 9]}},
        "--filter likes.not=1 --filter likes.not=9",
        "3",
    ),
    ("is=mine", {"predicates": ["mine"]}, "--is mine", "1"),
    ("page=2&limit=2", {"page": 2, "limit": 2}, "--page 2 --limit 2", "1"),
    ("q=threee&typos=true", {"query": "threee", "typos": True}, "threee --typos", "3"),
    ("q=thrree&typos=false", {"query": "thrree", "typos": False}, "thrree --no-typos", ""),
    (
        "q=on:2026-05-01&timeZone=America/Los_Angeles",
        {"query": "on:2026-05-01", "timeZone": "America/Los_Angeles"},
        "on:2026-05-01 --time-zone America/Los_Angeles",
        "2",
    ),
]


@pytest.fixture
def app(environment):
    insert_faceted_messages(environment)
    return environment.create_synced_app(FACETED_MESSAGE)


def create_client(app, user=ANA):
    headers = build_auth_headers(user)
    return TestClient(create_api(app, TOKENS), "http://testserver/api/v1", headers=headers)


def join_ids(page):
    return "".join(result["id"].removeprefix("message:") for result in page["results"])


def test_http_takes_every_parameter(app):
    http = create_client(app)
    for query, _, _, expected_ids in SEARCHES:
        assert (query, join_ids(http.get(f"/search?{query}").json())) == (query, expected_ids)
    page = http.get("/search?q=plan&total=true&facets=fromUserIds&facets=likes").json()
    assert page["total"] == {"value": 3, "relation": "eq"}
    assert (page["facets"]["fromUserIds"], page["facets"]["likes"]["max"]) == (AUTHOR_FACET, 9)
    for option, expected_label in [("facetPrefix=a", "Ana"), ("facetLimit=1", "Ben")]:
        facets = http.get(f"/search?facets=fromUserIds&{option}").json()["facets"]
        assert [value["label"] for value in facets["fromUserIds"]["values"]] == [expected_label]
    assert "total" not in http.get("/search?total=false").json()
    # Chromium reports this former name, which some systems' tzdata lacks.
    assert http.get("/search?timeZone=Asia/Calcutta").status_code == 200

    for path, cause in [
        ("search?total=1", "total must be true or false"),
        ("search?page=0", "page must be a whole number"),
        ("search?page=9999", "limits.max_counted_matches"),
        ("search?facets=channelIds", "unknown facet"),
        ("search?is=yours", "unknown predicate"),
        ("search?likes.min=1", "likes.min"),
        ("search?like.gte=1", "Did you mean 'likes'"),
        ("search?likes.gte=1&likes.gte=2", "likes.gte"),
        ("search?likes=1,2", "Give each value separately"),
        ("search?timeZone=Mars", "Mars"),
        ("suggest?q=a&facets=likes", "unknown parameter 'facets'"),
        ("suggest?q=a&limit=0", "limit must be"),
    ]:
        response = http.get(f"/{path}")
        assert (path, response.status_code, cause in response.text) == (path, 422, True)


def test_suggest_route_is_authenticated_and_rate_limited(environment, app):
    limited_app = environment.create_app(FACETED_MESSAGE, limits=Limits(searches_per_minute=2))
    http = create_client(limited_app)
    responses = [
        http.get("/suggest?q=hid"),
        http.get("/suggest?q=t&likes.gt=5"),
        http.get("/suggest?q=hid", headers=build_auth_headers(BEN)),
    ]
    assert [response.json()["suggestions"] for response in responses] == [
        [],
        [{"text": "two"}],
        [{"text": "hidden"}],
    ]
    assert responses[0].headers["cache-control"] == "no-store"
    assert http.get("/suggest?q=t").status_code == 429
    assert http.get("/suggest?q=t", headers={"Authorization": ""}).status_code == 401


def test_declared_filter_replaces_the_parameter_with_its_name(environment):
    insert_faceted_messages(environment)
    names = ["total", "page", "is", "facets", "typos", "timeZone"]
    filters = FACETED_MESSAGE.filters | dict.fromkeys(names, "likes")
    http = create_client(environment.create_synced_app(replace(FACETED_MESSAGE, filters=filters)))
    document = http.app.openapi()["paths"]["/api/v1/search"]["get"]
    descriptions = {item["name"]: item["description"] for item in document["parameters"]}
    for name in names:
        assert join_ids(http.get(f"/search?{name}=9&{name}=1").json()) == "21"
        assert descriptions[name].startswith("A filter")


def test_mcp_takes_every_parameter(app):
    with (
        serve_asgi(create_api(app, TOKENS)) as url,
        connect_mcp(f"{url}/mcp", TOKENS.issue(ANA)) as client,
    ):
        arguments = client.list_tools()["search"].input_schema["properties"]
        assert arguments["facets"]["items"]["enum"] == ["fromUserIds", "likes"]
        for _, search, _, expected_ids in SEARCHES:
            assert (search, join_ids(client.call_tool("search", **search))) == (
                search,
                expected_ids,
            )
        page = client.call_tool("search", total=True, facets="fromUserIds", limit=1)
        assert (page["total"]["value"], page["facets"]) == (3, {"fromUserIds": AUTHOR_FACET})
        suggestions = client.call_tool("suggest", query="from:", predicates=["mine"])
        assert suggestions == {"suggestions": [{"text": "from:Ana"}]}


def test_commands_take_every_parameter(environment, app, monkeypatch):
    monkeypatch.setattr(
        "sightline.cli.search.open_app", lambda _: environment.create_app(FACETED_MESSAGE)
    )

    def run_command(name, options):
        arguments = [name, "--as", ANA, *options.split()]
        return CliRunner().invoke(cli, arguments, catch_exceptions=False)

    for _, _, options, expected_ids in SEARCHES:
        page = json.loads(run_command("search", f"--json {options}").stdout)
        assert (options, join_ids(page)) == (options, expected_ids)
    environment.execute("UPDATE users SET name = E'Ben\\x1b[2J\\nB' WHERE id = 2")
    result = run_command(
        "search", "--total --facet fromUserIds --facet-prefix b --page 1 --limit 1"
    )
    assert result.stdout.splitlines()[2:] == [
        "total: 3",
        "fromUserIds: from 1 to 2",
        "       2  Ben\ufffd[2J B (2)",
    ]
    assert result.stderr == "For more, use: --page 2\n"
    assert run_command("suggest", "plan t --filter likes.lt=9").stdout == "plan three\n"
    assert "the predicate mine" in run_command("explain", "message 2 --is mine").stdout
    assert "this user may see it" in run_command("explain", "message 2").stdout
