"""Model downloads into an empty cache, with timeouts that overflow a system call's argument."""

import os
import subprocess
import sys

import pytest

# Each script downloads only config.json, and prints the directory that contains it.
DOWNLOAD_SCRIPTS = {
    "embedding": """
from sightline.embedding import hub
model = "sentence-transformers/all-MiniLM-L6-v2"
print(hub.download_files(model, hub.list_files(model, None)[0], ["config.json"]))
""",
    "transcription": """
from sightline.extraction import whisper_models
whisper_models._DOWNLOAD_PATTERNS = ["config.json"]
print(whisper_models._download_model("openai/whisper-tiny"))
""",
}


@pytest.mark.parametrize("model_kind", DOWNLOAD_SCRIPTS)
@pytest.mark.parametrize(
    ("etag_timeout", "download_timeout"), [(1_500_000_000, 300), (300, 10**12)]
)
def test_download_succeeds_with_oversized_timeout(
    tmp_path, model_kind, etag_timeout, download_timeout
):
    variables = os.environ | {
        "HF_HUB_CACHE": str(tmp_path),
        "HF_HUB_ETAG_TIMEOUT": str(etag_timeout),
        "HF_HUB_DOWNLOAD_TIMEOUT": str(download_timeout),
    }
    process = subprocess.run(
        [sys.executable, "-c", DOWNLOAD_SCRIPTS[model_kind]],
        env=variables,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert process.returncode == 0, process.stderr
    assert (tmp_path / process.stdout.strip() / "config.json").is_file()
