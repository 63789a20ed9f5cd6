"""Transcribes audio locally, with faster-whisper."""

from collections.abc import Iterator
from typing import IO

from sightline.errors import BadConfig, require_extra, suggest_name
from sightline.extraction.audio import SAMPLE_RATE, Samples, TimedText, transcribe_clips
from sightline.extraction.blocks import Block, normalize_blocks

with require_extra("whisper"):
    import numpy as np
    from faster_whisper import WhisperModel
    from faster_whisper.vad import get_speech_timestamps


def transcribe_audio(
    pcm_file: IO[bytes], model_directory: str, language: str | None, max_characters: int
) -> list[Block]:
    """Transcribe `pcm_file` with the model in `model_directory`. A sandbox task."""
    transcriber = WhisperTranscriber(model_directory, language)
    return normalize_blocks(transcribe_clips(pcm_file, transcriber.transcribe_clip), max_characters)


class WhisperTranscriber:
    """A loaded Whisper model. If `language` is None, it is detected for each clip."""

    def __init__(self, model_directory: str, language: str | None) -> None:
        self._model = WhisperModel(model_directory, device="cpu", compute_type="int8")
        supported_languages = self._model.supported_languages
        if language and language not in supported_languages:
            message = f"the model does not support files.transcription.language = {language!r}."
            raise BadConfig(message, suggest_name(language, supported_languages))
        self._language = language or (
            supported_languages[0] if len(supported_languages) == 1 else None
        )

    def transcribe_clip(self, samples: Samples) -> Iterator[TimedText]:
        """Transcribe each region of speech in `samples` separately, so no segment spans a pause."""
        audio = samples.astype(np.float32) / 2**15
        regions = [
            (span["start"], audio[span["start"] : span["end"]])
            for span in get_speech_timestamps(audio)
        ]
        if not regions:
            return
        speech = np.concatenate([region for _, region in regions])
        language = self._language or self._model.detect_language(speech)[0]
        for first_sample, region in regions:
            offset, duration = first_sample / SAMPLE_RATE, len(region) / SAMPLE_RATE
            # Conditioned on its previous text, Whisper can repeat one error for minutes.
            segments, _ = self._model.transcribe(
                region, language=language, condition_on_previous_text=False
            )
            for segment in segments:
                if segment.start < duration:
                    yield offset + segment.start, offset + min(segment.end, duration), segment.text
