"""Transcription of speech from espeak-ng, through ffmpeg and the real tiny Whisper model."""

import io
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import psutil
import pytest
from fastapi import FastAPI
from fastapi.responses import JSONResponse

from sightline.config.files import TRANSCRIPTION_KEY_VARIABLE, Transcription
from sightline.demo.postgres import find_free_port
from sightline.errors import BadConfig, ServiceUnavailable
from sightline.extraction.audio import split_into_clips, split_into_cues
from sightline.extraction.sandbox import Interrupted
from tests.support.audio import SAMPLE_RATE, WHISPER_TINY, build_speech_wav, build_video, run_ffmpeg
from tests.support.documents import build_pdf
from tests.support.extraction import extract_content, get_extraction_error
from tests.support.model_api import create_whisper_api, serve_model_api
from tests.support.polling import wait_until
from tests.support.processes import has_exited

MUSIC = "Welcome to this lesson about the history of music."
COMPUTER = "Please open the computer and read the question."
KEY = "a-test-key"


def assert_transcribed(passages, expected):
    """Assert that each word of `expected` is in a passage near its time, with no other passages."""
    for second, word in expected.items():
        (passage,) = [passage for passage in passages if word in passage.text.lower()]
        assert abs(passage.start - second) < 1
        assert second + 1 < passage.end < second + 6
    assert all(any(-1 < passage.start - second < 5 for second in expected) for passage in passages)


def build_api_settings(url):
    return {"provider": "openai", "url": url, "language": "en"}


@pytest.fixture(scope="module")
def beep():
    return run_ffmpeg("-f", "lavfi", "-i", "sine=duration=2", output_name="beep.wav")


@pytest.fixture(scope="module")
def endpoint():
    uploads = []
    with serve_model_api(create_whisper_api(KEY, uploads)) as url:
        yield url, uploads


def test_speech_in_a_video_has_correct_timestamps():
    lesson = build_video(build_speech_wav({3: MUSIC, 41: COMPUTER}, noise_amplitude=200))
    passages = extract_content(lesson, "media", transcription={"model": WHISPER_TINY})
    assert_transcribed(passages, {3: "music", 41: "computer"})


def test_timestamps_are_correct_in_a_long_recording_with_delayed_audio():
    lesson = build_video(
        build_speech_wav({1: MUSIC, 592: COMPUTER}), output_name="lesson.mov", delay=7
    )
    assert_transcribed(extract_content(lesson, "media"), {8: "music", 599: "computer"})


def test_silence_and_noise_yield_no_text():
    for amplitude in (0, 500):
        assert (
            extract_content(build_speech_wav({}, seconds=40, noise_amplitude=amplitude), "media")
            == []
        )


