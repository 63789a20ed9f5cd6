"""The search page, in a real browser."""

import random
import re
from html import escape

import httpx
import pytest
from fastapi import FastAPI
from fastapi.responses import HTMLResponse
from playwright.sync_api import expect

from sightline import Http
from sightline.web.api import create_api
from tests.support.browser import (
    MARKUP,
    PHONE_VIEWPORT,
    focus_with_tab,
    get_search_box,
    get_snippets,
    measure_overflow,
    press_keys,
    serve_api,
)
from tests.support.chat import (
    ANA,
    BEN,
    MESSAGE_TOML,
    create_note_surface,
    declare_message,
    declare_table,
)
from tests.support.web import TOKENS

FROM_OPERATOR = {
    "from": {"filter": "fromUserIds", "lookup": "SELECT id FROM users WHERE name = :value"}
}
NOTE_TOML = """
[surface.note]
enabled = true
notes = "Test."
table = "note"
text = ["body"]
access.signed_in = true
"""


def get_cookie_user(request):
    return request.cookies.get("user")


def test_search_filter_and_open_work_by_keyboard(environment, page, open_page):
    environment.insert_messages("plan one")
    environment.insert_messages("plan two", channel=2, author=2)
    environment.insert_messages("plan hidden", channel=3)
    open_page(
        environment.create_synced_app(
            declare_message(operators=FROM_OPERATOR), create_note_surface(environment, "plan noted")
        ),
        token=None,
    )
    expect(page.get_by_text("Try a search")).to_be_visible()
    focus_with_tab(page, page.get_by_label("Token"))
    page.keyboard.insert_text(f' "Bearer {TOKENS.issue(ANA)}" ')
    press_keys(page, "Enter")
    expect(get_search_box(page)).to_be_focused()
    page.keyboard.type("pla")
    expect(get_snippets(page)).to_have_count(3)
    expect(page.locator(".count")).to_have_text("3 results")
    expect(get_search_box(page)).to_have_attribute("aria-expanded", "true")

    press_keys(page, "Tab", "ArrowRight")
    expect(page.get_by_role("tab", selected=True)).to_have_text("Message 2")
    expect(get_snippets(page)).to_have_text(["plan two", "plan one"])
    focus_with_tab(page, page.get_by_role("button", name="Add filter"))
    press_keys(page, "Enter", "c", "Tab", "1", "Enter")
    expect(get_snippets(page)).to_have_text(["plan one"])
    focus_with_tab(page, page.get_by_role("button", name="Remove filter Channel ids: 1"))
    press_keys(page, "Enter")
    expect(get_snippets(page)).to_have_count(2)

    focus_with_tab(page, page.get_by_role("button", name="from:"))
    press_keys(page, "Enter")
    expect(get_search_box(page)).to_have_value("pla from:")
    page.wait_for_url(re.compile("from"))
    expect(page.locator(".results")).to_have_attribute("aria-busy", "false")
    expect(get_snippets(page)).to_have_count(2)
    page.keyboard.type("Ben")
    expect(get_snippets(page)).to_have_text(["plan two"])

    press_keys(page, "ArrowDown")
    link = page.locator(".link")
    expect(link).to_be_focused()
    expect(link).to_contain_text("Ben")
    with page.expect_response("**/api/v1/resources/message/2"):
        press_keys(page, "Enter")
    expect(page.get_by_role("dialog").locator(".text")).to_have_text("plan two")
    press_keys(page, "Escape")
    expect(link).to_be_focused()
    press_keys(page, "/")
    expect(get_search_box(page)).to_be_focused()
    expect(get_search_box(page)).to_have_value("pla from:Ben")
    expect(page.locator(".partial")).to_have_count(0)
    page.keyboard.press("End")
    page.keyboard.insert_text(" two zebra")
    expect(page.locator(".partial")).to_have_text("Some words are missing")
    press_keys(page, "Enter", "Escape")
    expect(get_search_box(page)).to_have_value("")
    expect(get_snippets(page)).to_have_count(2)
    page.get_by_role("tab", name="All").click()
    expect(page.get_by_text("Try a search")).to_be_visible()


