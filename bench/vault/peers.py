"""Baselines that use the same embedding model. Each search returns [(id, start seconds)]."""

import uuid
from contextlib import contextmanager

import numpy as np

from sightline import Embedding
from sightline.content.chunking import ChunkedText
from sightline.content.formats import parse_content
from sightline.embedding.embedder import get_embedder, resolve_model_identity

_EMBEDDING_TIMEOUT = 3600 * 4
_CHUNK_LIMIT = 100


def _get_embedder():
    return get_embedder(resolve_model_identity(Embedding()))


def build_document_vector_search(judged):
    """Return a search over one vector per document, which always cites the start."""
    embedder = _get_embedder()
    texts = [
        f"{title or ''}\n{ChunkedText(parse_content(content, judged.format)).text}"
        for _, title, content in judged.documents
    ]
    vectors = embedder.embed_documents(texts, _EMBEDDING_TIMEOUT)

    def search(q):
        nearest = np.argsort(-(vectors @ embedder.embed_query(q, _EMBEDDING_TIMEOUT)))[:10]
        return [(judged.documents[index][0], 0) for index in nearest]

    return search


@contextmanager
def open_chroma_search(judged, servers):
    """Yield a search on a Chroma server with its default index, citing each chunk's start.

    Chroma's default embedding function is the same model truncated to 256 tokens, but is downloaded
    from Chroma's own host. Sightline's embedder embeds each whole chunk instead.
    """
    import httpx

    embedder = _get_embedder()
    chunk_locations, texts = [], []
    for key, title, content in judged.documents:
        chunked = ChunkedText(parse_content(content, judged.format))
        for first, end in chunked.chunks:
            start, stop = chunked.sentence_offsets[first], chunked.sentence_offsets[end]
            chunk_locations.append((key, chunked.get_passage_at(start).start))
            texts.append(f"{title or ''}\n{chunked.text[start:stop]}")
    url = servers.get_settings("chromadb")["chromadb"]["url"]
    base = f"{url}/api/v2/tenants/default_tenant/databases/default_database/collections"
    with httpx.Client(timeout=600, trust_env=False) as client:

        def post_json(path, **body):
            return client.post(base + path, json=body).raise_for_status().json()

        collection = post_json("", name=f"bench-{uuid.uuid4()}")["id"]
        for offset in range(0, len(texts), 1000):
            vectors = embedder.embed_documents(
                texts[offset : offset + 1000], _EMBEDDING_TIMEOUT
            ).tolist()
            ids = [str(offset + index) for index in range(len(vectors))]
            post_json(f"/{collection}/add", ids=ids, embeddings=vectors)

        def search(q):
            query_embeddings = [embedder.embed_query(q, _EMBEDDING_TIMEOUT).tolist()]
            response = post_json(
                f"/{collection}/query", query_embeddings=query_embeddings, n_results=_CHUNK_LIMIT
            )
            start_by_document = {}
            for index in response["ids"][0]:
                start_by_document.setdefault(*chunk_locations[int(index)])
            return list(start_by_document.items())[:10]

        yield search
