"""The demo page and its control routes."""

import re

import httpx
import jwt
import pytest
from playwright.sync_api import expect

from tests.support.browser import PHONE_VIEWPORT, get_search_box, measure_overflow
from tests.support.environment import SECRET, TestEnvironment
from tests.support.web import TOKENS


@pytest.fixture(scope="module")
def demo_url(tmp_path_factory):
    environment = TestEnvironment(None, tmp_path_factory.mktemp("demo"))
    try:
        lines = environment.start_process("demo", "--port", "0").stdout
        yield next(match[0] for line in lines if (match := re.search(r"http://\S+", line)))
    finally:
        environment.close()


def test_results_differ_by_user_and_follow_data_changes(demo_url, page):
    page.goto(demo_url)
    ines, theo = page.locator(".left"), page.locator(".right")
    expect(ines.get_by_text("Giving away a jar")).to_be_visible()
    expect(theo.get_by_text("Note to self")).to_be_visible()
    expect(theo.get_by_text("Giving away a jar")).to_have_count(0)

    shared_result = page.locator(".hit", has_text="grey liquid on top and smells")
    expect(shared_result).to_have_count(2)
    theo.locator(shared_result).get_by_role("button", name="Remove Theo from #starter-help").click()
    expect(theo.locator(shared_result)).to_have_count(0)
    expect(ines.locator(shared_result)).to_have_count(1)
    archived_result = ines.locator(".hit", has_text="Giving away a jar")
    for result in (ines.locator(shared_result), archived_result):
        result.get_by_role("button", name="Delete").click()
        expect(result).to_have_count(0)
    page.get_by_role("button", name="Undo all").click()
    expect(shared_result).to_have_count(2)
    expect(archived_result).to_have_count(1)

    get_search_box(theo).fill("invoice")
    expect(ines.get_by_text("No results for “invoice”")).to_be_visible()
    ines.get_by_label("Person").select_option(label="Mara, owner")
    expect(ines.get_by_text("The mill is raising")).to_be_visible()
    page.reload()
    expect(ines.get_by_text("The mill is raising")).to_be_visible()
    expect(theo.get_by_text("No results for “invoice”")).to_be_visible()

    page.get_by_role("button", name="Operations").click()
    expect(page.get_by_text("No alerts.")).to_be_visible()
    expect(page).to_have_url(f"{demo_url}/operations")


def test_url_and_panes_name_the_same_users(demo_url, page):
    page.goto(demo_url)
    left_user, right_user = page.get_by_label("Person").first, page.get_by_label("Person").last
    page.locator(".left").get_by_role("tab", name="Message").click()
    left_user.select_option(label="Mara, owner")
    expect(page.get_by_text("the starter kit goes up")).to_be_visible()
    page.go_back()
    expect(left_user).to_have_value("2")
    expect(page.locator(".left").get_by_text("Giving away a jar")).to_be_visible()
    expect(page.get_by_text("the starter kit goes up")).to_have_count(0)

    page.goto(demo_url + page.locator(".link", has_text="Note to self").get_attribute("href"))
    expect(page.get_by_role("dialog").locator(".text")).to_contain_text("Note to self")
    expect(left_user).to_have_value("3")
    expect(right_user).to_have_value("2")


def test_channel_is_chosen_by_name_and_a_course_has_no_inner_hits(demo_url, page):
    page.goto(demo_url)
    ines, theo = page.locator(".left"), page.locator(".right")
    ines.get_by_role("button", name="Channel", exact=True).click()
    ines.get_by_role("textbox", name="Find a value").fill("swap")
    expect(ines.locator(".values label")).to_have_text(["#swap-shop 1"])
    ines.get_by_role("checkbox").check()
    expect(ines.locator(".hit .metadata")).to_contain_text(["#swap-shop"])
    expect(theo.locator(".removable")).to_have_text("Channel: unavailable")

    page.goto(f"{demo_url}/?type=vault&q=starter")
    expect(ines.locator(".hit", has_text="Raising a starter")).to_contain_text("More from this")
    expect(ines.locator(".hit", has_text="in six weeks")).not_to_contain_text("More")


def test_every_example_has_results_in_a_phone_viewport(demo_url, page):
    page.set_viewport_size(PHONE_VIEWPORT)
    page.goto(demo_url)
    expect(get_search_box(page)).to_have_count(1)
    examples = page.locator("#examples button").all()
    assert examples
    for example in reversed(examples):
        with page.expect_response(re.compile("v1/search")):
            example.click()
        expect(page.locator(".left .results")).to_have_attribute("aria-busy", "false")
        expect(page.locator(".left .hit").first).to_be_visible()
        assert measure_overflow(page) <= 0


@pytest.mark.parametrize("path", ["context", "token?user=1", "changes/delete_message", "undo"])
def test_controls_reject_other_origins(demo_url, path):
    url, rebinding_host = f"{demo_url}/api/v1/demo/{path}", "localhost.other.example:8000"
    for headers in [
        {},
        {"Origin": "null"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": f"http://{rebinding_host}", "Host": rebinding_host},
    ]:
        assert httpx.post(url, headers=headers).status_code == 403
    assert httpx.get(url, headers={"Origin": demo_url}).status_code == 405


@pytest.mark.parametrize("change", ["nothing", "delete_message", "delete_message?message=x%00"])
def test_invalid_change_is_rejected(demo_url, change):
    response = httpx.post(f"{demo_url}/api/v1/demo/changes/{change}", headers={"Origin": demo_url})
    assert response.status_code == 422


def test_environment_secret_verifies_tokens_but_is_not_used_to_sign(demo_url):
    response = httpx.post(
        f"{demo_url}/api/v1/demo/token?user=1&admin=true", headers={"Origin": demo_url}
    )
    with pytest.raises(jwt.InvalidSignatureError):
        jwt.decode(response.json()["token"], jwt.Key.load(SECRET, "HS256"), algorithms=["HS256"])
    bearer = {"Authorization": f"Bearer {TOKENS.issue('1')}"}
    assert httpx.get(f"{demo_url}/api/v1/search?q=starter", headers=bearer).json()["results"]
