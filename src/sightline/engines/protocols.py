"""The interface between the core and a text engine.

An adapter raises `IndexUnavailable` for any failure of its engine.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol, runtime_checkable

from sightline.analysis.fields import TextFieldType
from sightline.analysis.query import BooleanQuery
from sightline.config.engines import MatchSettings
from sightline.config.languages import LANGUAGES
from sightline.config.sorts import RELEVANCE
from sightline.content.source_text import PlainText
from sightline.postgres.columns import INTEGER, RANGE_TYPES
from sightline.postgres.index_definition import UNEMBEDDED_FILTER, IndexDefinition
from sightline.postgres.search_reader import SynonymEntry

# The indexed time of a document whose time is NULL. It sorts as the oldest.
MISSING_TIME = -(2**63)
# Reported for a key that an index holds in several versions, or only in part.
INCONSISTENT_HASH = -1

# A document's value for one access path or filter: a scalar, an array or NULL.
FilterValue = str | Sequence[str] | None


@dataclass(frozen=True)
class IndexSchema:
    """The part of an `IndexDefinition` that an engine needs.

    A field index numbers the access paths first and the filters after them.
    """

    has_integer_keys: bool
    text_fields: tuple[TextFieldType, ...]
    languages: tuple[str, ...]  # the languages that a document can have
    scope_is_array: tuple[bool, ...]  # per access path: whether a document can have several scopes
    filter_names: tuple[str, ...]
    dimensions: int = 0  # of the vectors
    uses_trigger_indexing: bool = False  # see `engines.trigger_indexing`
    match_settings: MatchSettings | None = None
    # By field index, the column type of each declared filter that accepts a range.
    range_types: Mapping[int, str] = field(default_factory=dict, hash=False)
    sort_names: tuple[str, ...] = ()
    has_boost: bool = False
    has_ambiguous_keys: bool = False  # see `IndexDefinition.has_ambiguous_keys`

    @property
    def field_count(self) -> int:
        """The number of access paths and filters."""
        return len(self.scope_is_array) + len(self.filter_names)

    @cached_property
    def has_title(self) -> bool:
        return any(field_type.is_title for field_type in self.text_fields)

    @cached_property
    def stem_languages(self) -> tuple[str, ...]:
        """Every language that stems some text field of some document."""
        per_field = (field_type.list_languages(self.languages) for field_type in self.text_fields)
        return tuple(dict.fromkeys(language for languages in per_field for language in languages))

    def is_integer_filter(self, field_index: int) -> bool:
        """Return whether the field is a declared filter whose values equal their ordinals."""
        return self.range_types.get(field_index) == INTEGER

    def get_field_index(self, filter_name: str) -> int:
        """Return the position of `filter_name` in a document's `filter_values`."""
        return len(self.scope_is_array) + self.filter_names.index(filter_name)


class TextDocument(NamedTuple):
    key: str
    plain_text: PlainText
    text_hash: int  # unsigned, 64 bits
    content_hash: int  # of everything that is indexed
    time: int | None  # microseconds since 1970
    filter_values: Sequence[FilterValue]  # by field index
    positions: Sequence[str] = ()  # for each of `sort_names`; see `postgres.ranking_columns`
    boost: float = 1.0

    @property
    def sort_time(self) -> int:
        return MISSING_TIME if self.time is None else self.time


@dataclass(frozen=True, eq=False)
class Scope:
    """The scope values that one user may search, per access path. There is no wildcard scope.

    It is hashed by identity, so an adapter can cache its translation in a weak dictionary.
    """

    access_paths: tuple[Sequence[str], ...]

    def __post_init__(self) -> None:
        if not any(self.access_paths):
            raise ValueError("access_paths is empty: a user with no scopes has no results")


class FilterCondition(NamedTuple):
    """The document has one of `values` for the filter or, if `negated`, none of them."""

    filter_name: str
    values: Sequence[str]
    negated: bool = False


class Bound(NamedTuple):
    """One end of a range. `value` is the text that `Column.build_normalized_sql` gives."""

    value: str
    is_inclusive: bool


class RangeCondition(NamedTuple):
    """The document has a value within both bounds or, if `negated`, no such value.

    The filter's column has one of `columns.RANGE_TYPES`. A bound that is None is open.
    """

    filter_name: str
    lower: Bound | None
    upper: Bound | None
    negated: bool = False


class ExcludedPeriod(NamedTuple):
    """The document has no time from `min_time` to `max_time`, inclusive. It may have no time."""

    min_time: int
    max_time: int


class KeyCondition(NamedTuple):
    """The document's key, as `build_key_sql` gives it, is in `keys` or, if `negated`, is not."""

    keys: Sequence[str]
    negated: bool = False


