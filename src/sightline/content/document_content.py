"""A document's long content and vectors, from its live row and the stored derivations."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from sightline.config.surface import EXTRACTED_FORMATS
from sightline.content.chunking import ChunkedText, join_passages
from sightline.content.decoding import decode_text
from sightline.content.markup import RICH_TEXT_CONVERTERS, strip_markup
from sightline.content.passages import Passage, UnreadableContent
from sightline.content.source_text import SourceText, compute_text_hash
from sightline.postgres.index_definition import EXTRACTOR_VERSION, IndexDefinition

if TYPE_CHECKING:
    from sightline.embedding.protocols import Vectors

# A search reads a shorter document whole, which takes fewer statements.
MIN_INDEXED_CHARACTERS = 16_000


class StoredContent(NamedTuple):
    """The columns of `derivation_queries.build_stored_columns`."""

    inline: str | bytes | None
    extraction_input_hash: str | None
    packed_passages: bytes | None
    rejection_reason: str | None
    embedding_input_hash: str | None
    packed_vectors: bytes | None
    content_digest: str | None  # see `derivation_queries.build_digest_sql`
    passage_index_input_hash: str | None


def split_content_columns(columns: Sequence[Any]) -> tuple[SourceText, StoredContent]:
    """Decode `columns`, which are those of `StoredContent` followed by those of `SourceText`."""
    stored_count = len(StoredContent._fields)
    return SourceText.from_columns(columns[stored_count:]), StoredContent(*columns[:stored_count])


class DocumentContent:
    """One document's passages, chunks and vectors, and which derivations it still needs.

    A stored derivation is used only while its input hash matches the row. Parsing is lazy.
    """

    def __init__(
        self,
        definition: IndexDefinition,
        source_text: SourceText,
        stored: StoredContent,
        max_characters: int,
    ) -> None:
        self._definition = definition
        self.source_text = source_text
        self._stored = stored
        self._max_characters = max_characters
        is_present, revision, self.format, _ = source_text.content
        self.is_file = is_present and self.format in EXTRACTED_FORMATS
        revision_hash = xxh3_64_hexdigest(f"{revision} {self.format}".encode())
        self.extraction_input_hash = (
            f"{revision_hash} {EXTRACTOR_VERSION}" if self.format == "file" else revision_hash
        )
        self._has_revision = revision is not None
        stored_hash = stored.extraction_input_hash or ""
        self._is_extracted = self.is_file and stored_hash.startswith(revision_hash)
        # The stored text is of this file, so it serves until the file has been read again.
        self.needs_reextraction = self._is_extracted and stored_hash != self.extraction_input_hash
        self.needs_extraction = self.is_file and self._has_revision and not self._is_extracted
        self.has_stale_extraction = (
            bool(self._stored.extraction_input_hash) and not self._is_extracted
        )
        self.packed_passages = stored.packed_passages if self._is_extracted else None
        self._text_hash = compute_text_hash(source_text)
        self.embedding_input_hash = xxh3_64_hexdigest(self.packed_passages or b"", self._text_hash)
        self.has_vectors = self._stored.embedding_input_hash == self.embedding_input_hash
        self.packed_vectors = self._stored.packed_vectors

    @property
    def derivation_state(self) -> str:
        """A string that changes whenever an unchanged row must be reindexed. It is hashed."""
        is_due = self.needs_extraction or self.needs_reextraction
        return f"{is_due} {self.embedding_input_hash} {self.has_vectors}"

    @property
    def needs_embedding(self) -> bool:
        is_due = self._definition.vectors and not (self.has_vectors or self.needs_extraction)
        return bool(is_due and self.chunked.windows)

    @property
    def has_obsolete_vectors(self) -> bool:
        """Whether the stored vectors are of old text, and no pending job could reuse them."""
        is_outdated = self.packed_vectors is not None and not self.has_vectors
        return is_outdated and not (self.needs_extraction or self.needs_embedding)

    @property
    def is_fully_derived(self) -> bool:
        """Whether the content is read whole, and neither extraction nor embedding is pending."""
        is_pending = self.needs_extraction or self.needs_reextraction or self.needs_embedding
        return not (is_pending or self.rejection_reason)

    @cached_property
    def passage_index_input_hash(self) -> str:
        """What its passage index must be derived from, or "" if it should have none.

        The prefix is what a search can compare without fetching the content. The next part
        identifies the extracted text, and the last is whether the index has a sketch.
        """
        passages, rejection_reason = self._passages_and_rejection
        length = self.source_text.character_count + sum(len(passage.text) for passage in passages)
        if length < MIN_INDEXED_CHARACTERS or self.needs_extraction or rejection_reason:
            return ""
        prefix = build_input_hash_prefix(self._text_hash, self._stored.content_digest)
        return f"{prefix}{self.embedding_input_hash} {self.has_vectors}"

    @property
    def has_outdated_passage_index(self) -> bool:
        """Whether its passage index must be written, replaced or deleted."""
        return self.passage_index_input_hash != (self._stored.passage_index_input_hash or "")

    def pack_passage_index(self) -> tuple[bytes, bytes]:
        """Return the header and the blocks of its passage index."""
        from sightline.content.passage_index import pack_passage_index  # imports NumPy

        return pack_passage_index(self.chunked, self.window_vectors, self.embedding_input_hash)

    @property
    def rejection_reason(self) -> str | None:
        """Why the content is unreadable, or which part of a file is."""
        if self.packed_passages:
            return self._stored.rejection_reason
        return self._passages_and_rejection[1]

    @property
    def content_text(self) -> str:
        """The plain text of the long content, without the surface's text columns."""
        return join_passages(self._passages_and_rejection[0])

    @cached_property
    def chunked(self) -> ChunkedText:
        """The text columns and the content, chunked. The title is used only if they are empty."""
        from sightline.content.formats import parse_content

        title_passages: list[Passage] = []
        body_passages: list[Passage] = []
        for text, column in zip(self.source_text.texts, self._definition.texts, strict=True):
            with suppress(UnreadableContent):  # The projector quarantines such a row.
                (title_passages if column.title else body_passages).extend(
                    parse_content(text or "", column.format)
                )
        return ChunkedText(body_passages + self._passages_and_rejection[0] or title_passages)

    @cached_property
    def embedding_inputs(self) -> list[str]:
        """The text to embed for each window."""
        return self.chunked.build_embedding_inputs(list_context(self._definition, self.source_text))

    @property
    def vectors(self) -> "Vectors | None":
        """A vector for each window, or None if the stored vectors are missing or stale."""
        return decode_vectors(self._definition, self.packed_vectors) if self.has_vectors else None

    @property
    def window_vectors(self) -> "Vectors | None":
        """`vectors`, or None if there is not one for each window of `chunked`.

        That follows an edit that kept its revision, or a lower limits.document_characters.
        """
        vectors = self.vectors
        return (
            vectors if vectors is not None and len(vectors) == len(self.chunked.windows) else None
        )

    def pack_vectors(self, vectors: Mapping[int, "Vectors"]) -> bytes:
        """Serialize those of `vectors`, keyed by input hash, that belong to its windows."""
        import numpy

        hashes = filter(vectors.__contains__, map(hash_embedding_input, self.embedding_inputs))
        return numpy.array(
            [(input_hash, vectors[input_hash]) for input_hash in hashes],
            _get_vector_record_dtype(self._definition),
        ).tobytes()

    @cached_property
    def _passages_and_rejection(self) -> tuple[list[Passage], str | None]:
        try:
            return self._read_passages(), None
        except UnreadableContent as error:
            return [], str(error)

    def _read_passages(self) -> list[Passage]:
        """Return the extracted or inline passages: none while extraction is pending."""
        from sightline.content.formats import parse_content

        if self.is_file and not self._has_revision:
            raise UnreadableContent(
                "The file has no revision, so a change to it cannot be detected."
            )
        if self.packed_passages:
            return unpack_passages(self.packed_passages)
        if self._is_extracted:
            raise UnreadableContent(self._stored.rejection_reason)
        if (inline := self._stored.inline) is None:
            return []
        if len(inline) > self._max_characters:
            unit = "characters" if isinstance(inline, str) else "bytes"
            raise UnreadableContent(f"The content is longer than {self._max_characters} {unit}.")
        assert self._definition.content
        return parse_content(
            inline if isinstance(inline, str) else decode_text(inline),
            self._definition.content.column.resolve_format(self.format),
        )