def build_square_wave(sample_count):
    return np.tile(np.int16([900, -900]), sample_count // 2)


@pytest.mark.parametrize("seed", range(4))
def test_clips_cover_all_sound_once_and_fit_in_a_request(seed):
    rng = np.random.default_rng(seed)
    parts = [
        build_square_wave(int(rng.choice([1, 9, 300, 6500])) * 1600) * (n % 2) for n in range(7)
    ]
    samples = np.concatenate([*parts, build_square_wave(6500 * 1600)])
    clips = list(split_into_clips(io.BytesIO(samples.tobytes())))
    assert all(
        first + len(clip) <= next_first for (first, clip), (next_first, _) in pairwise(clips)
    )
    assert sum(np.count_nonzero(clip) for _, clip in clips) == np.count_nonzero(samples)
    for first, clip in clips:
        assert clip.nbytes < 24 * 2**20
        assert np.array_equal(clip, samples[first : first + len(clip)])


def test_clip_boundary_falls_in_a_pause():
    samples = build_square_wave(700 * SAMPLE_RATE)
    samples[570 * SAMPLE_RATE : 571 * SAMPLE_RATE] = 0
    (_, head), (second, _) = split_into_clips(io.BytesIO(samples.tobytes()))
    assert 570 * SAMPLE_RATE < len(head) <= second < 571 * SAMPLE_RATE


def test_long_recording_is_uploaded_in_clips(endpoint, monkeypatch):
    monkeypatch.setenv(TRANSCRIPTION_KEY_VARIABLE, KEY)
    url, uploads = endpoint
    uploads.clear()
    recording = build_speech_wav({5: MUSIC, 825: COMPUTER}, noise_amplitude=100)
    assert len(recording) > 25 * 2**20
    assert_transcribed(
        extract_content(recording, "media", transcription=build_api_settings(url)),
        {5: "music", 825: "computer"},
    )
    assert len(uploads) == 2


def test_model_without_segment_times_is_cited_by_cue(endpoint, monkeypatch):
    monkeypatch.setenv(TRANSCRIPTION_KEY_VARIABLE, KEY)
    recording = build_speech_wav({6: MUSIC, 17: COMPUTER}, seconds=24, noise_amplitude=100)
    settings = build_api_settings(endpoint[0]) | {"model": "gpt-transcribe"}
    first, second = extract_content(recording, "media", transcription=settings)
    assert "music" in first.text and "computer" in second.text
    assert (first.start, second.end) == (0, 24) and 9 < first.end == second.start < 17


@pytest.mark.parametrize("seed", range(4))
def test_cues_are_short_and_cover_the_clip(seed):
    rng = np.random.default_rng(seed)
    for seconds in rng.uniform(8, 100, 10):
        samples = rng.integers(-900, 900, int(seconds * SAMPLE_RATE), np.int16)
        offsets, cues = zip(*split_into_cues(samples), strict=True)
        assert np.array_equal(np.concatenate(cues), samples)
        assert [*offsets[1:], len(samples)] == np.cumsum([len(cue) for cue in cues]).tolist()
        assert all(8 <= len(cue) / SAMPLE_RATE <= 17 for cue in cues)


@pytest.mark.parametrize(
    ("url", "model"),
    [
        ("https://api.openai.com/v1", "gpt-transcribe"),
        ("https://eu.api.openai.com/v1", "gpt-transcribe"),
        ("http://127.0.0.1:8000/v1", "whisper-1"),
    ],
)
def test_default_model_depends_on_the_endpoint(url, model):
    assert Transcription(provider="openai", url=url).model_name == model


def test_endpoint_rejection_or_outage_is_a_transient_error(endpoint, beep, monkeypatch):
    monkeypatch.setenv(TRANSCRIPTION_KEY_VARIABLE, "hunter2")
    with pytest.raises(
        ServiceUnavailable, match=f"401. Check {TRANSCRIPTION_KEY_VARIABLE}"
    ) as error:
        extract_content(beep, "media", transcription=build_api_settings(endpoint[0]))
    assert "hunter2" not in str(error.value)
    with pytest.raises(ServiceUnavailable, match="cannot reach"):
        extract_content(
            beep,
            "media",
            transcription=build_api_settings(f"http://127.0.0.1:{find_free_port()}/v1"),
        )


def test_non_ascii_api_key_is_rejected(endpoint, beep, monkeypatch):
    monkeypatch.setenv(TRANSCRIPTION_KEY_VARIABLE, "“hunter2”")
    with pytest.raises(BadConfig, match=f"{TRANSCRIPTION_KEY_VARIABLE} .*character"):
        extract_content(beep, "media", transcription=build_api_settings(endpoint[0]))


def serve_responses(*responses):
    application, remaining = FastAPI(), list(responses)
    application.post("/v1/audio/transcriptions")(lambda: remaining.pop(0))
    return serve_model_api(application)


def test_rate_limit_is_retried_and_invalid_segments_are_dropped(beep):
    segments = [
        {"start": 0, "end": 1, "text": "Thanks!", "no_speech_prob": 0.9, "avg_logprob": -1.5},
        {"start": 1, "end": 1, "text": " ..."},
        {"start": 1, "end": 30, "text": " Beep."},
        {"start": 30, "end": 31, "text": "Past the end."},
    ]
    with serve_responses(JSONResponse({}, 429), {"segments": segments}) as url:
        passages = extract_content(beep, "media", transcription=build_api_settings(url))
    assert [(passage.text, passage.start, passage.end) for passage in passages] == [("Beep.", 1, 2)]


def test_retry_after_that_is_too_long_to_await_reaches_the_worker(beep):
    with (
        serve_responses(JSONResponse({}, 429, {"Retry-After": "1800"})) as url,
        pytest.raises(ServiceUnavailable, match="429") as raised,
    ):
        extract_content(beep, "media", transcription=build_api_settings(url))
    assert raised.value.retry_after == 1800


@pytest.mark.parametrize(
    "verbose_response", [JSONResponse({}, 400), {"text": "All.", "segments": None}]
)
def test_endpoint_without_segment_times_gets_cues_for_the_rest_of_the_recording(verbose_response):
    recording = build_speech_wav({0: MUSIC, 30: COMPUTER})
    responses = verbose_response, {"text": "One."}, JSONResponse({}, 502), {"text": "Two."}
    with serve_responses(*responses) as url:
        passages = extract_content(recording, "media", transcription=build_api_settings(url))
    assert [(item.text, round(item.start)) for item in passages] == [("One.", 0), ("Two.", 30)]


def test_response_without_text_or_over_the_text_limit_fails(beep):
    valid_response = {"segments": [{"start": 0, "end": 1, "text": "Beep."}]}
    with serve_responses({"error": "none"}, valid_response) as url:
        with pytest.raises(ServiceUnavailable, match="malformed response"):
            extract_content(beep, "media", transcription=build_api_settings(url))
        assert "4 characters" in get_extraction_error(
            beep, "media", transcription=build_api_settings(url), max_characters=4
        )


def test_silence_is_never_sent():
    unreachable_settings = build_api_settings(f"http://127.0.0.1:{find_free_port()}/v1")
    assert (
        extract_content(
            build_speech_wav({}, seconds=9), "media", transcription=unreachable_settings
        )
        == []
    )


def test_stalled_request_can_be_interrupted(beep):
    stop = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as executor:
        server.settimeout(30)
        url = f"http://127.0.0.1:{server.getsockname()[1]}/v1"
        future = executor.submit(
            extract_content, beep, "media", stop, transcription=build_api_settings(url)
        )
        with server.accept()[0]:
            stop.set()
            assert isinstance(future.exception(timeout=2), Interrupted)


def test_interruption_kills_ffmpeg():
    def list_ffmpeg_processes():
        return [
            child for child in psutil.Process().children(recursive=True) if child.name() == "ffmpeg"
        ]

    headerless_options = ("-b:a", "8k", "-write_xing", "0", "-id3v2_version", "0")
    long_recording = (
        run_ffmpeg(
            "-i",
            "-",
            *headerless_options,
            output_name="a.mp3",
            stdin=build_speech_wav({}, seconds=10),
        )
        * 2000
    )
    stop = threading.Event()
    with ThreadPoolExecutor() as executor:
        future = executor.submit(extract_content, long_recording, "media", stop)
        wait_until(list_ffmpeg_processes)
        (decoder,) = list_ffmpeg_processes()
        stop.set()
        assert isinstance(future.exception(timeout=2), Interrupted)
    wait_until(lambda: has_exited(decoder), timeout=1)


@pytest.mark.parametrize(
    "suffix", ["mp3", "m4a", "aac", "opus", "webm", "flac", "wma", "ts", "avi"]
)
def test_common_formats_are_decoded_and_measured(beep, suffix):
    recording = run_ffmpeg("-i", "-", "-ac", "2", output_name=f"a.{suffix}", stdin=beep)
    assert "recording is too long" in get_extraction_error(
        recording, "media", media_hours=1.5 / 3600
    )


def test_rejection_names_its_cause(beep):
    silent_video = run_ffmpeg(
        "-f", "lavfi", "-i", "color=size=64x64:duration=1", output_name="mute.mp4"
    )
    assert "no audio track" in get_extraction_error(silent_video, "media")
    assert "damaged" in get_extraction_error(build_video(beep)[:2000], "media")
    assert "not audio or video" in get_extraction_error(build_pdf(["Hello."]), "media")
    assert "too large" in get_extraction_error(beep, "media", media_megabytes=0.01)
    assert "took too long" in get_extraction_error(beep, "media", media_seconds=0.001)


def test_playlist_references_are_not_followed(beep, tmp_path):
    (private := tmp_path / "private.ts").write_bytes(
        run_ffmpeg("-i", "-", output_name="a.ts", stdin=beep)
    )
    playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n"
    with socket.create_server(("127.0.0.1", 0)) as server:
        for text in (
            playlist.format(f"file:{private}"),
            playlist.format(f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"),
            f"ffconcat version 1.0\nfile {private}\n",
        ):
            assert "not audio or video" in get_extraction_error(
                text.encode(), "media", media_seconds=20
            )
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_configuration_error_does_not_reject_the_file(beep, tmp_path, monkeypatch):
    with pytest.raises(BadConfig, match="not a Whisper model"):
        extract_content(beep, "media", transcription={"model": str(tmp_path)})
    with pytest.raises(BadConfig, match="does not support"):
        extract_content(beep, "media", transcription={"model": WHISPER_TINY, "language": "xx"})
    with pytest.raises(BadConfig, match="media_memory_megabytes"):
        extract_content(beep, "media", media_memory_megabytes=128)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BadConfig, match="ffmpeg"):
        extract_content(beep, "media")


def test_failed_download_is_a_transient_error(beep, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(ServiceUnavailable, match="could not download"):
        extract_content(beep, "media")