class PredicateCondition(NamedTuple):
    """The document satisfies the declared predicate or, if `negated`, does not."""

    name: str
    negated: bool = False


class Filters(NamedTuple):
    """A request's conditions and exclusive time bounds, all of which a document must meet.

    Values are in their indexed text form. An engine may also return documents that do not meet
    `ranges`, `excluded_periods` or `key_conditions`, and it ignores `predicates` and
    `disjunctions`. The recheck applies all but `key_conditions`, which `predicates` imply.
    """

    conditions: Sequence[FilterCondition] = ()
    before: int | None = None
    after: int | None = None
    ranges: Sequence[RangeCondition] = ()
    excluded_periods: Sequence[ExcludedPeriod] = ()
    key_conditions: Sequence[KeyCondition] = ()
    predicates: Sequence[PredicateCondition] = ()
    disjunctions: Sequence[Sequence["Filters"]] = ()  # of each, a document must meet one
    is_title_only: bool = False  # the query's clauses must match in the title; only engines test it


@dataclass(frozen=True)
class TextQuery:
    """One search of one index. `plan.build_query_plan` prepares it for an adapter."""

    scope: Scope
    boolean_query: BooleanQuery
    filters: Filters
    sort: str = RELEVANCE  # one of `BUILT_IN_SORTS`, or the name of a declared sort
    # The sources of the terms, for an engine that has its own tokenizer or synonyms.
    typed_text: str = ""
    synonym_entries: Sequence[SynonymEntry] = ()

    @property
    def is_ranked(self) -> bool:
        """Whether the order is by relevance."""
        return self.sort == RELEVANCE


class SortKey(NamedTuple):
    """A candidate's position in the results, which descend by `sort_values`.

    Cursors store these fields.
    """

    tier: int  # scores are comparable only within one tier
    score: float  # positive, if the sort is by relevance
    time: int
    tiebreak: int
    text_hash: int
    rank: int  # within the tier, from 1; 0 if the adapter does not need it to resume
    position: str = ""  # hexadecimal digits; see `postgres.ranking_columns`
    boost: float = 1.0  # the factor that `score` includes

    @property
    def sort_values(self) -> tuple[int, float, str, int, int]:
        return self.tier, self.score, self.position, self.time, self.tiebreak


class EngineHit(Protocol):
    """What the recheck needs of a text candidate or a vector neighbor."""

    @property
    def key(self) -> str: ...

    @property
    def text_hash(self) -> int:
        """The hash of the source text that was indexed."""


class TextCandidate(NamedTuple):
    key: str
    sort_key: SortKey
    # Whether the engine matched every optional clause, perhaps by rules that the highlighter lacks.
    is_complete: bool = False

    @property
    def text_hash(self) -> int:
        return self.sort_key.text_hash


class MatchList(NamedTuple):
    """The keys and the text hashes of some matches, by column, since there can be thousands."""

    keys: list[str]
    text_hashes: list[int]

    @classmethod
    def from_hits(cls, hits: Sequence[EngineHit]) -> "MatchList":
        return cls([hit.key for hit in hits], [hit.text_hash for hit in hits])


class IndexContents(Protocol):
    """Lists what an index contains, for audits and for verifying erasures."""

    def get_content_hashes(self, keys: Collection[str]) -> dict[str, int]:
        """Return the content hash, or `INCONSISTENT_HASH`, of each of `keys` that is indexed."""

    def list_keys(self, after: str | None, limit: int) -> list[str]:
        """Return up to `limit` keys that follow the key `after`, in an engine-defined order."""


class TextReader(IndexContents, Protocol):
    """Searches one index. Thread-safe."""

    def refresh(self, min_commit_sequence: int) -> None:
        """Make every commit so far visible. Raise if the index is before `min_commit_sequence`."""

    def search(self, query: TextQuery, after: SortKey | None, limit: int) -> list[TextCandidate]:
        """Return the `limit` candidates that follow `after`. Fewer means that there are no more."""


@runtime_checkable
class MatchLister(Protocol):
    """A text reader that lists matches for a count faster than `search` orders them by time."""

    def list_matches(self, query: TextQuery, limit: int) -> MatchList:
        """Return the first `limit` matches, in an order that other documents do not affect."""


class IndexWriter(Protocol):
    """Applies writes in call order. After a failure, the caller closes it and opens a new one.

    On a server, several writers of one index may be open at once. Their callers lock documents, so
    they never write the same key at once. A call must raise if a request that it sent could still
    be applied after it returns: the caller then watches those keys for a late write.
    """

    def delete(self, keys: Collection[str]) -> None:
        """Delete the documents with `keys`. A key that is not indexed is ignored."""

    def close(self, optimize: bool) -> None:
        """Discard uncommitted writes. With `optimize`, wait for merges that speed up searches."""


