"""An MCP client discovers the application's authorization server, and signs its user in."""

import asyncio

import httpx
import pytest
from mcp import Client
from mcp.client.oauth import BrowserAuth
from starlette.applications import Starlette
from starlette.testclient import TestClient

from sightline import Auth, create_api
from sightline.errors import BadConfig
from sightline.web.tokens import Tokens
from tests.support.authorization_server import run_authorization_server
from tests.support.chat import ANA, BEN, MESSAGE, declare_table
from tests.support.environment import SECRET
from tests.support.web import serve_asgi

METADATA = "/.well-known/oauth-protected-resource"
NOTICE = declare_table(
    "notice",
    table="messages",
    access={"scope": "channel_id", "scopes": "SELECT 9", "anonymous": True},
)


async def search_after_sign_in(url):
    """Return the ids that `search` finds at `url`, with an HTTP client as the user's browser."""
    authorization_tasks = []

    async def follow_authorization_url(url):
        async with httpx.AsyncClient(follow_redirects=True, trust_env=False) as browser:
            (await browser.get(url)).raise_for_status()

    async def open_url(url):
        authorization_tasks.append(asyncio.create_task(follow_authorization_url(url)))

    async with (
        asyncio.timeout(60),
        Client(url, auth=BrowserAuth("Test", open_url=open_url)) as client,
    ):
        page = await client.call_tool("search", {"query": "plan"})
    await asyncio.gather(*authorization_tasks)
    return [result["id"] for result in page.structured_content["results"]]


@pytest.mark.parametrize(
    ("prefix", "path", "surfaces"),
    [("", "/mcp", [MESSAGE]), ("/s", "/mcp/private", [MESSAGE, NOTICE])],
)
def test_official_client_signs_in_and_searches_as_its_user(environment, prefix, path, surfaces):
    environment.insert_messages("plan", channel=1)
    environment.insert_messages("plan", channel=3)
    site = Starlette()
    with run_authorization_server() as provider, serve_asgi(site) as url:
        auth = Auth(
            issuer=provider.issuer,
            jwks_url=f"{provider.issuer}jwks",
            audience="app",
            resource_url=f"{url}{prefix}/",
            oauth_scopes=["search"],
        )
        site.mount(prefix, create_api(environment.create_synced_app(*surfaces, auth=auth)))
        for provider.user, expected in [(ANA, ["message:1"]), (BEN, ["message:2"])]:
            assert asyncio.run(search_after_sign_in(url + prefix + path)) == expected
        assert [code.scopes for code in provider.granted_codes] == [["search"]] * 2
        for audience, status in [("app", 200), ("https://other.example/mcp", 401)]:
            headers = {"Authorization": f"Bearer {provider.sign_token(ANA, audience)}"}
            response = httpx.get(f"{url}{prefix}/api/v1/surfaces", headers=headers, trust_env=False)
            assert response.status_code == status


def test_host_of_a_request_is_advertised_but_is_no_audience(environment):
    auth = Auth(issuer="https://login.example", audience="app", oauth_scopes=["a:read", "b"])
    client = TestClient(create_api(environment.create_app(auth=auth), Tokens(auth, SECRET)))
    token = Tokens(auth, SECRET).issue(ANA, claims={"aud": "http://testserver/mcp"})
    challenge = client.post("/mcp", headers={"Authorization": f"Bearer {token}"}).headers
    url = f"http://testserver{METADATA}/mcp"
    assert challenge["WWW-Authenticate"] == f'Bearer resource_metadata="{url}", scope="a:read b"'
    metadata = client.get(url).json()
    assert metadata["resource"] == "http://testserver/mcp"
    assert metadata["authorization_servers"] == ["https://login.example"]
    assert client.get(METADATA).json()["resource"] == "http://testserver"
    assert client.get(f"{METADATA}/other").status_code == 404


def test_scope_that_a_challenge_cannot_quote_is_rejected():
    for scope in ("", "a b", 'a"', "a\\", "a\n", "é"):
        with pytest.raises(BadConfig, match="oauth_scopes"):
            Auth(oauth_scopes=[scope])


def test_issuer_that_is_no_url_has_no_metadata(environment):
    auth = Auth(issuer="my-app")
    client = TestClient(create_api(environment.create_app(auth=auth), Tokens(auth, SECRET)))
    assert client.post("/mcp").headers["WWW-Authenticate"] == "Bearer"
    assert client.get(METADATA).status_code == 404


@pytest.mark.parametrize("url", ["search.example", "http://a.example", "https://a.example?b"])
def test_invalid_resource_url_is_rejected(url):
    with pytest.raises(BadConfig, match=r"auth\.resource_url"):
        Auth(resource_url=url)
