"""The mounted API: `identify`, CORS, client addresses and anonymous access."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from uuid import UUID

import httpx
import pytest
from fastapi import FastAPI, HTTPException
from starlette.testclient import TestClient

from sightline import Http, create_api
from sightline.errors import BadConfig, BadToken
from tests.support.chat import ANA, BEN, MESSAGE_TOML, PUBLIC_TOML, declare_message_access
from tests.support.mcp_client import connect_mcp
from tests.support.web import TOKENS, build_auth_headers, serve_asgi

ALLOWED_ORIGIN = "https://app.example.com"
ADMIN_CLAIMS = {"sightline": ["admin"]}


def get_cookie_user(request):
    return request.cookies.get("user")


async def get_cookie_user_async(request):
    await asyncio.sleep(0)
    return get_cookie_user(request)


def mount_api(app, identify):
    site = FastAPI()
    site.mount("/find", create_api(app, identify=identify))
    return site


def list_result_ids(response):
    return [result["id"] for result in response.json()["results"]]


@pytest.mark.parametrize(
    "identify", [get_cookie_user, get_cookie_user_async, lambda r: get_cookie_user_async(r)]
)
def test_identify_supplies_the_user(environment, identify):
    environment.insert_messages("plan")
    environment.insert_messages("plan", channel=3)
    client = TestClient(
        mount_api(environment.create_synced_app(), identify), base_url="http://testserver/find"
    )
    for user, key in [(ANA, "1"), (BEN, "2")]:
        assert list_result_ids(
            client.get("/api/v1/search?q=plan", headers={"Cookie": f"user={user}"})
        ) == [key]
    assert client.get("/api/v1/search?q=plan", headers=build_auth_headers(ANA)).status_code == 401
    client.cookies["user"] = BEN
    assert [client.get(f"/api/v1/resources/message/{key}").status_code for key in (1, 2)] == [
        404,
        200,
    ]


def test_mcp_and_openapi_work_under_a_prefix(environment):
    environment.insert_messages("plan")
    app = environment.create_synced_app(
        declare_message_access(allow="(:claims)::jsonb ->> 'plan' = 'paid'")
    )

    def identify(request):
        return 1, {"plan": request.headers["authorization"].removeprefix("Bearer ")}

    with serve_asgi(mount_api(app, identify)) as url:
        for plan, expected_ids in [("paid", ["message:1"]), ("free", [])]:
            with connect_mcp(f"{url}/find/mcp", plan) as ana:
                assert ana.search_ids("plan") == expected_ids
        document = httpx.get(f"{url}/find/openapi.json")
        assert httpx.post(f"{url}/find/openapi.json").status_code == 405
        assert (
            httpx.delete(f"{url}/find/api/v1/admin/synonyms").headers["allow"] == "GET, HEAD, PUT"
        )
    assert document.json()["servers"] == [{"url": "/find"}]
    assert "bearer" not in document.text


@pytest.mark.parametrize(
    "identity", [False, True, "", object(), {"id": 1}, (None, ADMIN_CLAIMS), [1, {}]]
)
def test_invalid_identity_raises_type_error(environment, identity):
    client = TestClient(create_api(environment.create_app(), identify=lambda _: identity))
    with pytest.raises(TypeError, match="identify must return"):
        client.get("/api/v1/surfaces")


@pytest.mark.parametrize("error", [BadToken("no."), HTTPException(401, "no.")])
def test_identify_can_reject_a_request(environment, error):
    def identify(request):
        raise error

    response = TestClient(create_api(environment.create_app(), identify=identify)).get(
        "/api/v1/surfaces"
    )
    assert (response.status_code, response.json()["code"]) == (401, "bad_token")


def test_create_api_requires_exactly_one_identity_source(environment):
    for arguments, cause in [([], "SIGHTLINE_JWT_SECRET"), ([get_cookie_user], "identify=")]:
        with pytest.raises(BadConfig, match=cause):
            create_api(environment.create_app(), *arguments)
    with pytest.raises(BadConfig, match="either tokens"):
        create_api(environment.create_app(), TOKENS, identify=get_cookie_user)


def test_admin_routes_require_the_permission_and_the_same_origin(environment):
    identities = {"member": UUID(int=1), "admin": (1, ADMIN_CLAIMS)}
    app = environment.create_synced_app(http=Http(origins=[ALLOWED_ORIGIN]))
    api = create_api(app, identify=lambda request: identities.get(get_cookie_user(request)))
    routes = [
        (method, path)
        for path, methods in api.openapi()["paths"].items()
        for method in methods
        if "/admin/" in path or path == "/metrics"
    ]
    assert len(routes) > 10
    client = TestClient(api)

    def collect_statuses(user, headers):
        headers = headers | {"Cookie": f"user={user}"}
        return {client.request(*route, headers=headers).status_code for route in routes}

    assert (collect_statuses("nobody", {}), collect_statuses("member", {})) == ({401}, {403})
    for cross_origin_headers in [
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Origin": ALLOWED_ORIGIN},
        {"Origin": "http://testserver.example.com"},
        {"Origin": "http://testserver:81"},
        {"Origin": "null"},
    ]:
        assert collect_statuses("admin", cross_origin_headers) == {403}
    proxied_headers = {"Sec-Fetch-Site": "same-origin", "Origin": "https://www.example.com"}
    for same_origin_headers in [{}, proxied_headers, {"Origin": "http://testserver"}]:
        assert collect_statuses("admin", same_origin_headers) == {200, 202, 422}


def test_cors_allows_only_listed_origins(environment):
    def get_cors_headers(http, origin, **identity_source):
        client = TestClient(
            create_api(environment.create_app(http=http), **identity_source),
            headers={"Origin": origin},
        )
        preflight_headers = {
            "Access-Control-Request-Method": "GET",
            "Access-Control-Request-Headers": "authorization",
        }
        responses = [
            client.options("/api/v1/search", headers=preflight_headers),
            client.get("/api/v1/search"),  # a 401, which the page must be able to read
            client.get("/openapi.json"),
        ]
        names = [f"access-control-allow-{name}" for name in ("origin", "credentials")]
        [cors_headers] = {tuple(map(response.headers.get, names)) for response in responses}
        return cors_headers

    http_settings = Http(origins=[ALLOWED_ORIGIN])
    assert get_cors_headers(None, ALLOWED_ORIGIN, tokens=TOKENS) == (None, None)
    assert get_cors_headers(http_settings, ALLOWED_ORIGIN, tokens=TOKENS) == (ALLOWED_ORIGIN, None)
    assert get_cors_headers(http_settings, ALLOWED_ORIGIN, identify=get_cookie_user) == (
        ALLOWED_ORIGIN,
        "true",
    )
    for other_origin in (
        f"{ALLOWED_ORIGIN}.example.net",
        f"{ALLOWED_ORIGIN}:8443",
        "http://app.example.com",
        "null",
    ):
        assert get_cors_headers(http_settings, other_origin, tokens=TOKENS) == (None, None)


def test_anonymous_user_gets_only_public_content(environment):
    environment.insert_messages("private plan")
    environment.insert_messages("public plan", channel=9)
    app = environment.configure_synced_app(MESSAGE_TOML + PUBLIC_TOML)
    for api in (create_api(app, identify=get_cookie_user), create_api(app, TOKENS)):
        get = TestClient(api).get
        assert list_result_ids(get("/api/v1/search?q=plan")) == ["2"]
        paths = ("notice/2", "notice/1", "message/1")
        assert [get(f"/api/v1/resources/{path}").status_code for path in paths] == [200, 404, 404]
        assert [surface["name"] for surface in get("/api/v1/surfaces").json()["surfaces"]] == [
            "notice"
        ]
        assert get("/api/v1/search?q=a&types=mesage").json()["hint"] == "Valid: notice."
        assert "channelIds" not in get("/api/v1/search?q=a&chanelIds=1").json()["hint"]
        assert get("/api/v1/admin/status").status_code == 401
    assert sorted(
        list_result_ids(get("/api/v1/search?q=plan", headers=build_auth_headers(ANA)))
    ) == ["1", "2"]
    for invalid_header in (
        "",
        "Bearer",
        "Bearer a.b.c",
        "Basic YTpi",
        f"Bearer {TOKENS.issue(ANA, -1)}",
    ):
        assert (
            get("/api/v1/search?q=plan", headers={"Authorization": invalid_header}).status_code
            == 401
        )

    assert (
        environment.run_cli("search", "--anonymous", "plan").stdout == "notice 2\n    public plan\n"
    )
    for user_options in ([], ["--anonymous", "--as", ANA]):
        assert (
            "either --as USER or --anonymous"
            in environment.run_cli("search", *user_options, "plan").stderr
        )


@pytest.mark.parametrize(("proxies", "other_network_status"), [("[]", 429), ('["127.0.0.1"]', 200)])
def test_anonymous_users_are_rate_limited_by_address(environment, proxies, other_network_status):
    environment.configure_synced_app(
        f"limits.searches_per_minute = 1\nhttp.trusted_proxies = {proxies}{PUBLIC_TOML}"
    )
    url = (
        environment.start_process("serve", "--port", "0").stdout.readline().split()[-1]
        + "/api/v1/search?q=a"
    )
    clients = ["2001:db8::1", "2001:db8::2", "2001:db8:1::1"]
    statuses = [
        httpx.get(url, headers={"X-Forwarded-For": client}).status_code for client in clients
    ]
    assert statuses == [200, 429, other_network_status]
    assert httpx.get(url, headers=build_auth_headers("127.0.0.1")).status_code == 200


def test_concurrent_clients_beyond_the_pool_size_get_their_own_results(environment):
    environment.insert_messages("plan")
    environment.insert_messages("plan", channel=3)
    with (
        serve_asgi(mount_api(environment.create_synced_app(), get_cookie_user)) as url,
        httpx.Client(timeout=60) as client,
    ):

        def search(user):
            cookie = {"Cookie": f"user={user}"}
            return list_result_ids(client.get(f"{url}/find/api/v1/search?q=plan", headers=cookie))

        with ThreadPoolExecutor(32) as executor:
            assert list(executor.map(search, [ANA, BEN] * 160)) == [["1"], ["2"]] * 160