def test_url_stores_the_state_and_never_the_token(environment, page, open_page):
    environment.insert_messages("plan", count=70)
    token, request_urls = TOKENS.issue(ANA), []
    page.on("request", lambda request: request_urls.append(request.url.partition("#")[0]))
    base_url = open_page(environment.create_synced_app(), "/?theirs=1", token)
    expect(page).to_have_url(f"{base_url}/?theirs=1")
    expect(get_search_box(page)).to_be_focused()
    history_length = page.evaluate("history.length")
    get_search_box(page).press_sequentially("plan", delay=150)
    expect(page).to_have_url(f"{base_url}/?theirs=1&q=plan")
    assert page.evaluate("history.length") == history_length + 1
    expect(page.locator(".count")).to_have_text("20 results so far")
    page.get_by_label("Sort").select_option("newest")
    expect(page.locator(".results")).to_have_attribute("aria-busy", "false")

    for count in (40, 60, 70):
        page.locator(".hit").last.scroll_into_view_if_needed()
        expect(get_snippets(page)).to_have_count(count)
    assert len(set(page.locator(".link").evaluate_all("links => links.map(a => a.href)"))) == 70
    page.locator(".hit").nth(45).evaluate("row => row.scrollIntoView()")
    expect(page).to_have_url(f"{base_url}/?theirs=1&q=plan&sort=newest&at=45")
    page.reload()
    expect(page.locator(".hit").nth(45)).to_be_in_viewport()
    page.locator(".link").nth(46).click()
    expect(page).to_have_url(re.compile("open=message%2F24"))
    page.reload()
    expect(page.get_by_role("dialog")).to_contain_text("plan")
    page.go_back()
    expect(page.get_by_role("dialog")).to_be_hidden()
    page.go_back()
    expect(page.get_by_label("Sort")).to_have_value("relevance")

    assert all(url.startswith(base_url) and token not in url for url in request_urls)
    assert page.evaluate("localStorage.length") == 0


def test_stale_response_is_dropped_and_ime_composition_defers_the_search(
    environment, page, open_page
):
    for text in ("apple", "banana", "北京"):
        environment.insert_messages(text)
    open_page(environment.create_synced_app(), "/?q=banana")
    expect(get_snippets(page)).to_have_text(["banana"])
    intercepted_routes, request_urls = [], []
    page.route(re.compile("search.q=apple"), lambda route: intercepted_routes.append(route))
    with page.expect_request(re.compile("q=apple")):
        get_search_box(page).fill("apple")
    expect(get_snippets(page)).to_have_text(["banana"])

    page.on("request", lambda request: request_urls.append(request.url))
    cdp_session = page.context.new_cdp_session(page)
    get_search_box(page).select_text()
    cdp_session.send(
        "Input.imeSetComposition", {"text": "bei", "selectionStart": 3, "selectionEnd": 3}
    )
    cdp_session.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter"})
    page.wait_for_timeout(400)
    assert [url for url in request_urls if "q=bei" in url] == []
    cdp_session.send("Input.insertText", {"text": "北京"})
    expect(get_snippets(page)).to_have_text(["北京"])
    intercepted_routes[0].continue_()
    page.wait_for_timeout(400)
    assert get_snippets(page).all_inner_texts() == ["北京"]


