"""Transactions that are sent whole, with their commit, in one round trip.

Such a transaction cannot wait to hear what the store holds. It presumes that each query finds
nothing, and sends the query in a form that fails if it finds a row. The query runs where it would
have run, after the same locks. So the transaction either does just what one that had waited would
do, or is undone.

A wrong presumption leaves the connection in an aborted transaction, and so also undoes all that
were sent behind it. None of those overtakes the one that is then tried again.
"""

import math
from collections import deque
from collections.abc import Callable
from functools import lru_cache
from time import monotonic
from typing import Any, NamedTuple

import psycopg

from callgate.core.values.errors import StoreError
from callgate.store.database import (
    ARRIVAL_SECONDS,
    PRESUMED_TO_SECONDS,
    Conveyor,
    Declined,
    Row,
    Tx,
)
from callgate.store.pipeline import SILENCE_SECONDS, Pipeline, Statement
from callgate.store.postgres_tx import WRONGLY_PRESUMED, Clock, lock_numbers, numbered

_FAILING_FOR_A_ROW = f"WITH found AS (%b) SELECT {WRONGLY_PRESUMED} FROM found".encode()
# The locks are all taken before the clock is read.
_LOCK_THEN_FIND_A_WRONG_CLOCK = _FAILING_FOR_A_ROW % (
    b"SELECT 1 FROM unnest($1::bigint[]) AS key HAVING count(pg_advisory_xact_lock(key)) >= 0 "
    b"AND date_part('epoch', clock_timestamp()) NOT BETWEEN $2 AND $3"
)
_CLOCK = b"SELECT date_part('epoch', clock_timestamp())"
_SET_UP = b"%b, set_config('lock_timeout', $1, false)" % _CLOCK
_TIMED_EVERY = 16


@lru_cache(maxsize=256)
def _failing_for_a_row(sql: str) -> bytes:
    return _FAILING_FOR_A_ROW % numbered(sql)


class _PresumingTx(Tx):
    presumes = True
    refused_value = WRONGLY_PRESUMED

    def __init__(self, schema: str, begin: list[bytes], clock: Clock, durable: bool) -> None:
        self._schema, self._lead, self.is_durable = schema, clock.closest, durable
        self.statements = [Statement(sql, (), True) for sql in begin]
        self._keys: list[str] = []
        """Those for which there is no statement yet."""

    @property
    def now(self) -> float:
        """It is presumed too, and checked along with the locks."""
        return self._lead + monotonic()

    def send(self, sql: str, *parameters: Any) -> Callable[[], list[Row]]:
        if self._keys:
            self._lock()
        statement = Statement(numbered(sql), parameters, True)
        self.statements.append(statement)

        def rows() -> list[Row]:
            """Whoever asks for them will act on there being none, so the server must check that."""
            statement.sql = _failing_for_a_row(sql)
            return []

        return rows

    def serialize(self, key: str) -> None:
        self._keys.append(key)

    def begin_on_sent(self) -> None:
        return None

    def scrub(self) -> None:
        return None

    def _lock(self) -> None:
        numbers, self._keys = lock_numbers(self._schema, self._keys), []
        now = self.now
        parameters = numbers, now - PRESUMED_TO_SECONDS, now + ARRIVAL_SECONDS
        self.statements.append(Statement(_LOCK_THEN_FIND_A_WRONG_CLOCK, parameters, True))

    def _cannot_wait(self, sql: str, *parameters: Any) -> Any:
        raise Declined("A transaction that is sent whole cannot wait for a statement.")

    run = all = script = _cannot_wait


class _Sent(NamedTuple):
    tx: Tx
    at: float
    commit: Statement
    clocks: list[Statement]
    """Before and after the commit, if it is timed."""


class PostgresConveyor(Conveyor):
    def __init__(
        self,
        pipeline: Pipeline,
        schema: str,
        beginning: Callable[[bool], list[bytes]],
        clock: Clock,
        fault: Callable[[psycopg.Error], StoreError],
    ) -> None:
        self._pipeline, self._schema, self._beginning = pipeline, schema, beginning
        self._clock, self._fault = clock, fault
        self._wire = pipeline.connection.pgconn
        self.socket, self.has_unsent = self._wire.socket, False
        self._sent: deque[_Sent] = deque()
        self._flushes, self.flush_seconds = 0, 0.0
        self._timings: deque[float] = deque(maxlen=4)
        set_up = Statement(_SET_UP, (f"{ARRIVAL_SECONDS}s",), False)
        pipeline.exchange([set_up])
        clock.closest = -math.inf  # The server's clock may have been set back.
        clock.take(set_up.rows[0][0])

    def begin(self, *, durable: bool) -> Tx:
        if not (self._sent or self._pipeline.is_usable()):
            raise Declined("The server has hung up.")
        return _PresumingTx(self._schema, self._beginning(durable), self._clock, durable)

    def send(self, tx: Tx) -> bool:
        assert isinstance(tx, _PresumingTx)
        commit, clocks = Statement(b"COMMIT", (), True), []
        if tx.is_durable:
            if self._flushes % _TIMED_EVERY == 0:
                clocks = [Statement(_CLOCK, (), True) for _ in range(2)]
            self._flushes += 1
        try:
            self._pipeline.begin_to_post([*tx.statements, *clocks[:1], commit, *clocks[1:]])
            self.has_unsent = bool(self._wire.flush())
        except (psycopg.Error, UnicodeError) as error:
            is_lost = isinstance(error, psycopg.OperationalError)
            if not (is_lost or self._pipeline.connection.closed):
                return False
            self._pipeline.close()  # Some of it may have gone. `outcomes` will say so.
        self._sent.append(_Sent(tx, monotonic(), commit, clocks))
        return True

    def outcomes(self) -> list[tuple[Tx, bool]]:
        try:
            self.has_unsent = self.has_unsent and bool(self._wire.flush())
            self._wire.consume_input()
            answered = [self._sent.popleft() for _ in self._pipeline.answers()]
            if not answered and self._sent and self._sent[0].at + SILENCE_SECONDS < monotonic():
                raise psycopg.errors.ConnectionTimeout("no answer")
        except psycopg.Error as error:
            self._pipeline.close()
            raise self._fault(error) from None
        for each in answered:
            if each.clocks and each.clocks[1].has_run:
                before, after = (clock.rows[0][0] for clock in each.clocks)
                self._timings.append(after - before)
                self.flush_seconds = min(self._timings)
        return [(each.tx, each.commit.has_run) for each in answered]

    def close(self) -> None:
        """Leaves the connection as it was, or closed."""
        if self._sent:
            self._pipeline.close()
        if not self._pipeline.connection.closed:
            undo = [b"ROLLBACK"] if self._pipeline.is_in_transaction() else []
            statements = [Statement(sql, (), False) for sql in (*undo, b"RESET lock_timeout")]
            self._pipeline.exchange(statements)
