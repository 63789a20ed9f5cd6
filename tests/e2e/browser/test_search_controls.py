"""The search page's counts, facets, sorts, predicates and suggestions, in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from sightline import Limits
from tests.support.browser import (
    MARKUP,
    PHONE_VIEWPORT,
    focus_with_tab,
    get_search_box,
    get_snippets,
    measure_overflow,
    press_keys,
)
from tests.support.chat import BEN, create_note_surface, declare_message, insert_faceted_messages
from tests.support.chat import FACETED_MESSAGE as MESSAGE
from tests.support.web import TOKENS


def get_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def test_counts_facets_sort_and_predicate_work_by_keyboard_and_survive_a_reload(
    environment, page, open_page
):
    insert_faceted_messages(environment)
    note = create_note_surface(environment, "plan noted")
    base_url = open_page(environment.create_synced_app(MESSAGE, note), "/?q=plan")
    tabs, values = page.get_by_role("tab"), page.locator(".values label:visible")
    expect(tabs).to_have_text(["All 4", "Message 3", "Note 1"])
    press_keys(page, "Tab", "ArrowRight")
    focus_with_tab(page, page.get_by_label("Sort"))
    press_keys(page, "ArrowDown", "ArrowDown", "ArrowDown")
    expect(get_snippets(page)).to_have_text(["plan two", "plan three", "plan one"])

    focus_with_tab(page, get_button(page, "From user ids"))
    press_keys(page, "Enter")
    expect(values).to_have_text(["Ben 2", "Ana 1"])
    page.keyboard.type("b")
    expect(values).to_have_text(["Ben 2"])
    press_keys(page, "ArrowDown", "Space")
    expect(tabs).to_have_text(["All 2", "Message 2", "Note 0"])
    press_keys(page, "Escape", "Enter")
    expect(values).to_have_text(["Ben 2", "Ana 1"])
    expect(page.get_by_role("checkbox", name="Ben")).to_be_checked()
    press_keys(page, "Escape", "Tab", "Enter")
    expect(page.get_by_label("At least")).to_be_focused()
    expect(page.get_by_label("At most")).to_have_attribute("placeholder", "9")
    press_keys(page, "6", "Enter")
    expect(get_snippets(page)).to_have_text(["plan two"])
    filters = "f.fromUserIds=2&f.likes.gte=6"
    expect(page).to_have_url(f"{base_url}/?q=plan&type=message&sort=mostLiked&{filters}")

    page.reload()
    chips = page.locator(".removable")
    expect(chips).to_have_text(["From user ids: Ben", "Likes: at least 6"])
    expect(page.get_by_label("Sort")).to_have_value("mostLiked")
    chips.last.press("Enter")
    get_button(page, "Mine").press("Enter")
    expect(page.get_by_text("No results")).to_be_visible()
    chips.press("Enter")
    expect(get_snippets(page)).to_have_text(["plan one"])
    expect(page).to_have_url(re.compile(r"f\.is=mine$"))
    get_button(page, "Mine").press("Enter")
    page.get_by_role("tab", name="Note").click()
    expect(get_snippets(page)).to_have_text(["plan noted"])


def test_facet_label_is_text_and_is_not_shown_to_the_next_user(environment, page, open_page):
    environment.insert_messages("plan", count=3)
    environment.insert_messages("plan", channel=3, author=2)
    environment.execute("UPDATE users SET name = %s WHERE id = 1", MARKUP)
    page.set_viewport_size(PHONE_VIEWPORT)
    limits = Limits(max_counted_matches=2)
    app = environment.create_synced_app(
        MESSAGE, create_note_surface(environment, "a"), limits=limits
    )
    base_url = open_page(app, "/?type=message")
    expect(page.get_by_role("tab")).to_have_text(["All 2+", "Message 2+", "Note 1"])
    get_button(page, "From user ids").click()
    expect(page.locator(".values label")).to_have_text([f"{MARKUP} 2+"])
    expect(page.locator(".panel:visible")).to_be_in_viewport(ratio=1)
    page.get_by_role("checkbox").check()
    expect(page.locator(".removable")).to_have_text(f"From user ids: {MARKUP}")
    assert measure_overflow(page) <= 0

    page.goto(f"{base_url}/?type=message&f.fromUserIds=1#token={TOKENS.issue(BEN)}")
    expect(page.locator(".removable")).to_have_text("From user ids: unavailable")
    expect(page.get_by_text("onerror")).to_have_count(0)


def test_suggestions_are_a_combobox_and_a_correction(environment, page, open_page):
    insert_faceted_messages(environment)
    environment.insert_messages("planets")
    environment.insert_messages("plankton", channel=3)
    open_page(environment.create_synced_app(MESSAGE), "/?q=planest")
    search_box, options = get_search_box(page), page.get_by_role("listbox").get_by_role("option")
    expect(page.locator(".correction")).to_have_text("Did you mean planets?")
    expect(search_box).to_have_attribute("aria-expanded", "false")
    get_button(page, "planets").click()
    expect(search_box).to_have_value("planets")
    expect(page.locator(".correction")).to_be_empty()

    search_box.fill("pla")
    expect(options).to_have_text(["plan", "planets"])
    press_keys(page, "Escape")
    expect(options).to_have_count(0)
    expect(search_box).to_have_value("pla")
    page.keyboard.insert_text("n from:")
    expect(options).to_have_text(["plan from:Ana", "plan from:Ben"])
    press_keys(page, "ArrowDown", "ArrowDown")
    expect(search_box).to_have_attribute("aria-activedescendant", options.last.get_attribute("id"))
    press_keys(page, "Enter")
    expect(search_box).to_have_value("plan from:Ben")
    expect(get_snippets(page)).to_have_count(2)

    search_box.fill("plane")
    options.get_by_text("planets").click()
    expect(search_box).to_have_value("planets")
    search_box.fill("thr")
    expect(options).to_have_text(["three"])
    press_keys(page, "ArrowDown", "ArrowDown")
    expect(page.locator(".link").first).to_be_focused()
    expect(options).to_have_count(0)


@pytest.mark.parametrize("page", ["America/Los_Angeles"], indirect=True)
def test_date_filter_uses_the_browser_time_zone(environment, page, open_page):
    environment.execute(
        "INSERT INTO messages (body, created_at) "
        "VALUES ('plan of May 4', '2026-05-05 06:45Z'), ('plan of May 5', '2026-05-05 07:15Z')"
    )
    open_page(environment.create_synced_app(), "/?q=plan")
    expect(get_snippets(page)).to_have_count(2)
    get_button(page, "Date").click()
    page.get_by_label("After").fill("2026-05-05")
    press_keys(page, "Enter")
    expect(get_snippets(page)).to_have_text(["plan of May 5"])
    expect(page.locator("time")).to_have_text("5 May 2026")


def test_declared_filter_is_not_sent_as_a_built_in_parameter(environment, page, open_page):
    environment.insert_messages("plan")
    declaration = declare_message(filters={"timeZone": "authorName", "total": "channel_id"})
    open_page(environment.create_synced_app(declaration), "/?q=plan&type=message")
    expect(get_snippets(page)).to_have_text(["plan"])