class TextWriter(IndexWriter, Protocol):
    # Of the last commit that this writer knows of. The caller raises it after another's commit.
    commit_sequence: int
    has_uncommitted: bool  # whether the next commit would add a document

    def record_trigger_entries(self, keys: Collection[str]) -> None:
        """Record the entries that a trigger has written for `keys`. Call before reading the rows.

        The next write of each key replaces those entries and no later ones. It does nothing unless
        the index `uses_trigger_indexing`.
        """

    def upsert(self, document: TextDocument) -> None:
        """Add `document`, replacing any document with the same key."""

    def commit(self) -> int:
        """Make all writes durable and searchable, and return the new `commit_sequence`.

        The index's sequence rises with each commit that has writes, and never falls, even if a
        commit arrives late. Concurrent commits may return the same value. Raise if the index is
        before `commit_sequence`, since it was then restored from a snapshot.
        """


class IndexStore(Protocol):
    """Index management, for both text and vector engines. The constructor sends no request."""

    is_shared: bool  # whether other databases can store their indexes here too

    def check_server(self) -> None:
        """Raise `BadConfig` if the server is unsuitable, for example too old."""

    def detect_drift(self, name: str, index_schema: IndexSchema) -> list[str]:
        """Return each setting of the index `name` that differs from what `create_index` set."""

    def create_index(self, name: str, index_schema: IndexSchema) -> None:
        """Create the empty index `name`, replacing any index with that name."""

    def list_indexes(self) -> list[str]:
        """Return the name of every index in this store."""

    def drop_index(self, name: str) -> None:
        """Delete the index `name` if it exists."""

    def get_size_bytes(self, name: str) -> int:
        """Return the storage size of the index `name`, or 0 if it does not exist."""

    def close(self) -> None:
        """Release the engine's connections."""


class TextEngine(IndexStore, Protocol):
    def is_index_current(self, name: str, min_commit_sequence: int) -> bool:
        """Return whether the index `name` exists, is intact and has reached `min_commit_sequence`.

        Raise if the engine is unreachable, because False causes a rebuild.
        """

    def open_reader(self, name: str, index_schema: IndexSchema) -> TextReader: ...

    def open_writer(self, name: str, index_schema: IndexSchema) -> TextWriter: ...


class ReaderSearch(NamedTuple):
    """A reader, and the arguments of its `search`."""

    reader: TextReader
    query: TextQuery
    after: SortKey | None
    limit: int


class MultiSearchEngine(Protocol):
    """A text engine that can search several of its indexes in one request."""

    def search_many(self, searches: Sequence[ReaderSearch]) -> list[list[TextCandidate]] | None:
        """Return the candidates of each of `searches`, or None if only some may have failed."""


class SynonymEngine(Protocol):
    """A text engine that stores the platform's dictionary. `create_index` sets the current one."""

    def set_synonyms(self, name: str, dictionary: Mapping[str, list[str]]) -> None:
        """Return once the index `name`, if it exists, has each phrase's alternatives."""


def build_index_schema(definition: IndexDefinition) -> IndexSchema:
    """Return the engine's view of `definition`. Long content is the last text field."""
    text_fields = [TextFieldType(text.title, text.exact) for text in definition.texts]
    if definition.content:
        text_fields.append(TextFieldType(is_title=False, is_exact=False))
    filter_names = [name for name, _ in definition.filters]
    if definition.lazy_vectors:
        filter_names.append(UNEMBEDDED_FILTER)
    scope_is_array = tuple(column.array for column in definition.scopes) or (False,)
    return IndexSchema(
        has_integer_keys=[column.type for column in definition.key] == [INTEGER],
        text_fields=tuple(text_fields),
        languages=LANGUAGES if definition.language_column else (definition.language,),
        scope_is_array=scope_is_array,
        filter_names=tuple(filter_names),
        dimensions=definition.vectors.model.dimensions if definition.vectors else 0,
        uses_trigger_indexing=definition.trigger_table is not None,
        match_settings=definition.match_settings,
        range_types={
            field_index: column.type
            for field_index, (name, column) in enumerate(definition.filters, len(scope_is_array))
            if column.type in RANGE_TYPES and not name.startswith("@")
        },
        sort_names=tuple(name for name, _ in definition.sorts),
        has_boost=definition.boost is not None,
        has_ambiguous_keys=definition.has_ambiguous_keys,
    )


def list_values(filter_value: FilterValue) -> Sequence[str]:
    """Return `filter_value` as a sequence: one item for a scalar, none for NULL."""
    return [filter_value] if isinstance(filter_value, str) else filter_value or ()
