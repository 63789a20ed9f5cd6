"""Transcribes audio through an OpenAI-compatible API.

A model that returns segment times gets whole clips. Any other gets one short cue at a time, whose
offset in the recording is then the time of its text.
"""

import io
import re
import wave
from contextlib import closing
from typing import IO, Self

from pydantic import BaseModel, FiniteFloat, model_validator

from sightline.config.files import TRANSCRIPTION_KEY_VARIABLE
from sightline.deadline import Deadline
from sightline.errors import ServiceUnavailable, require_extra
from sightline.extraction.audio import (
    SAMPLE_BYTES,
    SAMPLE_RATE,
    Samples,
    TimedText,
    split_into_cues,
    transcribe_clips,
)
from sightline.extraction.blocks import Block, normalize_blocks

with require_extra("media"):
    from sightline.http_client import HttpStatusError, JsonClient, build_bearer_header

_REQUEST_TIMEOUT = 1800
# OpenAI's models without `verbose_json`, such as gpt-transcribe and gpt-4o-mini-transcribe.
_UNTIMED_MODEL = re.compile(r"gpt-.*transcribe")
_INVALID_REQUEST_STATUSES = (400, 422)


class _Segment(BaseModel):
    start: FiniteFloat
    end: FiniteFloat
    text: str
    no_speech_prob: float | None = None
    avg_logprob: float | None = None

    @property
    def is_speech(self) -> bool:
        """Whether the segment passes Whisper's default thresholds for speech."""
        return (self.no_speech_prob or 0) <= 0.6 or (self.avg_logprob or 0) > -1


class _Transcript(BaseModel):
    text: str = ""
    segments: list[_Segment] | None = None

    @model_validator(mode="after")
    def _require_content(self) -> Self:
        if not self.model_fields_set:
            raise ValueError("the response has neither `text` nor `segments`")
        return self


class _TranscriptionStatusError(HttpStatusError, ServiceUnavailable):
    """An error response. The upload is a generated WAV, so the user's file is never the cause."""


class _TranscriptionClient(JsonClient):
    service_name = "the transcription endpoint"
    url_setting = "files.transcription.url, model and language"
    error_class = ServiceUnavailable
    connect_timeout = 10
    # Failing the job would discard the clips that are already transcribed and paid for.
    rate_limit_delays = (1, 5, 20, 60)
    max_awaited_retry_after = 600

    def __init__(self, url: str, model: str, api_key: str, language: str | None) -> None:
        super().__init__(url)
        self._api_key = api_key
        self._expects_segments = not _UNTIMED_MODEL.search(model)
        # A part with no file name is an ordinary form field.
        self._form = {"model": (None, model)}
        if language:
            self._form["languages[]" if "gpt-transcribe" in model else "language"] = None, language

    def transcribe_clip(self, samples: Samples) -> list[TimedText]:
        """Upload `samples`, whole or cue by cue, and return the timed text of their speech."""
        if self._expects_segments and (segments := self._request_segments(samples)) is not None:
            return [(item.start, item.end, item.text) for item in segments if item.is_speech]
        self._expects_segments = False
        return [
            (
                first_sample / SAMPLE_RATE,
                (first_sample + len(cue)) / SAMPLE_RATE,
                self._upload_audio(cue, "json").text,
            )
            for first_sample, cue in split_into_cues(samples)
        ]

    def _request_segments(self, samples: Samples) -> list[_Segment] | None:
        """Return the segments of `samples`, or None if the model provides no segment times."""
        try:
            transcript = self._upload_audio(samples, "verbose_json")
        except _TranscriptionStatusError as error:
            if error.status in _INVALID_REQUEST_STATUSES:
                return None
            raise
        return transcript.segments or (None if transcript.text.strip() else [])

    def _upload_audio(self, samples: Samples, response_format: str) -> _Transcript:
        form = {
            **self._form,
            "response_format": (None, response_format),
            "file": ("audio.wav", _encode_wav(samples), "audio/wav"),
        }
        deadline, parse = Deadline(_REQUEST_TIMEOUT), _Transcript.model_validate_json
        transcript = self.send_request("POST", "/audio/transcriptions", deadline, parse, files=form)
        self.retry_delays = self.rate_limit_delays  # A failure would now discard this transcript.
        return transcript

    def _build_headers(self) -> dict[str, str]:
        return build_bearer_header(self._api_key)

    def _build_status_error(self, url: str, status: int, body: bytes) -> HttpStatusError:
        hint = None
        if status in (401, 403):
            hint = f"Check {TRANSCRIPTION_KEY_VARIABLE}."
        elif status < 500 and status != 429:
            hint = f"Check {self.url_setting}."
        message = f"{self.service_name} at {url} returned status {status}."
        return _TranscriptionStatusError(status, message, hint)


def transcribe_audio(
    pcm_file: IO[bytes],
    url: str,
    model: str,
    api_key: str,
    language: str | None,
    max_characters: int,
) -> list[Block]:
    """Transcribe `pcm_file` with `model` at `url`, clip by clip. A sandbox task."""
    with closing(_TranscriptionClient(url, model, api_key, language)) as client:
        return normalize_blocks(transcribe_clips(pcm_file, client.transcribe_clip), max_characters)


def _encode_wav(samples: Samples) -> bytes:
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, SAMPLE_BYTES, SAMPLE_RATE, 0, "NONE", ""))
        writer.writeframes(samples.tobytes())
    return file.getvalue()
