"""Send several statements in one round trip, with libpq's pipeline mode.

psycopg's own pipeline costs more processor time than the statements of a search, and discards
every result after an error.
"""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

import psycopg
from psycopg import abc, generators, pq
from psycopg.adapt import PyFormat, Transformer
from psycopg.waiting import Wait

from sightline.postgres.statement import Statement

Row = tuple[Any, ...]

_MAX_PREPARED_STATEMENTS = 500
# As integers, which compare faster than enum members.
_FATAL_ERROR, _PIPELINE_SYNC = int(pq.ExecStatus.FATAL_ERROR), int(pq.ExecStatus.PIPELINE_SYNC)
_CONNECTION_BAD = int(pq.ConnStatus.BAD)

_StatementKey = tuple[bytes, tuple[int, ...] | None]  # the SQL and the types of its parameters


class Step(NamedTuple):
    """A statement with the values of its placeholders."""

    statement: Statement
    values: Mapping[str, object]
    is_preparable: bool = True


class PipelineResult(NamedTuple):
    row_lists: list[list[Row]]  # of each step that precedes the one with `error`
    error: psycopg.Error | None


class Pipeline:
    """Runs pipelines on `connection`, and owns its prepared statements."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        connection.prepare_threshold = None  # psycopg would send DEALLOCATE ALL after a rollback.
        self._connection = connection
        self._transformer = Transformer(connection)  # It caches its dumpers and loaders.
        self._names: OrderedDict[_StatementKey, bytes] = OrderedDict()  # least recently used first
        self._unused_names: list[bytes] = []
        self._name_numbers = count()

    def execute_steps(self, steps: Sequence[Step], prepare: bool) -> PipelineResult:
        """Run `steps` until one fails. Unless they begin one, they share an implicit transaction.

        With `prepare`, a preparable step is prepared in the round trip that first runs it.
        """
        transformer, pgconn = self._transformer, self._connection.pgconn
        pgconn.enter_pipeline_mode()
        try:
            commands = self._send_commands(steps, prepare)
            result_lists = self._connection.wait(_receive_results(pgconn))
        except BaseException:
            if pgconn.pipeline_status:
                pgconn.finish()  # Results may be pending, so the pool must discard it.
            raise
        row_lists: list[list[Row]] = []
        for (key, new_name, is_step), results in zip(commands, result_lists, strict=False):
            if results[-1].status == _FATAL_ERROR:
                # After a migration, the statement may need other parameter or result types.
                if key and (name := self._names.pop(key, None)):
                    self._unused_names.append(name)
                return PipelineResult(row_lists, psycopg.errors.error_from_result(results[-1]))
            if is_step:
                row_lists.append(rows := [])
                for result in results:
                    if row_count := result.ntuples:
                        transformer.set_pgresult(result)
                        rows += transformer.load_rows(0, row_count, tuple)
                        result.clear()
            elif key and new_name:
                self._names[key] = new_name
        return PipelineResult(row_lists, None)

    def _send_commands(
        self, steps: Sequence[Step], prepare: bool
    ) -> list[tuple[_StatementKey | None, bytes | None, bool]]:
        """Queue `steps`. Return each command's key, the name it prepares, and if it is a step."""
        pgconn, transformer, names = self._connection.pgconn, self._transformer, self._names
        commands: list[tuple[_StatementKey | None, bytes | None, bool]] = []
        while len(names) > _MAX_PREPARED_STATEMENTS:
            self._unused_names.append(names.popitem(last=False)[1])
        while self._unused_names:
            pgconn.send_close_prepared(self._unused_names.pop())
            commands.append((None, None, False))
        new_names: dict[_StatementKey, bytes] = {}
        for statement, values, is_preparable in steps:
            sql, arguments = statement.encoded_sql, statement.bind(values)
            parameters = transformer.dump_sequence(arguments, [PyFormat.AUTO] * len(arguments))
            types, formats = transformer.types, transformer.formats
            if not (prepare and is_preparable):
                pgconn.send_query_params(sql, parameters, types, formats)
                commands.append((None, None, True))
                continue
            if name := names.get(key := (sql, types)):
                names.move_to_end(key)
            elif not (name := new_names.get(key)):
                name = new_names[key] = b"sightline_%d" % next(self._name_numbers)
                pgconn.send_prepare(name, sql, types)
                commands.append((key, name, False))
            pgconn.send_query_prepared(name, parameters, formats)
            commands.append((key, None, True))
        pgconn.pipeline_sync()
        return commands


def _receive_results(pgconn: pq.abc.PGconn) -> abc.PQGen[list[list[pq.abc.PGresult]]]:
    """Flush the queued commands, return the results of each, and leave pipeline mode.

    After a streamed query, libpq returns the rows of the next pipeline's first command in chunks.
    """
    yield from generators.send(pgconn)
    result_lists: list[list[pq.abc.PGresult]] = [[]]
    while True:
        while pgconn.is_busy():
            if (yield Wait.R):
                pgconn.consume_input()
        if (result := pgconn.get_result()) is None:
            if pgconn.status == _CONNECTION_BAD:
                raise psycopg.OperationalError("the connection was lost")
            result_lists.append([])
        elif result.status == _PIPELINE_SYNC:
            pgconn.exit_pipeline_mode()
            return result_lists[:-1]
        else:
            result_lists[-1].append(result)
