"""Run the reads of one or several surfaces in one round trip."""

from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import Any, Generic, NamedTuple, TypeVar

from sightline.postgres.errors import PostgresError
from sightline.postgres.pipeline import Row, Step
from sightline.postgres.roles import RoleFrame, UserRole
from sightline.postgres.statement import Statement
from sightline.postgres.transaction import Transaction

T = TypeVar("T")


class Read(NamedTuple, Generic[T]):
    """One typed read. Under `access.role` it has a second statement, which runs as that role."""

    statement: Statement
    role_statement: Statement | None
    values: Mapping[str, object]
    decode: Callable[[list[Row], list[Row]], T]  # takes the rows of the two statements

    def execute(self, tx: Transaction, role: UserRole | None) -> T:
        """Return the decoded rows, of which there are none if a value does not parse."""
        if not (role and self.role_statement):
            return self.decode(tx.find_rows(self.statement, self.values), [])
        role_rows, rows = role.find_rows(tx, self.role_statement, self.values, self.statement)
        return self.decode(rows, role_rows)


class SurfaceReads:
    """The `reads` of one surface, inside `role_frame` if it has `access.role`.

    `execute_reads` sets `results` or `error`. It sets neither if an earlier surface fails, or if
    the frame cannot confirm that row-level security applied.
    """

    def __init__(self, reads: Sequence[Read[Any]], role_frame: RoleFrame | None) -> None:
        self.results: list[Any] | None = None  # one for each read
        self.error: PostgresError | None = None
        self.role_frame = role_frame
        self.steps = [Step(read.statement, read.values) for read in reads]
        self._reads = reads
        if role_frame:
            role_steps = [Step(r.role_statement, r.values) for r in reads if r.role_statement]
            self.steps = role_frame.build_steps(role_steps, self.steps)

    def decode_results(self, row_lists: list[list[Row]]) -> None:
        """Set `results` from the rows of each of `steps`."""
        role_row_lists: list[list[Row]] = [[]] * len(self._reads)
        if self.role_frame:
            frame_result = self.role_frame.split_results(row_lists, len(self._reads))
            if not frame_result.is_valid:
                return
            role_row_lists, row_lists = frame_result.role_row_lists, frame_result.own_row_lists
        self.results = [
            read.decode(rows, role_rows)
            for read, rows, role_rows in zip(self._reads, row_lists, role_row_lists, strict=True)
        ]


def execute_reads(tx: Transaction, surfaces: Sequence[SurfaceReads], timeout: float | None) -> None:
    """Run the reads of all `surfaces` in one round trip. See `Transaction.execute_batch`."""
    # A pre-request function may change any setting, so each role has a transaction of its own.
    plain = [surface for surface in surfaces if not surface.role_frame]
    with_role = [surface for surface in surfaces if surface.role_frame]
    transactions = [[step for surface in plain for step in surface.steps]] if plain else []
    transactions += [surface.steps for surface in with_role]
    row_lists, error = tx.execute_batch(transactions, timeout)
    remaining = iter(row_lists)
    for surface in plain + with_role:
        if len(own_row_lists := list(islice(remaining, len(surface.steps)))) < len(surface.steps):
            surface.error = error
            return
        surface.decode_results(own_row_lists)
