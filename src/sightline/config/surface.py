"""`IndexDeclaration` and its parts. docs/reference/declarations.md is generated from them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, field
from string import Formatter
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic.dataclasses import dataclass

from sightline.config.engines import EngineChoice
from sightline.config.languages import LANGUAGES, find_language
from sightline.config.validation import FORBID_EXTRA_FIELDS, ConfigSection
from sightline.errors import BadConfig, quote_value, suggest_name

Columns = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: (value,) if isinstance(value, str) else value)
]
MatchMode = Literal["auto", "all", "any"]
Format = Literal["text", "markdown", "html", "prosemirror", "lexical", "quill", "slack"]
ContentFormat = Literal[Format, "captions", "segments", "file", "media"]
# A declared format, or "slack_json" for "slack" in a JSON column.
StoredFormat = Literal[Format, "slack_json"]
# The formats that are JSON in a column of any type.
EDITOR_FORMATS = ("prosemirror", "lexical", "quill")
Comparison = Literal["gt", "gte", "lt", "lte"]
COMPARISONS: tuple[str, ...] = get_args(Comparison)
# A request may append one of these to a filter's name, as in price.gte.
FILTER_MODIFIERS = (*COMPARISONS, "all", "not")
# The formats whose text an extraction job must produce.
EXTRACTED_FORMATS = ("file", "media")
SPEECH_FORMATS = ("captions", "segments", "media")
# The fields that a `url` template may use besides columns, on a surface with `chunks`.
CITATION_FIELDS = ("heading", "anchor", "page", "startSeconds", "endSeconds")


def _validate_language(name: str) -> str:
    """Return the stemmer for the language `name`, or raise `BadConfig`."""
    if language := find_language(name):
        return language
    hint = f"{suggest_name(name, LANGUAGES)} 'none' disables stemming."
    raise BadConfig(f"language: there is no stemmer for {quote_value(name)}.", hint)


@dataclass(frozen=True, kw_only=True, config=FORBID_EXTRA_FIELDS)
class Route(ConfigSection):
    """One alternative of `access.any`, with either `owner`, or `scope` and `scopes`.

    Scopes of different alternatives never match each other. In Python it is a `Route`.

    Args:
        owner: The column with the id of the user who may read a document.
        scope: The column with a document's scope, such as its channel.
        scopes: A query for the scopes of `:actor`.

    Example:
        Access(any=[Route(owner="sender_id"), Route(owner="recipient_id")])
    """

    section_name = "access.any"

    owner: str | None = None
    scope: str | None = None
    scopes: str | None = None

    @property
    def column(self) -> str:
        """The source column that this alternative tests."""
        return self.owner or self.scope or ""


@dataclass(frozen=True, kw_only=True, config=FORBID_EXTRA_FIELDS)
class Access(ConfigSection):
    """Who may read a document. Set exactly one of `owner`, `scope`, `any` and `signed_in`.

    `any` is a list of alternatives, of which a user must satisfy one. An array column means any of
    its values, and NULL means nobody. See docs/how-to/declaring.md#access.

    Args:
        owner: The column with the id of the user who may read a document.
        scope: The column with a document's scope. It requires `scopes`.
        scopes: A query for the scopes of `:actor`.
        any: Alternatives, of which a user must satisfy one.
        signed_in: Whether every user may read every document.
        anonymous: Whether a request with no user is also evaluated, with `:actor` NULL.
        allow: An additional SQL condition on `doc`, the source row. NULL is false.
        version: A query for a value that changes with each grant to `:actor`. Scopes are cached
            until it changes. A stale version can hide a new grant, but never keeps a revoked one.
        role: A Postgres role to read as, so that its policies also apply. See
            docs/how-to/row-security.md.
        anonymous_role: The role of anonymous requests, with `role` and `anonymous`.
        pre_request: A function that rejects a user by raising an exception. It requires `role`.

    Raises:
        BadConfig: A field is unknown or has the wrong type. `Sightline` validates the combination.

    Example:
        Access(scope="channel_id", scopes="SELECT channel_id FROM members WHERE user_id = :actor")
    """

    section_name = "access"

    owner: str | None = None
    scope: str | None = None
    scopes: str | None = None
    any: tuple[Route, ...] = ()
    signed_in: bool = False
    anonymous: bool = False
    allow: str | None = None
    version: str | None = None
    role: str | None = None
    anonymous_role: str | None = None
    pre_request: str | None = None

    @property
    def access_paths(self) -> tuple[Route, ...]:
        """The rule's alternatives. There are none with `signed_in`."""
        if self.any or self.signed_in:
            return self.any
        return (Route(owner=self.owner, scope=self.scope, scopes=self.scopes),)


