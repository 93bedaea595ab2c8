"""One transaction on PostgreSQL, with its locks and its reading of the server's clock."""

import hashlib
import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import count
from time import monotonic
from typing import Any

import msgspec
import psycopg

from callgate.store.database import Row, Tx
from callgate.store.pipeline import Pipeline, Statement

_CLOCK_SECONDS = 60
"""How long the last reading of the server's clock serves for `about_now`."""
_MOST_DRIFT = 0.0001
"""By how many seconds two clocks may part in a second."""
WRONGLY_PRESUMED = (
    "CAST(concat('Harmless: callgate presumed wrongly, and will try again.') AS integer)"
)
"""Fails. With `concat` it does so when it is reached, and not when its statement is planned."""
_LOCK_THEN_CLOCK = (
    b"SELECT date_part('epoch', clock_timestamp()) "
    b"FROM (SELECT count(pg_advisory_xact_lock(key)) FROM unnest($1::bigint[]) AS key) AS locked"
)
FROZEN_AFTER = "'4s'"
_END_FROZEN_HOLDERS = (
    "SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid) "
    "WHERE locktype = 'advisory' AND granted AND datname = current_database() "
    "AND objsubid = 1 AND ((classid::bigint << 32) | objid::bigint) = ANY($1::bigint[]) "
    "AND state = 'active' AND wait_event_type = 'Client' "
    f"AND state_change < clock_timestamp() - interval {FROZEN_AFTER}"
).encode()


class Clock(msgspec.Struct):
    """The server's clock, as its lead over this process's monotonic one."""

    lead: float = 0
    read_at: float = -math.inf
    closest: float = -math.inf
    """The recent lead that is nearest the truth: the greatest, since each is read a little late."""

    def take(self, reading: float) -> float:
        """Gives the lead by this reading."""
        at = monotonic()
        lead = reading - at
        self.closest = max(lead, self.closest - _MOST_DRIFT * (at - self.read_at))
        self.lead, self.read_at = lead, at
        return lead


class PostgresTx(Tx):
    """Statements wait here until one's rows are needed, so BEGIN costs no round trip of its own."""

    works_apart = True
    refused_value = WRONGLY_PRESUMED  # For a NULL, the server would log the whole row.

    def __init__(self, pipeline: Pipeline, schema: str, begin: list[bytes], clock: Clock) -> None:
        self.pipeline, self._schema, self._clock = pipeline, schema, clock
        self.reconnect: Callable[[], Pipeline] | None = None
        """For a connection that turns out to have died while it was idle."""
        self._has_begun = bool(begin)
        self._waiting = [Statement(sql, (), True) for sql in begin]
        """The statements whose answers have not been read."""
        self._posted = 0
        """How many of those the server has been given already."""
        self._keys: set[str] = set()
        """All that were given to `serialize`."""
        self._wanted: list[str] = []
        """Those of them for which there is no statement yet."""
        self._reading: Statement | None = None
        """The waiting statement that reads the clock, if any."""
        self._lead: float | None = None

    @property
    def connection(self) -> psycopg.Connection[Row]:
        """For what only the driver can do, such as COPY."""
        self._exchange()
        return self.pipeline.connection

    @property
    def now(self) -> float:
        if self._wanted or (self._lead is None and self._reading is None):
            self._lock()
        if self._reading is not None:
            self._exchange()
        assert self._lead is not None
        return self._lead + monotonic()

    @property
    def about_now(self) -> float:
        if self._lead is None and self._clock.read_at > monotonic() - _CLOCK_SECONDS:
            return self._clock.lead + monotonic()
        return self.now

    def run(self, sql: str, *parameters: Any) -> int:
        statement = self._add(sql, parameters, is_frequent=False)
        self._exchange()
        return statement.changed

    def all(self, sql: str, *parameters: Any) -> list[Row]:
        statement = self._add(sql, parameters, is_frequent=False)
        self._exchange()
        return statement.rows

    def send(self, sql: str, *parameters: Any) -> Callable[[], list[Row]]:
        statement = self._add(sql, parameters, is_frequent=True)
        batch = self._waiting

        def rows() -> list[Row]:
            if self._waiting is batch:
                self._exchange()
            return statement.rows

        return rows

    def begin_on_sent(self) -> None:
        self.reconnect = None
        self.pipeline.post(self._waiting[self._posted :])
        self._posted = len(self._waiting)

    def script(self, sql: str) -> None:
        self.connection.execute(sql.encode())

    def serialize(self, key: str) -> None:
        if key not in self._keys:
            self._keys.add(key)
            self._wanted.append(key)

    def end_frozen_holders(self) -> None:
        """After a timeout: rolls back, and ends any frozen transaction that has one of our keys.

        The server does that itself only between exchanges. For a process that stops or is cut off
        halfway through sending or reading one, it waits for ever.
        """
        ending = Statement(_END_FROZEN_HOLDERS, (lock_numbers(self._schema, self._keys),), False)
        with suppress(psycopg.Error):
            self.pipeline.exchange([Statement(b"ROLLBACK", (), False), ending])

    def scrub(self) -> None:
        """Only the server's own vacuum and log retention can do that."""

    def commit(self) -> None:
        self.reconnect = None  # What was sent with a commit must not be sent twice.
        if self._has_begun:
            self._add("COMMIT", (), is_frequent=True)
        self._exchange()

    def _add(self, sql: str, parameters: tuple[Any, ...], *, is_frequent: bool) -> Statement:
        if self._wanted:
            self._lock()
        statement = Statement(numbered(sql), parameters, is_frequent)
        self._waiting.append(statement)
        return statement

    def _lock(self) -> None:
        """A statement of its own, since the next one's snapshot must be taken after the wait.

        The clock is read after the wait too, so those who hold one key in turn see it go forward.
        """
        numbers, self._wanted = lock_numbers(self._schema, self._wanted), []
        self._reading = Statement(_LOCK_THEN_CLOCK, (numbers,), True)
        self._waiting.append(self._reading)

    def _exchange(self) -> None:
        if self._wanted:
            self._lock()
        waiting, posted, reading = self._waiting, self._posted, self._reading
        self._waiting, self._posted, self._reading = [], 0, None
        reconnect, self.reconnect = self.reconnect, None
        try:
            if waiting:
                self.pipeline.exchange(waiting[posted:])
        except psycopg.OperationalError as error:
            has_hung = isinstance(error, psycopg.errors.ConnectionTimeout)
            if reconnect is None or has_hung or not self.pipeline.connection.closed:
                raise
            self.pipeline = reconnect()
            self.pipeline.exchange(waiting)
        if reading is not None:
            self._lead = self._clock.take(reading.rows[0][0])


def lock_numbers(schema: str, keys: Iterable[str]) -> str:
    """The keys' advisory locks, as an SQL array."""
    digests = (hashlib.sha256(f"{schema} {key}".encode()).digest() for key in keys)
    return "{" + ",".join([str(int.from_bytes(each[:8]) >> 1) for each in digests]) + "}"


@lru_cache(maxsize=512)
def numbered(sql: str) -> bytes:
    """`?` becomes `$1`, except inside a quoted string."""
    numbers = count(1)
    return re.sub(
        r"'[^']*'|\?", lambda m: f"${next(numbers)}" if m[0] == "?" else m[0], sql
    ).encode()
