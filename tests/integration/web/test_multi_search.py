"""Several searches in one request."""

import pytest
from starlette.testclient import TestClient

from sightline import Limits, create_api
from tests.support.chat import ANA, declare_message
from tests.support.web import TOKENS, build_auth_headers

PATH = "/api/v1/multi-search"


@pytest.fixture
def client(environment):
    environment.insert_messages("the <plan>")
    environment.insert_messages("plan", channel=3)
    surface = declare_message(title="body", text=[])
    app = environment.create_synced_app(surface, limits=Limits(searches_per_minute=8))
    return TestClient(create_api(app, TOKENS), headers=build_auth_headers(ANA))


def test_each_search_is_answered_as_by_get_and_counts_against_the_rate(client):
    searches = ["q=plan&total=true", "channelIds=1"]
    pages = client.post(PATH, json={"searches": searches}).json()["pages"]
    assert pages == [client.get(f"/api/v1/search?{query}").json() for query in searches]
    titles = [result.get("safeTitle") for page in pages for result in page["results"]]
    assert titles == ["the &lt;<mark>plan</mark>&gt;", None]
    assert client.post(PATH, json={"searches": ["q=plan"] * 6}).status_code == 429


def test_bad_request_names_its_cause(client):
    for body, cause in [
        ({"searches": ["q=a"] * 21}, "at most 20"),
        ({"searches": ["q=" + "a" * 300_000]}, "larger than 262144 bytes"),
        ({"searches": [{"q": "a"}]}, "searches.0"),
        ({"searches": ["q=a", "colour=red"]}, "unknown parameter 'colour'"),
        ([], "the body"),
    ]:
        response = client.post(PATH, json=body)
        assert response.status_code == 422 and cause in response.json()["detail"]
    assert client.post(PATH, json={}, headers={"Authorization": ""}).status_code == 401