@dataclass(frozen=True, kw_only=True, config=FORBID_EXTRA_FIELDS)
class Watch(ConfigSection):
    """The tables whose changes are indexed, and how a changed row maps to document keys.

    Args:
        table: A table that `source` reads, written as in SQL. Its partitions are covered too.
        column: The column with a document's key, or several for a composite key.
        documents: For a parent table, a query from `:keys`, the changed values of `column`, to
            document keys. If `column` is a list, each of `:keys` is a JSON array.
        columns: The columns whose updates count. By default, those on which the rows of `source`,
            its indexed columns or an erasure depend, also through views. Every column counts if
            `source` reads a whole row, or calls a user-defined function that is not `IMMUTABLE`.

    Raises:
        BadConfig: A field is missing, unknown or of the wrong type.

    Example:
        Watch(table="messages", column="id")
    """

    section_name = "watch"

    table: str
    column: Annotated[Columns, Field(min_length=1)]
    documents: str | None = None
    columns: Columns | None = None


@dataclass(frozen=True, kw_only=True, config=FORBID_EXTRA_FIELDS)
class Operator(ConfigSection):
    """Each operator is a filter, predicate or sort that users type, as in `from:sam`.

    A value that is named in `predicates` or `sorts` takes precedence over `filter`.

    Args:
        filter: The name of the filter that the typed value applies to.
        lookup: A query from `:value`, the typed text, to the filter's values. It may use `:actor`
            and `:claims`. Such an operator has no ranges.
        suggest: A query from `:prefix`, the text typed so far, to the values that complete it.
        bound: Makes the value a bound on `filter`, as in `under:20`, in place of `lookup`.
        predicates: The names of the predicates that are values of this operator, as in
            `status:open`.
        sorts: The names of the sorts that are values of this operator, as in `order:cheapest`. The
            last one typed overrides the `sort` parameter.

    Raises:
        BadConfig: A field is missing, unknown or of the wrong type.

    Example:
        Operator(filter="fromUserIds", lookup="SELECT id FROM users WHERE name = :value")
    """

    section_name = "operators"

    filter: str | None = None
    lookup: str | None = None
    suggest: str | None = None
    bound: Comparison | None = None
    predicates: Columns = ()
    sorts: Columns = ()


@dataclass(frozen=True, kw_only=True, config=FORBID_EXTRA_FIELDS)
class Predicate(ConfigSection):
    """Each predicate is a filter that depends on the user. Set `condition` or `keys`.

    Both may use `:actor` and `:claims`. A string in place of the table is its `condition`.

    Args:
        condition: A SQL condition on `doc`, the source row. NULL is false.
        keys: A query for the keys of a small set of documents, with a column for each of `key`.

    Raises:
        BadConfig: A field is unknown or has the wrong type.

    Example:
        Predicate(keys="SELECT message_id FROM stars WHERE user_id = :actor")
    """

    section_name = "predicates"

    condition: str | None = None
    keys: str | None = None


def _expand_condition(value: object) -> object:
    return {"condition": value} if isinstance(value, str) else value