def test_markup_is_escaped_and_fits_a_phone_viewport(environment, page, open_page):
    text = f"plan {MARKUP}"
    environment.insert_messages(text)
    environment.insert_messages("plan " + "w" * 200)
    environment.execute("UPDATE users SET name = %s", MARKUP)
    page.set_viewport_size(PHONE_VIEWPORT)
    page.emulate_media(color_scheme="dark")
    declaration = declare_message(
        title="authorName",
        show=[],
        url="javascript:alert({id})",
        filters={"fromUserIds": "author_id", "author": "authorName"},
        operators=FROM_OPERATOR,
    )
    base_url = open_page(environment.create_synced_app(declaration), "/?q=plan&sort=newest")
    expect(get_snippets(page).last).to_have_text(text)
    expect(page.locator(".hit mark")).to_have_text(["plan", "plan"])
    expect(page.locator(".title").last).to_have_text(MARKUP)
    expect(page.locator(".link").last).to_have_attribute("href", re.compile(r"^\?q=plan"))
    assert measure_overflow(page) <= 0
    page.locator(".link").last.click()
    dialog = page.get_by_role("dialog")
    expect(dialog.locator(".text")).to_have_text(text)
    expect(dialog).to_be_in_viewport(ratio=1)
    expect(dialog.get_by_role("link")).to_have_count(0)
    expect(page.locator("sightline-search :is(img, script, b, i)")).to_have_count(0)

    page.goto(str(httpx.URL(base_url, params={"q": MARKUP, "f.author": MARKUP * 2})))
    expect(page.locator(".empty")).to_contain_text(f"No results for “{MARKUP}”")
    assert measure_overflow(page) <= 0
    page.get_by_role("button", name="Clear filters").click()
    expect(get_snippets(page)).not_to_have_count(0)
    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<b>'")


def test_snippets_round_trip_and_only_http_urls_are_linked(app, page, open_page):
    base_url = open_page(app)
    map_script = "([name, values]) => import('./pages/sanitize.js').then(m => values.map(m[name]))"
    rng = random.Random(1)
    fragments = [*"<>&\"'; é😀", "&amp;", "&lt;", "&#x27;", "<mark>", "</mark>", "amp"]
    texts = [["".join(rng.choices(fragments, k=5)) for _ in "abc"] for _ in range(300)]
    snippets = ["{}<mark>{}</mark>{}".format(*map(escape, segments)) for segments in texts]
    assert page.evaluate(map_script, ["snippetToText", snippets]) == [
        "".join(segments) for segments in texts
    ]

    allowed = {"/a?b#c": f"{base_url}/a?b#c", "HTTPS://a.example/": "https://a.example/"}
    rejected = [
        " javascript:a",
        "java\nscript:a",
        "\1JavaScript:a",
        "data:,a",
        "http://[",
        "",
        None,
    ]
    sanitized_urls = page.evaluate(map_script, ["sanitizeUrl", [*allowed, *rejected]])
    assert sanitized_urls == [*allowed.values(), *[None] * len(rejected)]


def test_opening_a_result_authorizes_it_again(environment, page, open_page):
    environment.insert_messages("plan")
    open_page(environment.create_synced_app(), "/?q=plan")
    expect(get_snippets(page)).to_have_count(1)
    environment.execute("DELETE FROM members")
    page.locator(".link").click()
    expect(page.get_by_role("dialog")).to_contain_text("Not available")
    expect(get_snippets(page)).to_have_count(0)
    press_keys(page, "Escape")
    expect(get_search_box(page)).to_be_focused()


