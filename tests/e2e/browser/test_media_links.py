"""A result's link starts a real media element at the cited second."""

import pytest
from fastapi import FastAPI
from fastapi.responses import FileResponse, HTMLResponse

from sightline.web.api import create_api
from tests.support.audio import build_speech_wav
from tests.support.browser import serve_api
from tests.support.chat import ANA, declare_table
from tests.support.docs import extract_code_blocks

CAPTIONS = "WEBVTT\n\n00:12.600 --> 00:15.000\nKnead the dough.\n"


@pytest.mark.parametrize(
    "url", ["/lessons/{id}?t={startSeconds}", "/media/{id}.webm#t={startSeconds}"]
)
def test_link_starts_playback_at_the_cited_second(environment, page, url):
    environment.execute("CREATE TABLE lesson (id serial PRIMARY KEY, name text, content text)")
    environment.execute("INSERT INTO lesson VALUES (12, 'Bread', %s)", CAPTIONS)
    chunks = {"column": "content", "format": "captions"}
    lesson = declare_table("lesson", text=[], title="name", chunks=chunks, url=url)
    (media_path := environment.directory / "12.wav").write_bytes(build_speech_wav({}, seconds=60))
    [player] = extract_code_blocks("docs/how-to/long-content.md", "html")
    site = FastAPI()
    site.get("/lessons/12")(lambda: HTMLResponse(player))
    site.get("/media/12.webm")(lambda: FileResponse(media_path, media_type="audio/wav"))
    site.mount("/search", create_api(environment.create_synced_app(lesson), identify=lambda _: ANA))
    with serve_api(site) as base_url:
        page.goto(f"{base_url}/search/?q=knead")
        page.locator(".hit > .link").click()
        page.get_by_role("link", name="Go to it").click()
        video = page.locator("video")
        video.evaluate("video => video.play()")
        page.wait_for_function("() => document.querySelector('video').played.length")
        assert video.evaluate("video => video.played.start(0)") == pytest.approx(12, abs=0.1)