def list_context(definition: IndexDefinition, source_text: SourceText) -> list[str]:
    """Return what a model reads before each window: the `context` columns, then the title."""
    title = source_text.texts[0] if definition.has_title else None
    if title and definition.texts[0].format in RICH_TEXT_CONVERTERS:
        title = strip_markup(title, definition.texts[0].format)
    return [text for text in (*source_text.content.context, title) if text]


def build_input_hash_prefix(text_hash: int, content_digest: str | None) -> str:
    """Return the start of `DocumentContent.passage_index_input_hash`."""
    return f"{text_hash} {content_digest} "


def hash_embedding_input(text: str) -> int:
    return xxh3_64_intdigest(text.encode())


def unpack_vectors(definition: IndexDefinition, packed: bytes | None) -> dict[int, "Vectors"]:
    """Return the vectors in `packed` by `hash_embedding_input`, whichever revision they are of."""
    records = _decode_vector_records(definition, packed)
    return dict(zip(records["hash"].tolist(), records["vector"], strict=True))


def decode_vectors(definition: IndexDefinition, packed: bytes | None) -> "Vectors":
    """Return the vectors of the records in `packed`, in order."""
    vectors: Vectors = _decode_vector_records(definition, packed)["vector"].astype("f4")
    return vectors


def get_vector_record_size(definition: IndexDefinition) -> int:
    """Return the bytes that `DocumentContent.pack_vectors` writes for each window."""
    return int(_decode_vector_records(definition, None).itemsize)


def _decode_vector_records(definition: IndexDefinition, packed: bytes | None) -> Any:
    import numpy

    return numpy.frombuffer(packed or b"", _get_vector_record_dtype(definition))


def _get_vector_record_dtype(definition: IndexDefinition) -> Any:
    assert definition.vectors
    return [("hash", "<u8"), ("vector", "<f2", definition.vectors.model.dimensions)]


def pack_passages(passages: Sequence[Passage]) -> bytes:
    return json.dumps(passages, ensure_ascii=False).encode(errors="replace")


def unpack_passages(packed: bytes) -> list[Passage]:
    return [Passage(text, tuple(headings), *rest) for text, headings, *rest in json.loads(packed)]
