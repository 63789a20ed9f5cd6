"""The extraction pipeline from a file to passages, with the limits of each step."""

import os
import shutil
import tempfile
import threading
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

from sightline.config.files import TRANSCRIPTION_KEY_VARIABLE, Files
from sightline.config.validation import read_api_key
from sightline.content.passages import Passage, UnreadableContent
from sightline.errors import BadConfig, ServiceUnavailable
from sightline.extraction.blocks import Block, normalize_blocks, to_passages
from sightline.extraction.clamd import ClamdScanner
from sightline.extraction.input_file import copy_content
from sightline.extraction.sandbox import TaskDeadline, get_network_variables, run_task
from sightline.extraction.scanned_pages import read_scanned_pages

_DOWNLOAD_TIMEOUT = 7200
_HUB_VARIABLE_PREFIXES = ("HF_", "HOME", "XDG_CACHE_HOME")


class Extraction(NamedTuple):
    passages: list[Passage]
    warning: str | None = None  # names what was not read, for the file's author


class Extractor:
    """A thread-safe extractor. Reuse it: it caches the clamd check and the model's directory."""

    def __init__(self, settings: Files) -> None:
        self._settings = settings
        self._scanner = (
            ClamdScanner(settings.clamd, settings.scan_seconds) if settings.clamd else None
        )
        self._model_directory: str | None = None

    def extract(
        self,
        content: bytes | str,
        kind: Literal["file", "media"],
        stop: threading.Event,
        max_characters: int,
    ) -> Extraction:
        """Return the passages of `content`: the file's bytes, or its path under `files.folder`.

        Raises:
            UnreadableContent: the file is rejected permanently.
            ServiceUnavailable: the failure is transient.
            BadConfig: the operator must fix a setting or the installation.
            Interrupted: `stop` was set.
        """
        settings = self._settings
        max_megabytes = settings.file_megabytes if kind == "file" else settings.media_megabytes
        try:
            # The copy has no name, so nothing is left on disk even if this process is killed.
            with tempfile.TemporaryFile() as private_copy:
                copy_content(content, settings.folder, max_megabytes, private_copy, stop)
                if self._scanner:
                    self._scanner.require_clean(private_copy, stop)
                if kind == "file":
                    return self._read_document(private_copy, stop, max_characters)
                blocks = self._read_media(private_copy, stop, max_characters)
        except OSError as error:
            raise ServiceUnavailable(
                f"cannot copy a file for extraction: {error.strerror}."
            ) from None
        return Extraction(list(to_passages(Block(*block) for block in blocks)))

    def _read_document(
        self, file: IO[bytes], stop: threading.Event, max_characters: int
    ) -> Extraction:
        """Parse `file`, then run OCR on the pages that need it."""
        timeout, memory_megabytes = (
            self._settings.file_seconds,
            self._settings.file_memory_megabytes,
        )
        rows, ocr_pages, warning = run_task(
            "documents:read_document",
            {"max_characters": max_characters, "memory_megabytes": memory_megabytes},
            files=[file],
            deadline=TaskDeadline(stop, timeout, _build_timeout_error(timeout)),
            memory_megabytes=memory_megabytes,
            crash_error=_build_crash_error(memory_megabytes),
        )
        blocks = [Block(*row) for row in rows]
        if ocr_pages:
            recognized, warnings = read_scanned_pages(
                file, ocr_pages, self._settings, stop, max_characters
            )
            blocks = sorted(blocks + recognized, key=lambda block: block.page or 0)
            blocks = normalize_blocks(blocks, max_characters)
            warning = " ".join(filter(None, [warning, *warnings])) or None
        if not (passages := list(to_passages(blocks))):
            raise UnreadableContent(warning or "The file holds no text.")
        return Extraction(passages, warning)

    def _read_media(self, file: IO[bytes], stop: threading.Event, max_characters: int) -> Any:
        """Decode the audio of `file`, then transcribe it with the configured provider."""
        settings = self._settings
        if not (ffmpeg := shutil.which("ffmpeg")):
            raise BadConfig("audio and video need ffmpeg, which is not on PATH.", "Install it.")
        transcribe = (
            self._transcribe_locally
            if settings.transcription.provider == "local"
            else self._transcribe_remotely
        )
        with tempfile.TemporaryFile() as pcm_file:
            run_task(
                "audio:decode_audio",
                {"ffmpeg": str(Path(ffmpeg).absolute()), "max_hours": settings.media_hours},
                files=[file, pcm_file],
                deadline=self._create_media_deadline(stop),
                memory_megabytes=settings.media_memory_megabytes,
                crash_error=_build_crash_error(settings.media_memory_megabytes),
            )
            options = {
                "language": settings.transcription.language,
                "max_characters": max_characters,
            }
            return transcribe(pcm_file, stop, options)

    def _transcribe_locally(
        self, pcm_file: IO[bytes], stop: threading.Event, options: dict[str, Any]
    ) -> Any:
        memory_megabytes = self._settings.media_memory_megabytes
        # The model receives only bounded clips of PCM, so the file cannot be the cause.
        failure = BadConfig(
            f"the Whisper model failed to load or to run in {memory_megabytes} MB of memory.",
            "Raise files.media_memory_megabytes, or choose a smaller model.",
        )
        return run_task(
            "whisper:transcribe_audio",
            {"model_directory": self._ensure_model(stop), **options},
            files=[pcm_file],
            deadline=self._create_media_deadline(stop),
            memory_megabytes=memory_megabytes,
            crash_error=failure,
        )

    def _transcribe_remotely(
        self, pcm_file: IO[bytes], stop: threading.Event, options: dict[str, Any]
    ) -> Any:
        endpoint = self._settings.transcription
        # The key is sent through a pipe, to a process that never opens the uploaded file.
        api_key = read_api_key(TRANSCRIPTION_KEY_VARIABLE)
        timeout_error = ServiceUnavailable(
            "the transcription endpoint took more than files.media_seconds."
        )
        return run_task(
            "transcription_api:transcribe_audio",
            {"url": endpoint.url, "model": endpoint.model_name, "api_key": api_key, **options},
            files=[pcm_file],
            variables=get_network_variables(),
            deadline=TaskDeadline(stop, self._settings.media_seconds, timeout_error),
            memory_megabytes=self._settings.media_memory_megabytes,
            crash_error=ServiceUnavailable("the request to the transcription endpoint failed."),
        )

    def _ensure_model(self, stop: threading.Event) -> str:
        """Return the Whisper model's directory, downloading and converting the model on first
        use.
        """
        if self._model_directory is None or not Path(self._model_directory).is_dir():
            name = self._settings.transcription.model_name
            failure = ServiceUnavailable(f"could not fetch and prepare the model {name}.")
            hub_variables = {
                variable: value
                for variable, value in os.environ.items()
                if variable.startswith(_HUB_VARIABLE_PREFIXES)
            }
            self._model_directory = run_task(
                "whisper_models:prepare_model",
                {"name": str(Path(name).resolve()) if Path(name).is_dir() else name},
                variables=get_network_variables() | hub_variables,
                deadline=TaskDeadline(stop, _DOWNLOAD_TIMEOUT, failure),
                memory_megabytes=None,
                crash_error=failure,
            )
        return self._model_directory

    def _create_media_deadline(self, stop: threading.Event) -> TaskDeadline:
        timeout = self._settings.media_seconds
        return TaskDeadline(stop, timeout, _build_timeout_error(timeout))


def _build_timeout_error(timeout: float) -> UnreadableContent:
    return UnreadableContent(f"Reading the file took too long: the limit is {timeout:g} seconds.")


def _build_crash_error(memory_megabytes: int) -> UnreadableContent:
    return UnreadableContent(
        f"The file is damaged, or needs more than {memory_megabytes} MB of memory to read."
    )
