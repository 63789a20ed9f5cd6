"""The operations page, in a real browser."""

import re
import shutil

import pytest
from playwright.sync_api import expect

from sightline import Limits, Upkeep
from sightline.engines.tantivy.writer import TantivyWriter
from sightline.errors import BadDictionary, IndexUnavailable
from tests.support.browser import (
    MARKUP,
    PHONE_VIEWPORT,
    focus_with_tab,
    measure_overflow,
    press_keys,
)
from tests.support.chat import ANA, declare_table
from tests.support.search import search_ids
from tests.support.web import TOKENS


def issue_admin_token(minutes=15):
    return TOKENS.issue("root", minutes, {"sightline": ["admin"]})


def get_button(page, name):
    return page.get_by_role("button", name=name)


def test_page_requires_an_unexpired_admin_token(app, page, open_page):
    open_page(app, "/operations", issue_admin_token(minutes=-5))
    expect(page.get_by_text("Your token has expired")).to_be_visible()
    for token, expected_text in [
        (TOKENS.issue(ANA), "needs an admin's token"),
        (issue_admin_token(), "No alerts."),
    ]:
        expect(page.locator("#dashboard")).to_be_hidden()
        page.get_by_label("Token").fill(token)
        press_keys(page, "Enter")
        expect(page.get_by_text(expected_text)).to_be_visible()


def test_rebuild_and_synonym_publishing_work_by_keyboard(environment, page, open_page, monkeypatch):
    environment.insert_messages("couch", count=16)
    app = environment.create_synced_app()
    monkeypatch.setattr("sightline.postgres.job_queue.BACKFILL_BATCH_SIZE", 10)
    monkeypatch.setattr("sightline.indexing.coordinator._MAX_BACKFILL_PIPELINES", 0)
    open_page(app, "/operations", issue_admin_token())
    surfaces, rebuild = page.locator("#surfaces"), get_button(page, "Rebuild message")
    focus_with_tab(page, rebuild)
    press_keys(page, "Enter")
    expect(surfaces).to_contain_text("v2 is waiting")
    progress_counts = []

    def check_progress(backfills):
        if not progress_counts and backfills and 0 < backfills[0].done < backfills[0].estimated:
            progress_counts.append(backfills[0].done)
            expect(surfaces).to_contain_text(f"Building v2: {progress_counts[0]} of 16")

    app.sync(check_progress)
    assert progress_counts
    expect(get_button(page, "Roll back message")).to_be_visible()
    expect(rebuild).to_be_focused()

    notice = page.locator("#synonyms .notice")
    for dictionary_text, expected_message in [
        ('[["sofa"', "not valid JSON"),
        ('[["sofa"]]', "at least two terms"),
        ('[["sofa", "couch"]]', "Version 1 is in use, with 1 entry."),
    ]:
        focus_with_tab(page, page.get_by_label("Dictionary"))
        press_keys(page, "Control+a")
        page.keyboard.insert_text(dictionary_text)
        focus_with_tab(page, get_button(page, "Publish"))
        press_keys(page, "Enter")
        expect(notice).to_contain_text(expected_message)
    assert search_ids(app, "sofa")

    page.get_by_label("Tenant").fill("7")
    press_keys(page, "Enter")
    expect(page.get_by_label("Dictionary")).to_have_value("[]")
    for entries in ('[["a", "b"]]', '[["c", "d"]]'):
        page.get_by_label("Dictionary").fill(entries)
        get_button(page, "Publish").click()
        expect(notice).to_contain_text("is in use")
    page.locator("#synonyms").get_by_role("button", name="Roll back").click()
    expect(page.get_by_label("Dictionary")).to_have_value('[\n  ["a", "b"]\n]')
    assert (app.synonyms().version, app.synonyms(tenant=7).version) == (1, 3)


def test_changes_go_to_the_typed_tenant_and_never_overwrite_a_newer_version(app, page, open_page):
    app.publish_synonyms([["sofa", "couch"]])
    open_page(app, "/operations", issue_admin_token())
    editor, dictionary = page.locator("#synonyms"), page.get_by_label("Dictionary")
    expect(dictionary).to_have_value(re.compile("sofa"))
    page.get_by_label("Tenant").fill("7")
    dictionary.fill('[["a", "b"]]')
    get_button(page, "Publish").click()
    expect(editor).to_contain_text("The dictionary of tenant 7 is at version 1")
    assert app.synonyms().entries == [["sofa", "couch"]]

    app.publish_synonyms([["c", "d"]], tenant=7)
    dictionary.fill('[["e", "f"]]')
    get_button(page, "Publish").click()
    expect(editor.locator(".notice")).to_contain_text("has changed: it is at version 2, not 1")
    expect(dictionary).to_have_value('[["e", "f"]]')
    assert app.synonyms(tenant=7).entries == [["c", "d"]]

    page.get_by_label("Tenant").fill("")
    editor.get_by_role("button", name="Roll back").click()
    expect(editor.locator(".notice")).to_have_text("Version 2 is in use, with 0 entries.")
    assert (app.synonyms().entries, app.synonyms(tenant=7).version) == ([], 2)


