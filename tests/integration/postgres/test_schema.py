"""What Python derives from the sightline schema, or must compute as its SQL functions do."""

import pytest

from sightline.postgres import schema
from sightline.postgres.columns import Column


def test_list_tables_matches_the_migrated_schema(environment):
    rows = environment.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'sightline'")
    assert schema.list_tables() == {name for (name,) in rows}


@pytest.mark.parametrize(
    ("type_name", "is_text", "value"),
    [
        ("pg_catalog.int8", False, " 007"),
        ("pg_catalog.numeric", False, "1.500"),
        ("pg_catalog.float8", False, "1e-1"),
        ("pg_catalog.bool", False, "yes"),
        ("pg_catalog.uuid", False, "{A0EEBC999C0B4EF8BB6D6BB9BD380A11}"),
        ("pg_catalog.date", False, "Jan 2 2024"),
        ("pg_catalog.timestamptz", False, "2024-01-02 03:04:05+09"),
        ("pg_catalog.bytea", False, "ab"),
        ("pg_catalog.text", True, "Ana "),
        ("pg_catalog.varchar", True, "Ana "),
        ("pg_catalog.bpchar", True, "Ana "),
        ("public.citext", True, "Ana"),
    ],
)
def test_generated_sql_normalizes_a_value_as_the_sql_function_does(
    environment, type_name, is_text, value
):
    """A rule is stored by sightline.normalize_value, and compared with the generated SQL."""
    environment.execute("CREATE EXTENSION citext")
    expression = Column("c", type_name, textual=is_text).build_normalized_sql(f"%s::{type_name}")
    [(actual, expected)] = environment.execute(
        f"SELECT {expression}, sightline.normalize_value(%s, %s)", value, value, type_name
    )
    assert actual == expected
