"""Serve OpenAI-compatible model APIs on loopback."""

import wave
from contextlib import contextmanager
from functools import cache, partial
from typing import Annotated

import numpy as np
from fastapi import FastAPI, Form, Header, HTTPException, UploadFile

from tests.support.audio import WHISPER_TINY
from tests.support.web import serve_asgi


@contextmanager
def serve_model_api(application):
    """Serve `application`, and yield the base URL of its API."""
    with serve_asgi(application) as url:
        yield f"{url}/v1"


def create_whisper_api(key, uploads):
    """Return OpenAI's transcription API on WHISPER_TINY. It appends upload sizes to `uploads`.

    Its two models take the fields that transcription_create_params.py in openai-python lists.
    """
    from sightline.extraction.whisper import WhisperTranscriber
    from sightline.extraction.whisper_models import prepare_model

    load_transcriber = cache(partial(WhisperTranscriber, prepare_model(WHISPER_TINY)))
    application = FastAPI()

    @application.post("/v1/audio/transcriptions")
    def transcribe(
        file: UploadFile,
        model: Annotated[str, Form()],
        response_format: Annotated[str, Form()],
        language: Annotated[str | None, Form()] = None,
        languages: Annotated[list[str] | None, Form(alias="languages[]")] = None,
        authorization: Annotated[str | None, Header()] = None,
    ):
        if authorization != f"Bearer {key}":
            raise HTTPException(401, f"Incorrect API key provided: {authorization}")
        if file.size > 25 * 2**20:
            raise HTTPException(413)
        is_supported = {
            "whisper-1": not languages,
            "gpt-transcribe": response_format == "json" and not language,
        }
        if not (is_supported.get(model) and file.filename.endswith(".wav")):
            raise HTTPException(400)
        uploads.append(file.size)
        with wave.open(file.file, "rb") as reader:
            samples = np.frombuffer(reader.readframes(reader.getnframes()), "<i2")
        [language] = languages or [language]
        segments = load_transcriber(language).transcribe_clip(samples)
        if response_format == "json":
            return {"text": "".join(text for _, _, text in segments)}
        return {"segments": [{"start": s, "end": e, "text": text} for s, e, text in segments]}

    return application
