"""Pipelines and their prepared statements."""

import psycopg
import pytest

from sightline.postgres import pipeline
from sightline.postgres.database import Database
from sightline.postgres.pipeline import Step
from sightline.postgres.statement import Statement

SERIES = Statement("SELECT generate_series(1, :row_count::int)")


@pytest.fixture
def tx(environment):
    database = Database(environment.url, 30)
    with database.begin_read() as transaction:
        yield transaction
    database.close()


def test_pipeline_after_a_stream_returns_every_row(tx):
    expected = tx.fetch_rows(SERIES, row_count=250)
    assert list(tx.stream_rows(SERIES, row_count=250)) == expected
    assert tx.execute_pipeline([Step(SERIES, {"row_count": 250})] * 2) == [expected] * 2


def test_batch_returns_the_rows_that_precede_an_error(tx):
    steps = [Step(SERIES, {"row_count": value}) for value in ("1", "x", "2")]
    row_lists, error = tx.execute_batch([steps[:1], steps[1:]], 30)
    assert (row_lists, type(error)) == ([[(1,)]], psycopg.errors.InvalidTextRepresentation)
    assert tx.execute_batch([steps[2:]], None) == ([[(1,), (2,)]], None)


def test_least_recently_used_statements_are_closed(tx, monkeypatch):
    monkeypatch.setattr(pipeline, "_MAX_PREPARED_STATEMENTS", 2)
    for number in [*range(6), 0]:
        assert tx.fetch_value(Statement(f"SELECT {number}")) == number
    prepared = tx.execute_script("SELECT statement FROM pg_prepared_statements ORDER BY 1")
    assert prepared == [("SELECT 0",), ("SELECT 4",), ("SELECT 5",)]