def test_lesson_shows_its_timecode_and_inner_hits(environment, page, open_page):
    def format_cue(minute, text):
        return f"{minute:02}:05.000 --> {minute:02}:15.000\n{text}\n\n"

    texts_by_minute = {1: "Knead the dough.", 20: "Knead it again, and rest."}
    cues = (
        format_cue(minute, texts_by_minute.get(minute, f"Something else, part {minute}. " * 15))
        for minute in range(1, 22)
    )
    environment.execute("CREATE TABLE lesson (id serial PRIMARY KEY, name text, content text)")
    environment.execute("INSERT INTO lesson VALUES (1, 'Bread', %s)", "WEBVTT\n\n" + "".join(cues))
    chunks = {"column": "content", "format": "captions"}
    lesson = declare_table(
        "lesson", text=[], title="name", chunks=chunks, url="/l/{id}?t={startSeconds}"
    )
    base_url = open_page(environment.create_synced_app(lesson), "/?q=knead")
    page.get_by_role("button", name="More matches").click()
    expect(page.locator(".inner-hits .link")).to_have_count(1)
    assert sorted(page.locator(".citation").all_inner_texts()) == ["1:05", "20:05"]
    page.locator(".link", has_text="20:05").click()
    dialog = page.get_by_role("dialog")
    expect(dialog.locator("mark")).to_contain_text("Knead it again")
    expect(dialog.locator("mark")).to_be_in_viewport()
    expect(dialog.get_by_role("link")).to_have_attribute("href", f"{base_url}/l/1?t=1205")

    for timecode, seconds in [("1:05", 65), ("20:05", 1205)]:
        page.goto(f"{base_url}/?q=knead")
        page.get_by_role("button", name="More matches").click()
        page.locator(".link", has_text=timecode).click()
        expect(page).to_have_url(re.compile("passage="))
        page.reload()
        expect(dialog.locator(".citation")).to_have_text(timecode)
        press_keys(page, "Escape")
        expect(page).to_have_url(f"{base_url}/?q=knead")
        page.go_back()
        expect(dialog.get_by_role("link")).to_have_attribute("href", f"{base_url}/l/1?t={seconds}")

    dialog.get_by_role("link", name="Go to it").click()
    expect(page.get_by_role("heading", name="This server has no such page")).to_be_visible()
    expect(page.locator("main")).to_have_css("border-radius", "14px")


def test_cited_heading_is_shown_once(environment, page, open_page):
    environment.execute("CREATE TABLE lesson (id serial PRIMARY KEY, content text)")
    environment.execute("INSERT INTO lesson VALUES (1, E'## Dense loaf\\n\\nLet it rise.')")
    lesson = declare_table("lesson", text=[], chunks={"column": "content", "format": "markdown"})
    open_page(environment.create_synced_app(lesson), "/?q=dense")
    expect(get_snippets(page)).to_have_text(["Dense loaf Let it rise."])
    expect(page.locator(".citation mark")).to_have_text("Dense")


def test_rejected_token_keeps_the_focus_in_the_form(environment, page, open_page):
    environment.insert_messages("plan")
    token = TOKENS.issue(ANA)
    base_url = open_page(environment.create_synced_app(), "/?q=plan", token=None)
    expect(page.get_by_label("Token")).to_be_focused()
    page.keyboard.insert_text(token[:-9])
    press_keys(page, "Enter")
    expect(page.get_by_label("Sign in")).to_contain_text("refused")
    page.keyboard.insert_text(token)
    press_keys(page, "Enter")
    expect(get_snippets(page)).to_have_text(["plan"])
    expect(page).to_have_url(f"{base_url}/?q=plan")


def test_sign_in_far_down_the_list_keeps_the_position(environment, page, open_page):
    environment.insert_messages("plan", count=70)
    open_page(environment.create_synced_app(), "/?q=plan&at=45")
    link = page.locator(".link").nth(50)
    expect(link).to_be_in_viewport()
    expired_header = {"authorization": f"Bearer {TOKENS.issue(ANA, minutes=-5)}"}
    page.route("**/resources/**", lambda route: route.continue_(headers=expired_header), times=1)
    link.click()
    expect(page.get_by_label("Token")).to_be_focused()
    expect(page.get_by_label("Token")).to_be_in_viewport()
    expect(link).to_be_in_viewport()
    page.keyboard.insert_text(TOKENS.issue(ANA))
    press_keys(page, "Enter")
    expect(page.get_by_role("dialog").locator(".text")).to_have_text("plan")
    press_keys(page, "Escape")
    expect(link).to_be_focused()
    expect(page.locator(".link").nth(46)).to_be_in_viewport()


