"""Generate speech and video files."""

import io
import subprocess
import tempfile
import wave
from functools import cache
from pathlib import Path

import numpy as np

from tests.support.processes import require_program

WHISPER_TINY = "openai/whisper-tiny"
SAMPLE_RATE = 16_000


def run_ffmpeg(*arguments, output_name, stdin=b""):
    """Run ffmpeg on the bytes `stdin`, and return the contents of the file `output_name`."""
    with tempfile.TemporaryDirectory() as directory:
        command = [require_program("ffmpeg"), "-v", "error", *arguments, output_name]
        subprocess.run(command, input=stdin, cwd=directory, check=True)
        return Path(directory, output_name).read_bytes()


@cache
def synthesize_sentence(sentence):
    """Return `sentence` as 16-bit speech samples at SAMPLE_RATE."""
    command = [require_program("espeak-ng"), "-v", "en-us", "-s", "140", "--stdout", sentence]
    speech = subprocess.check_output(command)
    samples = run_ffmpeg(
        "-i", "-", "-ar", str(SAMPLE_RATE), "-f", "s16le", output_name="samples", stdin=speech
    )
    return np.frombuffer(samples, "<i2")


def build_speech_wav(sentences, seconds=None, noise_amplitude=0):
    """Return a WAV file. `sentences` maps a start time in seconds to the text that is spoken."""
    seconds = seconds or max(sentences) + 8
    samples = np.random.default_rng(1).integers(
        -noise_amplitude, noise_amplitude + 1, int(seconds * SAMPLE_RATE), np.int16
    )
    for start_seconds, sentence in sentences.items():
        speech = synthesize_sentence(sentence)
        samples[int(start_seconds * SAMPLE_RATE) :][: len(speech)] = speech
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        writer.writeframes(samples.tobytes())
    return file.getvalue()


def build_video(sound, output_name="lesson.mp4", delay=0):
    """Return a video file whose audio track is `sound`, delayed by `delay` seconds."""
    video_input = ("-f", "lavfi", "-i", "color=size=64x64:rate=1:duration=5")
    return run_ffmpeg(
        *video_input, "-itsoffset", str(delay), "-i", "-", output_name=output_name, stdin=sound
    )