@dataclass(frozen=True, kw_only=True, config=FORBID_EXTRA_FIELDS)
class Chunks(ConfigSection):
    """Long content, which is searched by passage and cited. See docs/how-to/long-content.md.

    Args:
        column: The column with the content, as text, JSON or `bytea`, or with a file's path. The
            surface's `text` is then optional.
        format: The format of every row; by default `text`.
        format_column: A column with each row's format, in place of `format`.
        context: Columns that are prepended to each passage when it is embedded, ahead of the title
            and the section.
        revision: A column that changes whenever the content does, so that searches need not hash
            it. Files and media require it.

    Raises:
        BadConfig: A field is missing, unknown or of the wrong type.

    Example:
        Chunks(column="body", format="markdown")
    """

    section_name = "chunks"

    column: str
    format: ContentFormat | None = None
    format_column: str | None = None
    context: Columns = ()
    revision: str | None = None


@dataclass(frozen=True, config=FORBID_EXTRA_FIELDS)
class IndexDeclaration(ConfigSection):
    """A surface: what is searchable, who may read it, and which tables' changes are indexed.

    Column names are exact and unquoted, and a string may replace a list of one column. In Python, a
    dict may replace any nested dataclass.

    Args:
        name: The surface's name in requests and results.
        enabled: Whether it is indexed and searched. A disabled surface needs only `notes`.
        notes: Why it is or is not searchable. Required.
        table: A table, written as in SQL, in place of `source`. It is keyed by its primary key and
            watched automatically.
        source: A query with one row for each document. A row that it omits is not searchable.
        key: The unique column of `source`, of any type, or a list of them. A row whose key is NULL
            is skipped. A composite key's id is a JSON array, such as `[12, 3]`.
        text: The columns to search: text, integers, `uuid`, arrays of them, or JSON with a format.
        title: A column that is searched, ranks above `text`, and is returned.
        formats: The markup of a searched column, by column name. See
            docs/reference/formats.md#text-formats.
        exact: The searched columns that get no stemming or typos, such as file names. Case still
            folds, and prefixes match.
        substring: The searched columns that also match anywhere inside, ignoring separators, such
            as phone numbers. Each character adds an indexed token, so use it for short values.
        language: The stemmer, stop words and compound dictionary, by name or by a code such as
            `pt-BR`, or `none`. See docs/reference/languages.md.
        language_column: A column with each row's language. NULL means `language`, and a language
            with no stemmer means `none`. Stop words are those of the language that has the most in
            the query.
        match: The default for docs/reference/queries.md#which-words-must-match.
        typos: Whether words match with typos, unless the request says otherwise.
        time: The timestamp or date column for date filters, sorting and `createdAt`. With no zone
            it is UTC. Convert an epoch number in `source`; `check` suggests the expression.
        show: Columns that are read at query time and returned with each result. They are not
            indexed.
        filters: The column of each request parameter. See docs/how-to/filters.md.
        facets: The names of the `filters` whose values may be counted.
        facet_labels: The column with the label of each value, by facet name, or a parallel array
            for an array. It is read live, and not indexed.
        sorts: The columns of each sort, by its name. A leading `-` makes a column descend.
        boost: A numeric column that multiplies relevance.
        predicates: The filters that depend on the user, by name.
        operators: What users can type, by operator name.
        synonym_tenant: The column that selects a tenant's synonym dictionary. It does not affect
            access.
        group: A column for whose values only the best result is returned. See
            docs/reference/queries.md#groups.
        erase_with: The column with the key of a parent surface, by that surface's name.
        renamed_from: Earlier names of the surface, whose erasures it shares.
        url: A template of a result's URL, such as `/posts/{id}`. Each column is percent-encoded. If
            one is NULL, so is the URL.
        weight: The factor for its scores when surfaces are merged.
        universal: Whether it is searched when a request names no `types`.
        watch: The tables whose changes are indexed.
        access: Who may read a document.
        access_control: In Python only: a function `(user_id, results) -> results` that can remove
            results from each authorized batch. It runs on the caller's thread, with no timeout.
        chunks: The column of long content.
        index_type: `text` searches by keyword, `vector` semantically, and `both` in both ways.
        engine: Its own `text` and `vector` engines.
        freshness: When a write becomes searchable. See docs/how-to/choosing.md#how-fresh.

    Raises:
        BadConfig: A field is unknown or invalid. `Sightline` validates the combination of fields,
            and `Sightline.check` validates them against the database.

    Example:
        IndexDeclaration(
            "post",
            enabled=True,
            notes="People look for what they wrote.",
            table="messages",
            text=["body"],
            access=Access(owner="author_id"),
        )
    """

    name: str
    _: KW_ONLY
    enabled: bool = False
    notes: str = ""
    table: str | None = None
    source: str | None = None
    key: Columns = ()
    text: Columns = ()
    title: str | None = None
    formats: Mapping[str, Format] = field(default_factory=dict)
    exact: Columns = ()
    substring: Columns = ()
    language: Annotated[str, AfterValidator(_validate_language)] = "english"
    language_column: str | None = None
    match: MatchMode = "auto"
    typos: bool = True
    time: str | None = None
    show: Columns = ()
    filters: Mapping[str, str] = field(default_factory=dict)
    facets: Columns = ()
    facet_labels: Mapping[str, str] = field(default_factory=dict)
    sorts: Mapping[str, Columns] = field(default_factory=dict)
    boost: str | None = None
    predicates: Mapping[str, Annotated[Predicate, BeforeValidator(_expand_condition)]] = field(
        default_factory=dict
    )
    operators: Mapping[str, Operator] = field(default_factory=dict)
    synonym_tenant: str | None = None
    group: str | None = None
    erase_with: Mapping[str, str] = field(default_factory=dict)
    renamed_from: Columns = ()
    url: str | None = None
    weight: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 1.0
    universal: bool = True
    watch: tuple[Watch, ...] = ()
    access: Access = field(default_factory=Access)
    access_control: Callable[[str | None, Sequence[Any]], Iterable[Any]] | None = None
    chunks: Chunks | None = None
    index_type: Literal["text", "vector", "both"] = "text"
    engine: EngineChoice = field(default_factory=EngineChoice)
    freshness: Literal["async_eager", "sync_on_write", "async_lazy"] = "async_eager"

    def to_json(self) -> dict[str, Any]:
        """Return the description that clients get: how the surface can be searched."""
        return {
            "name": self.name,
            "universal": self.universal,
            "filters": sorted(self.filters),
            "operators": {name: operator.filter for name, operator in self.operators.items()},
            "facets": list(self.facets),
            "labeledFacets": list(self.facet_labels),
            "sorts": list(self.sorts),
            "predicates": list(self.predicates),
            "dated": self.time is not None,
            "within": bool(self.group or self.chunks),
            "semantic": self.index_type != "text",
        }

    @property
    def request_fragments(self) -> dict[str, str]:
        """The SQL of the operators and the predicates, by setting name."""
        fragments: dict[str, str | None] = {}
        for name, operator in self.operators.items():
            fragments[f"operators.{name}.lookup"] = operator.lookup
            fragments[f"operators.{name}.suggest"] = operator.suggest
        for name, predicate in self.predicates.items():
            fragments[f"predicates.{name}.condition"] = predicate.condition
            fragments[f"predicates.{name}.keys"] = predicate.keys
        return {setting: sql for setting, sql in fragments.items() if sql}

    @property
    def url_parts(self) -> list[tuple[str, str | None]]:
        """The `url` template, as pairs of literal text and the field that follows it."""
        return [(text, column) for text, column, _, _ in Formatter().parse(self.url or "")]

    @property
    def url_columns(self) -> list[str]:
        """The source columns that the `url` template uses."""
        citation_fields = CITATION_FIELDS if self.chunks else ()
        return [column for _, column in self.url_parts if column not in (None, *citation_fields)]  # type: ignore[misc]
