"""Decodes a recording to 16-bit mono PCM with ffmpeg, and splits it into clips for
transcription.
"""

import os
import subprocess
from collections.abc import Callable, Iterable, Iterator
from typing import IO

from sightline.content.passages import UnreadableContent
from sightline.errors import BadConfig, ServiceUnavailable, require_extra
from sightline.extraction.blocks import Block

with require_extra("media"):
    import numpy as np
    from numpy.typing import NDArray

SAMPLE_RATE = 16_000
SAMPLE_BYTES = 2

# Self-contained formats only. Playlists (hls, dash, concat) can reference other files.
_ALLOWED_FORMATS = (
    "aac,ac3,aiff,amr,asf,avi,caf,eac3,flac,flv,matroska,mov,mp3,mpeg,mpegts,ogg,w64,wav"
)
_STDERR_TAIL_BYTES = 2**16

Samples = NDArray[np.int16]
TimedText = tuple[float, float, str]  # start and end in seconds within a clip, and text

_FRAME_SAMPLES = SAMPLE_RATE // 10
# Ten minutes are 18.3 MiB as WAV, and OpenAI accepts 25.
_MAX_CLIP_FRAMES, _LONG_PAUSE_FRAMES, _MARGIN_FRAMES = 6000, 50, 3
_MIN_CUE_FRAMES, _PAUSE_FRAMES = 80, 5
_SILENCE_RMS = 16  # root mean square: -66 dB of full scale


def decode_audio(file: IO[bytes], pcm_file: IO[bytes], ffmpeg: str, max_hours: float) -> None:
    """Decode the first audio track of `file` into `pcm_file`. A sandbox task.

    Raises `UnreadableContent` if it is damaged, empty or longer than `max_hours`.
    """
    max_seconds = max_hours * 3600
    command = [
        *(ffmpeg, "-nostdin", "-loglevel", "error", "-threads", "1"),
        *("-protocol_whitelist", "file", "-format_whitelist", _ALLOWED_FORMATS),
        # Opened as a file and not as a pipe, because MP4 needs seeking.
        *("-i", "file:/dev/stdin", "-map", "0:a:0"),
        # Pad a late start and gaps with silence, so that timestamps match a player's.
        *("-af", f"aresample={SAMPLE_RATE}:async=1:first_pts=0", "-ac", "1"),
        *("-t", f"{max_seconds + 1:f}", "-f", "s16le", "pipe:1"),
    ]
    with subprocess.Popen(command, stdin=file, stdout=pcm_file, stderr=subprocess.PIPE) as decoder:
        assert decoder.stderr
        stderr_tail = b""
        while chunk := decoder.stderr.read(_STDERR_TAIL_BYTES):
            stderr_tail = stderr_tail[-_STDERR_TAIL_BYTES:] + chunk
    if decoder.returncode:
        raise _classify_ffmpeg_failure(decoder.returncode, stderr_tail)
    duration = os.fstat(pcm_file.fileno()).st_size / SAMPLE_BYTES / SAMPLE_RATE
    if duration > max_seconds:
        raise UnreadableContent(f"The recording is too long: the limit is {max_hours:g} hours.")
    if not duration:
        raise UnreadableContent("The recording is damaged, or its audio track is empty.")


def _classify_ffmpeg_failure(exit_status: int, stderr: bytes) -> Exception:
    """Return the error for a failed run: a configuration error, a transient one or a bad file."""
    if exit_status == 127:
        return BadConfig("ffmpeg cannot start.", "Run `ffmpeg -version` to see why.")
    # ffmpeg exits with 255 on SIGTERM.
    if exit_status in (-9, 255) or b"No space left on device" in stderr:
        return ServiceUnavailable("ffmpeg was stopped, or the temporary directory is full.")
    if b"matches no streams" in stderr:
        return UnreadableContent("The file has no audio track.")
    if exit_status < 0 or b"Cannot allocate memory" in stderr:
        return MemoryError()
    return UnreadableContent("The file is damaged, or is not audio or video in a supported format.")


