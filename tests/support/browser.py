"""Debian's Chromium through Playwright, and the fixtures that open pages in it."""

from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from sightline.web.api import create_api
from tests.support.chat import ANA
from tests.support.processes import require_program
from tests.support.web import TOKENS, serve_asgi

PHONE_VIEWPORT = {"width": 320, "height": 640}
MARKUP = (
    "<img src=x onerror=alert(1)> <script>alert(2)</script> </mark><b>bold</b> &lt;i&gt; \"q\" 'a'"
)

expect.set_options(timeout=20_000)


# Not for the whole session: while Playwright runs, asyncio.run fails in this thread.
@pytest.fixture(scope="module")
def chromium():
    program = require_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(chromium, request):
    """A page that fails its test on a script error, an alert or a CSP violation.

    An indirect parameter sets its time zone.
    """
    time_zone = getattr(request, "param", "UTC")
    errors = []

    def handle_dialog(dialog):
        if dialog.type != "confirm":
            errors.append(dialog.message)
        dialog.accept()

    with chromium.new_context(locale="en-GB", timezone_id=time_zone) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", handle_dialog)
        page.on("console", lambda line: "Content Security" in line.text and errors.append(line))
        yield page
    assert errors == []


def serve_api(api):
    """Return a context manager that serves `api` with its lifespan, and yields its URL."""
    # A browser keeps its connections open, which would delay the shutdown.
    return serve_asgi(api, lifespan="auto", timeout_graceful_shutdown=1)


@pytest.fixture
def open_page(page):
    """A function that serves `app`, opens `path` with `token`, and returns the base URL."""
    with ExitStack() as servers:

        def open_page(app, path="/", token=...):
            address = servers.enter_context(serve_api(create_api(app, TOKENS)))
            token = TOKENS.issue(ANA) if token is ... else token
            page.goto(address + path + (f"#token={token}" if token else ""))
            return address

        yield open_page


def get_snippets(page):
    return page.locator(".hit > .link .snippet")


def get_search_box(page):
    return page.get_by_role("combobox", name="Search")


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def focus_with_tab(page, target):
    """Press Tab until `target` has the visible focus."""
    for _ in range(40):
        if target.evaluate("element => element.matches(':focus-visible')"):
            return
        page.keyboard.press("Tab")
    pytest.fail(f"Tab never reached {target}")


def measure_overflow(page):
    """Return the number of pixels by which `page` is wider than its viewport."""
    return page.evaluate("document.documentElement.scrollWidth - innerWidth")
