"""The seam between the queries and a database. All of it blocks; `Store` keeps it off the loop."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import lru_cache
from itertools import chain
from typing import Any, Protocol

from callgate.core.values.errors import StoreError

Row = tuple[Any, ...]
_EXACT_ROWS = 16
_MOST_PARAMETERS = 32_000


class Declined(StoreError):
    """The database is up, and has undone this transaction because of what was in it."""


class Conflict(Declined):
    """The database undid this transaction to let another go on. It is safe to run again."""


class Tx(Protocol):
    """One transaction. SQL uses `?` for parameters, and must mean the same on every database."""

    works_apart: bool = False
    """Whether the database is a process of its own, which can work while this one does."""
    refused_value: str = "NULL"
    """SQL that makes a statement fail if a NOT NULL integer is set to it, and quotes no row."""
    presumes: bool = False
    """Whether it is a conveyor's, whose time and whose queries' rows are presumed."""

    @property
    def now(self) -> float:
        """The store's clock, in seconds since the epoch. All processes agree on it."""

    @property
    def about_now(self) -> float:
        """The same at no cost, if a recent transaction has read the clock. It may lag a little."""
        return self.now

    def run(self, sql: str, *parameters: Any) -> int:
        """Returns how many rows changed."""

    def all(self, sql: str, *parameters: Any) -> list[Row]: ...

    def send(self, sql: str, *parameters: Any) -> Callable[[], list[Row]]:
        """Runs a frequent statement in its turn, without waiting for it. Gives a way to its rows.

        On a server, all that was sent goes in one round trip with the next statement that is
        waited for, or with the commit, and only then raises any error. Each parameter must be
        compared with a column or be given to one.
        """
        rows = self.all(sql, *parameters)
        return lambda: rows

    def begin_on_sent(self) -> None:
        """Has the database begin on what was sent, and does not wait for it."""

    def script(self, sql: str) -> None:
        """Runs several statements that take no parameters."""

    def serialize(self, key: str) -> None:
        """Waits until no other open transaction has passed this point with the same key."""

    def scrub(self) -> None:
        """Asks that what this transaction erased also leave the database's log files."""

    def one(self, sql: str, *parameters: Any) -> Row | None:
        rows = self.all(sql, *parameters)
        return rows[0] if rows else None

    def insert(
        self, table: str, columns: Sequence[str], rows: Sequence[Row], conflict: str = ""
    ) -> None:
        """Many rows in few statements, since each statement hands the GIL over and back."""
        done, most = 0, _MOST_PARAMETERS // len(columns)
        while done < len(rows):
            size = min(len(rows) - done, most)
            if size > _EXACT_ROWS:  # A power of two, so that few sizes fill the statements' cache.
                size = 1 << (size.bit_length() - 1)
            sql = _insertion(table, tuple(columns), size, conflict)
            self.send(sql, *chain.from_iterable(rows[done : done + size]))
            done += size


@lru_cache(maxsize=256)
def _insertion(table: str, columns: tuple[str, ...], rows: int, conflict: str) -> str:
    values = ", ".join([marks(columns)] * rows)
    return f"INSERT INTO {table} ({', '.join(columns)}) VALUES {values} {conflict}"


def marks(values: Sequence[object]) -> str:
    """`(?, ?, ?)`, for as many parameters as there are values."""
    return "(" + ", ".join("?" * len(values)) + ")"


def padded(values: Iterable[Any]) -> list[Any]:
    """For `IN`: the last value is repeated up to a power of two, so few statements are prepared."""
    listed = list(values)
    size = 1 << (len(listed) - 1).bit_length()
    return listed + listed[-1:] * (size - len(listed))


def conditions(tests: Mapping[str, Any]) -> tuple[str, list[Any]]:
    """Joins the SQL tests whose value is not None, as in `{"tool = ?": tool}`."""
    given = {test: value for test, value in tests.items() if value is not None}
    return " AND ".join(given), list(given.values())


ARRIVAL_SECONDS = 0.5
"""A conveyor's transaction that has not got its locks in this time will never commit."""
PRESUMED_TO_SECONDS = 0.01
"""By how much its time may be out of order. Two writes so close may run in either order anyway."""


class Conveyor(Protocol):
    """Sends whole transactions, each with its commit, and never waits. See `presuming.py`."""

    socket: int
    """It becomes readable when there may be outcomes."""
    has_unsent: bool
    """Whether the socket was full, so that `outcomes` must soon be called to send the rest."""
    flush_seconds: float
    """How long the server has lately taken over a durable commit."""

    def begin(self, *, durable: bool) -> Tx:
        """Its queries find nothing, and it commits only if that proves true. May raise."""

    def send(self, tx: Tx) -> bool:
        """False if it has a value that cannot be sent. None of it was then sent."""

    def outcomes(self) -> list[tuple[Tx, bool]]:
        """Each transaction whose answer has now come, and whether it committed.

        After a StoreError it is of no more use, and any of the rest may have committed.
        """


class Database(Protocol):
    label: str
    """Where it is, without any password."""
    writers: int
    """How many write transactions may be open at once."""
    batch: int
    """How many jobs may share one commit."""
    types: Mapping[str, str]
    """This database's spelling of the column types that differ."""
    errors: tuple[type[Exception], ...]
    """What its driver raises."""
    declines: tuple[type[Exception], ...]
    """Those of them that are about what was sent."""

    def transaction(
        self, *, write: bool, durable: bool = True, patient: bool = False
    ) -> AbstractContextManager[Tx]:
        """Commits on a normal exit. Every fault of the database is a StoreError.

        Only a `patient` one, such as a migration, may take longer than a few seconds a statement.
        """

    def conveyor(self) -> AbstractContextManager[Conveyor]:
        """Takes a connection for one. Only a server that is reached directly can have one."""
        raise Declined(f"The store {self.label} has no conveyor.")

    def prepare(self, tx: Tx) -> None:
        """Makes whatever must exist before the first migration."""

    def tables(self, tx: Tx) -> list[str]:
        """The store's tables, in the order in which they were made."""

    def close(self) -> None: ...


def failure(database: Database, cause: object) -> StoreError:
    kind = Declined if isinstance(cause, database.declines) else StoreError
    words = " ".join(str(cause).split()).rstrip(".") or "no answer"
    return kind(f"The store {database.label} failed: {words}.")