def test_failed_tenant_publish_is_shown_as_a_warning(app, page, open_page):
    with pytest.raises(BadDictionary):
        app.publish_synonyms([["sofa"]], tenant=7)
    open_page(app, "/operations", issue_admin_token())
    expect(page.locator("#alerts .notice")).to_contain_text(["No alerts.", "1 warning"])
    page.get_by_label("Tenant").fill("7")
    press_keys(page, "Enter")
    expect(page.locator("#synonyms")).to_contain_text("The last publish failed")


def test_rebuild_without_worker_is_shown_as_waiting(environment, app, page, open_page):
    open_page(app, "/operations", issue_admin_token())
    surfaces, totals = page.locator("#surfaces"), page.locator("#totals")
    get_button(page, "Rebuild message").click()
    expect(surfaces).to_contain_text("v2 is waiting: no worker is running")
    expect(surfaces).not_to_contain_text("Building")
    expect(surfaces.locator("progress")).to_have_count(0)
    expect(totals).to_contain_text("Stopped")
    with app.worker():
        expect(get_button(page, "Roll back message")).to_be_visible()
        expect(totals).to_contain_text("Running")
        expect(surfaces).not_to_contain_text("waiting")


def test_missing_index_is_shown_as_unavailable(environment, app, page, open_page):
    shutil.rmtree(environment.index_directory)
    open_page(app, "/operations", issue_admin_token())
    expect(page.locator("#surfaces .state")).to_have_text("Unavailable")
    expect(page.locator("#alerts")).to_contain_text("cannot be searched")


def test_erasures_and_quarantine_escape_markup_and_fit_a_phone_viewport(
    environment, page, open_page
):
    environment.execute("CREATE TABLE note (id text PRIMARY KEY, body text)")
    environment.execute(
        "INSERT INTO note VALUES (%s, repeat('long ', 50)), (%s, 'a')", MARKUP, MARKUP * 2
    )
    upkeep = Upkeep(erasure_seconds=1)
    app = environment.create_synced_app(
        declare_table("note"), limits=Limits(document_characters=100), upkeep=upkeep
    )
    app.erase("note", MARKUP * 2, reason="gdpr")
    page.set_viewport_size(PHONE_VIEWPORT)
    open_page(app, "/operations", issue_admin_token())
    erasures, quarantine = page.locator("#erasures"), page.locator("#quarantine")
    expect(quarantine.locator("code")).to_have_text(MARKUP)
    expect(erasures.locator("code")).to_have_text(MARKUP * 2)
    expect(erasures).to_contain_text("Overdue by")
    expect(page.locator("#alerts")).to_contain_text("erasures past their deadline: 1")
    expect(page.locator("main :is(img, script, b, i)")).to_have_count(0)
    assert measure_overflow(page) <= 0

    # The document is within the default limit, but a worker retries it only on request.
    default_limits_app = environment.create_app(declare_table("note"), upkeep=upkeep)
    with default_limits_app.worker():
        expect(erasures).to_contain_text("Done late")
        expect(quarantine.locator("code")).to_have_count(1)
        get_button(page, "Retry all").click()
        expect(quarantine).to_have_text("Nothing is in quarantine.")


def test_engine_outage_shows_as_lag_and_database_outage_as_stale(
    environment, app, page, open_page, monkeypatch
):
    def raise_unavailable(*_, **__):
        raise IndexUnavailable("the engine is down.")

    monkeypatch.setattr(TantivyWriter, "commit", raise_unavailable)
    environment.insert_messages("waits")
    open_page(app, "/operations", issue_admin_token())
    with app.worker():
        expect(page.locator("#alerts")).to_contain_text("the engine is down")
    expect(page.locator("#lag path")).to_have_attribute("d", re.compile("L"))
    heights = re.findall(r" ([\d.]+)h", page.locator("#lag path").get_attribute("d"))
    assert float(heights[-1]) < float(heights[0])

    environment.execute("ALTER SCHEMA sightline RENAME TO away")
    expect(page.get_by_role("alert")).to_contain_text("out of date")
    environment.execute("ALTER SCHEMA away RENAME TO sightline")
    expect(page.get_by_role("alert")).to_be_hidden()
