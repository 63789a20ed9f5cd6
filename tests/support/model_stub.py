"""A deterministic OpenAI-compatible server for embeddings and transcriptions, with no model."""

import re
from typing import Annotated

from fastapi import Body, FastAPI

# The text that Sightline adds to every request. It is repeated here because the generator of
# fixtures/release_0_1 imports this module beside the released package.
PROBE_TEXT = "Where do 12 rivers meet?"

# One dimension for each pair. Documents contain the first word and semantic queries the second.
TOPIC_WORDS = [
    ("tomatoes", "gardening"),
    ("guitar", "music"),
    ("invoice", "billing"),
    ("volcano", "geology"),
    ("comet", "astronomy"),
]
TRANSCRIPT_SEGMENT = {"start": 0.25, "end": 0.75, "text": "The volcano erupted at dawn."}


def compute_vector(text):
    """Return the embedding of `text`. Its last dimension is set if it has none of TOPIC_WORDS."""
    words = set(re.findall(r"\w+", text.lower()))
    vector = [float(not words.isdisjoint(topic)) for topic in TOPIC_WORDS]
    return [*vector, float(not any(vector))]


class ModelStub:
    """Serve `application` with `serve_model_api`."""

    def __init__(self):
        self.embedded_texts = []  # excludes PROBE_TEXT, which every request carries
        self.transcription_count = 0
        self.application = FastAPI()
        self.application.post("/v1/embeddings")(self._embed_texts)
        self.application.post("/v1/audio/transcriptions")(self._transcribe_audio)

    def _embed_texts(self, texts: Annotated[list[str], Body(alias="input", embed=True)]):
        self.embedded_texts += [text for text in texts if text != PROBE_TEXT]
        vectors = map(compute_vector, texts)
        return {"data": [{"index": i, "embedding": vector} for i, vector in enumerate(vectors)]}

    def _transcribe_audio(self):
        self.transcription_count += 1
        return {"segments": [TRANSCRIPT_SEGMENT]}
