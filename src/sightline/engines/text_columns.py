"""Documents by column, for a text engine that encodes them with no Python object per document."""

from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import NamedTuple, Protocol, runtime_checkable

from sightline.content.source_text import PlainText
from sightline.engines.protocols import FilterValue, TextDocument


class TextColumns(NamedTuple):
    """The fields of one or more `TextDocument`s. Each column has one item per document."""

    keys: Sequence[str]
    text_columns: Sequence[Sequence[str]]  # one column per text field
    languages: Sequence[str]
    tenants: Sequence[str | None]
    text_hashes: Sequence[int]
    content_hashes: Sequence[int]
    times: Sequence[int | None]
    filter_columns: Sequence[Sequence[FilterValue]]  # by field index
    position_columns: Sequence[Sequence[str]] = ()  # one column per declared sort
    boosts: Sequence[float] = ()  # may be empty if the index has no boost

    @classmethod
    def from_document(cls, document: TextDocument) -> "TextColumns":
        key, plain_text, text_hash, content_hash, time, filter_values, positions, boost = document
        texts, language, tenant = plain_text
        return cls(
            [key],
            [[text] for text in texts],
            [language],
            [tenant],
            [text_hash],
            [content_hash],
            [time],
            [[value] for value in filter_values],
            [[position] for position in positions],
            [boost],
        )

    def iter_documents(self) -> Iterator[TextDocument]:
        row_count = len(self.keys)
        text_rows = zip(*self.text_columns, strict=True) if self.text_columns else repeat(())
        plain_texts = zip(text_rows, self.languages, self.tenants, strict=False)
        # The constructor of a NamedTuple is a Python function, and several times slower than this.
        documents = zip(
            self.keys,
            map(tuple.__new__, repeat(PlainText), plain_texts),
            self.text_hashes,
            self.content_hashes,
            self.times,
            zip(*self.filter_columns, strict=True),
            zip(*self.position_columns, strict=True) if self.position_columns else [()] * row_count,
            self.boosts or [1.0] * row_count,
            strict=True,
        )
        return map(tuple.__new__, repeat(TextDocument), documents)


@runtime_checkable
class ColumnWriter(Protocol):
    """An optional extension of `TextWriter`."""

    def upsert_columns(self, columns: TextColumns) -> None:
        """Do what `upsert` does for each document of `columns`."""
