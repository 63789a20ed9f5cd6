"""Turns text into unit vectors, with a local ONNX model or a server.

    identity = resolve_model_identity(Embedding())  # stored with the index version
    get_embedder(identity).embed_query("mount a disk", timeout=5)

A text that is too long for the model is embedded in fragments, whose vectors are averaged.
"""

from sightline.embedding.embedder import Embedder, get_embedder, resolve_model_identity

__all__ = ["Embedder", "get_embedder", "resolve_model_identity"]