def transcribe_clips(
    pcm_file: IO[bytes], transcribe_clip: Callable[[Samples], Iterable[TimedText]]
) -> Iterator[Block]:
    """Call `transcribe_clip` on each clip, and yield blocks timed within the whole recording."""
    for first_sample, samples in split_into_clips(pcm_file):
        offset, clip_duration = first_sample / SAMPLE_RATE, len(samples) / SAMPLE_RATE
        for start, end, text in transcribe_clip(samples):
            if start < clip_duration and any(map(str.isalnum, text)):
                start = max(start, 0)
                end = min(max(end, start), clip_duration)
                yield Block(text, start=round(offset + start, 2), end=round(offset + end, 2))


def split_into_clips(pcm_file: IO[bytes]) -> Iterator[tuple[int, Samples]]:
    """Yield the index of the first sample and the samples of each clip of `pcm_file`.

    A clip is at most ten minutes long. Silence is skipped, since Whisper hallucinates text in it.
    """
    sample_offset = 0
    while True:
        pcm_file.seek(sample_offset * SAMPLE_BYTES)
        window = np.frombuffer(
            pcm_file.read(_MAX_CLIP_FRAMES * _FRAME_SAMPLES * SAMPLE_BYTES), "<i2"
        )
        loudness = _measure_loudness(window)
        split_frame = len(loudness)
        if not (is_last_window := split_frame < _MAX_CLIP_FRAMES):
            split_frame = _find_quietest_frame(loudness, split_frame * 9 // 10, split_frame)
        loud_frames = np.flatnonzero(loudness[:split_frame] > _SILENCE_RMS)
        for run in np.split(
            loud_frames, np.flatnonzero(np.diff(loud_frames) > _LONG_PAUSE_FRAMES) + 1
        ):
            if len(run):
                start, end = (
                    max(int(run[0]) - _MARGIN_FRAMES, 0),
                    min(int(run[-1]) + 1 + _MARGIN_FRAMES, split_frame),
                )
                yield (
                    sample_offset + start * _FRAME_SAMPLES,
                    window[start * _FRAME_SAMPLES : end * _FRAME_SAMPLES],
                )
        if is_last_window:
            return
        sample_offset += split_frame * _FRAME_SAMPLES


def split_into_cues(samples: Samples) -> Iterator[tuple[int, Samples]]:
    """Yield the first sample's index and the samples of each cue of a clip, split at pauses.

    A cue lasts from 8 to 17 seconds, unless the whole clip is shorter.
    """
    loudness = _measure_loudness(samples)
    start = 0
    while len(loudness) - start > 2 * _MIN_CUE_FRAMES + _PAUSE_FRAMES:
        last_frame = min(start + 2 * _MIN_CUE_FRAMES, len(loudness) - _MIN_CUE_FRAMES)
        end = _find_quietest_frame(loudness, start + _MIN_CUE_FRAMES, last_frame)
        yield start * _FRAME_SAMPLES, samples[start * _FRAME_SAMPLES : end * _FRAME_SAMPLES]
        start = end
    yield start * _FRAME_SAMPLES, samples[start * _FRAME_SAMPLES :]


def _measure_loudness(samples: Samples) -> NDArray[np.float32]:
    """Return the root mean square of each whole frame of `samples`."""
    frames = samples[: len(samples) // _FRAME_SAMPLES * _FRAME_SAMPLES].reshape(-1, _FRAME_SAMPLES)
    return np.asarray(frames.std(axis=1, dtype=np.float32))


def _find_quietest_frame(loudness: NDArray[np.float32], start: int, end: int) -> int:
    """Return the middle of the quietest half second in the frames from `start` to `end`."""
    totals = np.convolve(loudness[start:end], np.ones(_PAUSE_FRAMES), "valid")
    return start + int(totals.argmin()) + _PAUSE_FRAMES // 2