def test_unresponsive_server_is_reported_while_the_request_continues(environment, page, open_page):
    environment.insert_texts(["apple", "banana"])
    page.clock.install()
    open_page(environment.create_synced_app(), "/?q=banana")
    pending_routes = []
    page.route(re.compile("search.q=apple|resources"), lambda route: pending_routes.append(route))
    with page.expect_request("**/resources/**"):
        page.locator(".link").click()
    page.clock.fast_forward(5000)
    expect(page.get_by_role("dialog")).to_contain_text("slow to respond")
    press_keys(page, "Escape")

    with page.expect_request(re.compile("search.q=apple")):
        get_search_box(page).fill("apple")
    page.clock.fast_forward(5000)
    expect(page.get_by_role("alert")).to_contain_text("slow to respond")
    expect(get_snippets(page)).to_have_count(0)
    pending_routes[-1].continue_()
    expect(get_snippets(page)).to_have_text(["apple"])
    expect(page.get_by_role("alert")).to_have_count(0)


def test_replacing_an_expired_token_keeps_the_query(environment, page, open_page):
    environment.insert_messages("plan")
    open_page(environment.create_synced_app(), "/?q=plan", TOKENS.issue(ANA, minutes=-5))
    expect(page.get_by_text("Your token has expired")).to_be_visible()
    expect(page.get_by_role("alert")).to_contain_text("session has expired")
    expect(page.get_by_text("No results")).to_have_count(0)
    page.get_by_label("Token").fill(TOKENS.issue(ANA))
    press_keys(page, "Enter")
    expect(get_snippets(page)).to_have_text(["plan"])
    page.get_by_role("button", name="Sign out").click()
    expect(get_snippets(page)).to_have_count(0)
    assert page.evaluate("sessionStorage.length") == 0


def test_unavailable_index_is_not_shown_as_no_results(environment, page):
    environment.insert_messages("plan")
    create_note_surface(environment, "plan noted")
    environment.configure_synced_app(MESSAGE_TOML + NOTE_TOML)
    moved_paths = {
        path: path.with_suffix(".away")
        for path in sorted(environment.index_directory.glob("*.index"))
    }
    for path, moved_path in moved_paths.items():
        path.rename(moved_path)
    server = environment.start_process("serve", "--port", "0", "--no-worker")
    page.goto(f"{server.stdout.readline().split()[-1]}/?q=plan#token={TOKENS.issue(ANA)}")
    expect(page.get_by_role("alert")).to_contain_text("The search index is unavailable.")
    expect(page.get_by_text("No results")).to_have_count(0)

    for restored_count, (path, moved_path) in enumerate(moved_paths.items(), start=1):
        moved_path.rename(path)
        page.get_by_role("button", name="Try again").click()
        expect(get_snippets(page)).to_have_count(restored_count)
        expect(page.get_by_text("results are unavailable just now")).to_have_count(
            2 - restored_count
        )

    server.terminate()
    server.wait()
    get_search_box(page).fill("plan b")
    expect(page.get_by_role("alert")).to_contain_text("could not be reached")
    expect(get_search_box(page)).to_have_value("plan b")


def test_component_works_with_a_mounted_api(environment, page):
    environment.insert_messages("plan of Ana")
    environment.insert_messages("plan of Ben", channel=3)
    app, host = environment.create_synced_app(), FastAPI()
    host.mount("/find", create_api(app, identify=get_cookie_user))
    host.get("/app/home", response_class=HTMLResponse)(
        lambda: (
            """<!doctype html><sightline-search></sightline-search>
        <script>search = document.querySelector("sightline-search"); search.state = {q: "plan"}
        </script><script type="module" src="/find/pages/sightline-search.js"></script>"""
        )
    )
    with serve_api(host) as base_url:
        page.context.add_cookies([{"name": "user", "value": BEN, "url": base_url}])
        page.goto(f"{base_url}/find?q=plan")
        expect(get_snippets(page)).to_have_text(["plan of Ben"])
        page.goto(f"{base_url}/app/home")
        expect(get_snippets(page)).to_have_text(["plan of Ben"])

        page.evaluate("""search.addEventListener("sightline-open", (event) => {
            event.preventDefault(); document.title = event.detail.resource.fullText })""")
        page.locator(".link").click()
        expect(page).to_have_title("plan of Ben")
        expect(page.get_by_role("dialog")).to_be_hidden()
        expect(page).to_have_url(f"{base_url}/app/home")


