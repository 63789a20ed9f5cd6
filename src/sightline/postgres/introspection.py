"""Read the application's tables, keys, policies and statistics, for `sightline init`."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from sightline.postgres.query_loader import load_queries
from sightline.postgres.transaction import Transaction

_SQL = load_queries("introspection")
_INTEGER_TYPES = ("smallint", "integer", "bigint")
_TIME_TYPES = ("timestamp with time zone", "timestamp without time zone", "date")
_WORD_BOUNDARY = re.compile(r"[\W_]+|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_PLURAL_RULES = (
    (re.compile(r"^people$"), "person"),
    (re.compile(r"(?<!mov)(?<!cook)(?<!ser)ies$"), "y"),
    (re.compile(r"(ss|x|ch|sh|tus)es$"), r"\1"),
    (re.compile(r"(?<=..[^sui])(?<!^new)(?<!serie)s$"), ""),
)


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """Return `name` in singular snake case: ProjectMembers becomes project_member."""
    return "_".join(_to_singular(word.lower()) for word in _WORD_BOUNDARY.split(name) if word)


def _to_singular(word: str) -> str:
    for plural, ending in _PLURAL_RULES:
        if plural.search(word):
            return plural.sub(ending, word)
    return word


@dataclass(eq=False)
class TableColumn:
    """A column, with domains and arrays reduced to their base `type`. Compared by identity."""

    name: str
    sql: str  # quoted, if necessary
    type: str
    is_text: bool
    is_array: bool
    is_not_null: bool
    max_length: int | None
    allowed_values: list[str]  # from an enum or a CHECK constraint; empty if any value is allowed
    # From the planner's statistics, if the table has been analyzed.
    average_width: int = 32
    null_fraction: float | None = None
    sampled_values: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.normalized_name = normalize_name(self.name)

    @property
    def may_be_null(self) -> bool:
        """Whether the column allows NULL, unless the statistics show that it has none."""
        return not self.is_not_null and self.null_fraction != 0

    @property
    def kind(self) -> str:
        """The category of the column's type. Columns of one kind are comparable."""
        if self.is_array:
            return "array"
        if self.type in _TIME_TYPES:
            return "time"
        return "text" if self.is_text else "integer" if self.type in _INTEGER_TYPES else self.type


Columns = tuple[TableColumn, ...]


class ForeignKey(NamedTuple):
    """A foreign key, declared or inferred from a column's name."""

    columns: Columns
    target: "Table"
    target_columns: Columns

    @property
    def is_not_null(self) -> bool:
        return all(column.is_not_null for column in self.columns)


class Policy(NamedTuple):
    """A permissive SELECT policy, and the roles that it applies to."""

    condition: str
    roles: list[str]


@dataclass(eq=False, repr=False)
class Table:
    """A table, or the root of a partitioned one. Compared by identity."""

    schema: str
    name: str
    sql: str  # qualified and quoted
    has_row_security: bool
    is_readable: bool
    row_count: float = 0  # the planner's estimate
    columns: list[TableColumn] = field(default_factory=list)
    key: Columns = ()
    foreign_keys: list[ForeignKey] = field(default_factory=list)
    policies: list[Policy] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.normalized_name = normalize_name(self.name)

    def find_columns(self, pattern: re.Pattern[str], *kinds: str) -> list[TableColumn]:
        """Return the columns whose normalized name matches `pattern`, of one of `kinds` if
        given.
        """
        return [
            column
            for column in self.columns
            if (not kinds or column.kind in kinds) and pattern.fullmatch(column.normalized_name)
        ]

    @property
    def non_foreign_key_columns(self) -> list[TableColumn]:
        key_columns = {
            column for foreign_key in self.foreign_keys for column in foreign_key.columns
        }
        return [column for column in self.columns if column not in key_columns]


def introspect_schema(tx: Transaction) -> list[Table]:
    """Return the application's tables, with their columns, keys, policies and statistics."""
    tables = {oid: Table(*fields) for oid, *fields in tx.fetch_rows(_SQL["list_tables"])}
    columns: dict[tuple[int, int], TableColumn] = {}
    for oid, number, *fields in tx.fetch_rows(_SQL["list_columns"], tables=list(tables)):
        columns[oid, number] = TableColumn(*fields)
        tables[oid].columns.append(columns[oid, number])

    def get_columns(oid: int, numbers: list[int]) -> Columns:
        return tuple(columns[oid, number] for number in numbers)

    for oid, number, constraint in tx.fetch_rows(_SQL["list_check_constraints"]):
        if (oid, number) in columns and "= ANY" in constraint:
            columns[oid, number].allowed_values = re.findall(r"'((?:[^']|'')*)'", constraint)
    for oid, numbers in tx.fetch_rows(_SQL["list_unique_keys"]):
        if oid in tables and not tables[oid].key:
            key = get_columns(oid, numbers)
            tables[oid].key = (
                key if all(column.is_not_null and not column.is_array for column in key) else ()
            )
    for oid, numbers, target, target_numbers in tx.fetch_rows(_SQL["list_foreign_keys"]):
        if oid in tables and target in tables:
            foreign_key = ForeignKey(
                get_columns(oid, numbers), tables[target], get_columns(target, target_numbers)
            )
            tables[oid].foreign_keys.append(foreign_key)
    for oid, *fields in tx.fetch_rows(_SQL["list_policies"]):
        if oid in tables:
            tables[oid].policies.append(Policy(*fields))
    for oid, row_count in tx.fetch_rows(_SQL["list_row_counts"], tables=list(tables)):
        tables[oid].row_count = row_count
    statistics = tx.fetch_rows(_SQL["list_column_statistics"], tables=list(tables))
    for oid, number, average_width, null_fraction, sampled_values in statistics:
        column = columns[oid, number]
        column.average_width, column.null_fraction = average_width, null_fraction
        column.sampled_values = sampled_values or []
    return list(tables.values())
