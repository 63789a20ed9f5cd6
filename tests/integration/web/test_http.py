"""The HTTP routes and token verification."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from sightline import Auth
from sightline.errors import BadToken, KeysUnavailable
from sightline.web.tokens import Tokens
from tests.support.chat import ANA, BEN, MESSAGE_TOML
from tests.support.environment import SECRET
from tests.support.polling import wait_until


def build_bearer(key=SECRET, algorithm="HS256", headers=None, **claims):
    claims = {"sub": ANA, "exp": time.time() + 86_400} | claims
    payload = {name: value for name, value in claims.items() if value is not None}
    return "Bearer " + jwt.encode(payload, key and jwt.Key.load(key, algorithm), algorithm, headers)


@pytest.fixture
def serve(environment):
    """Return a function that starts `sightline serve` and returns an HTTP GET function for it."""

    def start_server(extra_toml=""):
        environment.insert_messages("the plan", count=3)
        environment.insert_messages("a shared plan", channel=2)
        environment.configure_synced_app(MESSAGE_TOML + extra_toml)
        url = environment.start_process("serve", "--port", "0").stdout.readline().split()[-1]
        assert url.startswith("http://127.0.0.1:")

        def get(path, user=ANA):
            headers = {"Authorization": build_bearer(sub=user)} if user else {}
            return httpx.get(url + path, headers=headers)

        return get

    return start_server


def list_result_ids(response):
    return [result["id"] for result in response.json()["results"]]


def test_search_and_open(environment, serve):
    get = serve()
    assert list_result_ids(get("/api/v1/search?q=plan", BEN)) == ["4"]
    first = get("/api/v1/search?q=plan&limit=3&channelIds=1&channelIds=2&sort=newest")
    assert (list_result_ids(first), first.headers["cache-control"]) == (["4", "3", "2"], "no-store")
    next_page_query = f"&channelIds=2&channelIds=1&sort=newest&cursor={first.json()['nextCursor']}"
    assert list_result_ids(get(f"/api/v1/search?q=plan{next_page_query}")) == ["1"]
    assert get(f"/api/v1/search?q=plan{next_page_query}", BEN).status_code == 422

    assert get("/api/v1/resources/message/1").json()["fullText"] == "the plan"
    not_found_responses = [
        get(f"/api/v1/resources/{path}", BEN) for path in ("message/1", "message/9", "x/a/%00")
    ]
    assert {(response.status_code, response.text) for response in not_found_responses} == {
        (404, not_found_responses[0].text)
    }

    [key] = environment.insert_messages("fresh")
    wait_until(lambda: list_result_ids(get("/api/v1/search?q=fresh")) == [key])
    assert get("/healthz", None).json() == {"status": "ok"}


def test_bad_request_returns_a_problem_with_its_cause(serve):
    get = serve()
    for query, cause in [
        ("q=a&chanelIds=1", "Did you mean 'channelIds'"),
        ("q=a&actor=2", "unknown parameter 'actor'"),
        ("q=a&q=b", "more than once"),
        ("q=a&types=nope", "unknown type"),
        ("q=a&limit=ten", "not 'ten'"),
        ("q=a&limit=-1", "from 1 to 50"),
        (f"q=a&limit={'9' * 5000}", "from 1 to 50"),
        ("q=a&before=%ff", "before is not a date"),
        ("q=a&cursor=%00", "cursor"),
        ("q=a&within=1", "grouped"),
        ("q=a&semanticRatio=1.5", "from 0 to 1"),
        ("q=a&semanticRatio=nan", "from 0 to 1"),
        (f"q={'a' * 2000}", "limits.query_characters is 1000"),
    ]:
        response = get(f"/api/v1/search?{query}")
        assert (response.status_code, cause in response.text) == (422, True), query
        assert response.headers["content-type"] == "application/problem+json"
    anonymous = get("/api/v1/search?q=plan", None)
    assert (anonymous.status_code, anonymous.headers["www-authenticate"]) == (401, "Bearer")
    assert get("/nowhere").json()["code"] == "no_route"


def test_server_error_discloses_no_details(environment, serve):
    get = serve()
    environment.execute("ALTER TABLE members RENAME TO confidential")
    response = get("/api/v1/search?q=plan")
    assert (response.status_code, response.json()["code"]) == (503, "query_failed")
    assert "members" not in response.text


def test_rate_limit_is_per_user(serve):
    get = serve("[limits]\nsearches_per_minute = 2")
    responses = [get("/api/v1/search?q=plan", user) for user in (ANA, ANA, ANA, BEN)]
    assert [response.status_code for response in responses] == [200, 200, 429, 200]
    assert responses[2].headers["retry-after"] == "30"


def test_openapi_document_matches_the_responses(serve):
    get = serve()
    document = get("/openapi.json", None).json()
    search = document["paths"]["/api/v1/search"]["get"]
    assert "channelIds" in [parameter["name"] for parameter in search["parameters"]]
    assert search["security"] == [{name: []} for name in document["components"]["securitySchemes"]]
    schemas, page = document["components"]["schemas"], get("/api/v1/search?q=plan").json()
    assert sorted(schemas["Page"]["required"]) == sorted(page)
    assert schemas["Result"]["required"] == list(page["results"][0])


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        (None, "no token"),
        ("Basic abc", "no token"),
        ("Bearer not.a.token", "refused"),
        ("Bearer é", "refused"),
        (build_bearer(exp=1), "expired"),
        (build_bearer(exp=None), '"exp"'),
        (build_bearer(exp="soon"), "exp"),
        (build_bearer(exp=float("inf")), "refused"),
        (build_bearer(sub=None), '"sub"'),
        (build_bearer(sub=""), "empty"),
        (build_bearer(sub=1), "must be a string"),
        (build_bearer(key="another secret that is long enough too"), "Signature"),
        (build_bearer(key=None, algorithm="none"), "algorithm"),
    ],
    ids=lambda value: str(value)[:14],
)
def test_invalid_token_is_rejected(header, cause):
    with pytest.raises(BadToken, match=cause):
        Tokens(Auth(), SECRET).verify(header)


def test_issuer_and_audience_are_checked_when_set():
    assert Tokens(Auth(), SECRET).verify(build_bearer(aud="any", iss="any"))["sub"] == ANA
    strict = Tokens(Auth(issuer="us", audience="search"), SECRET)
    assert strict.verify(f"Bearer {strict.issue(BEN)}")["sub"] == BEN
    for claims in ({}, {"iss": "us"}, {"iss": "us", "aud": "x"}, {"iss": "u", "aud": "search"}):
        with pytest.raises(BadToken):
            strict.verify(build_bearer(**claims))


def test_tokens_are_verified_with_jwks_keys():
    key, other_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    public_jwk = jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": "k"}

    class JwksHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"keys": [public_jwk]}).encode())

    with HTTPServer(("127.0.0.1", 0), JwksHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        auth = Auth(jwks_url=f"http://127.0.0.1:{server.server_port}/keys", audience="search")
        tokens = Tokens(auth)
        assert tokens.verify(build_bearer(key, "ES256", {"kid": "k"}, aud="search"))["sub"] == ANA
        for invalid_header in (
            build_bearer(key, "ES256", {"kid": "k"}),
            build_bearer(key, "ES256", {"kid": "k"}, aud="another application"),
            build_bearer(other_key, "ES256", {"kid": "k"}, aud="search"),
            build_bearer(key, "ES256", {"kid": "unknown"}, aud="search"),
            build_bearer(json.dumps(public_jwk)[1:], "HS256", {"kid": "k"}, aud="search"),
        ):
            with pytest.raises(BadToken):
                tokens.verify(invalid_header)
        server.shutdown()
    with pytest.raises(KeysUnavailable):
        Tokens(auth).verify(build_bearer(key, "ES256", {"kid": "k"}))