def test_component_works_cross_origin_only_if_the_origin_is_listed(environment, page):
    environment.insert_messages("plan of Ana")
    environment.insert_messages("plan of Ben", channel=3)
    host = FastAPI()
    host.get("/", response_class=HTMLResponse)(lambda: "<!doctype html><body>")
    embed_script = """async ([address, tokens]) => {
        await import(`${address}/pages/sightline-search.js`);
        const search = document.createElement("sightline-search");
        if (tokens) search.token = async ({refresh}) => refresh ? tokens.fresh : tokens.old;
        else search.setAttribute("cookies", "");
        search.state = {q: "plan"};
        document.body.append(search);
    }"""
    tokens = {"old": TOKENS.issue(ANA, minutes=-5), "fresh": TOKENS.issue(ANA)}
    with serve_api(host) as origin:
        page.context.add_cookies([{"name": "user", "value": BEN, "url": origin}])
        page.goto(origin)
        default_app, cors_app = (
            environment.create_synced_app(),
            environment.create_app(http=Http(origins=[origin])),
        )
        with serve_api(create_api(default_app, TOKENS)) as base_url:
            with pytest.raises(Exception, match="Failed to fetch"):
                page.evaluate(embed_script, [base_url, tokens])
            expect(get_search_box(page)).to_have_count(0)
        for api, token_argument, expected_text in [
            (create_api(cors_app, TOKENS), tokens, "plan of Ana"),
            (create_api(cors_app, identify=get_cookie_user), None, "plan of Ben"),
        ]:
            page.reload()
            with serve_api(api) as base_url:
                page.evaluate(embed_script, [base_url, token_argument])
                expect(get_snippets(page)).to_have_text([expected_text])
                expect(page.locator(".link")).to_have_css("display", "grid")


def test_anonymous_user_searches_public_content_and_can_sign_in(environment, page, open_page):
    environment.insert_messages("plan of Ana")
    create_note_surface(environment, "plan in public")
    public = declare_table("note", access={"signed_in": True, "anonymous": True})
    open_page(environment.create_synced_app(declare_message(), public), "/?q=plan", token=None)
    expect(get_snippets(page)).to_have_text(["plan in public"])
    expect(page.get_by_label("Token")).to_be_hidden()
    page.get_by_role("button", name="Use a token").click()
    page.keyboard.insert_text(TOKENS.issue(ANA))
    press_keys(page, "Enter")
    expect(get_snippets(page)).to_have_count(2)
    expect(page.get_by_role("tab")).to_have_text(["All 2", "Message 1", "Note 1"])


def test_only_page_files_are_served_and_no_demo_controls(app):
    with serve_api(create_api(app, TOKENS)) as base_url, httpx.Client(base_url=base_url) as http:
        for path in ("/", "/operations", "/pages/api.js"):
            assert "default-src 'none'" in http.get(path).headers["content-security-policy"]
        conditional_headers = {"If-None-Match": http.get("/pages/api.js").headers["etag"]}
        assert http.get("/pages/api.js", headers=conditional_headers).status_code == 304
        for path in ("/pages/..%2F__init__.py", "/pages/%2E%2E", "/pages/%00", "/demo/demo.js"):
            assert http.get(path).status_code == 404
        assert http.post("/api/v1/demo/token?user=1").status_code == 404
