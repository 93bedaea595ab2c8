"""A PostgreSQL connection that sends many statements in one round trip.

It uses libpq's pipeline mode through `psycopg.pq`. The driver's own cursors make a system call and
give up the GIL several times for each statement, which costs more than the statement does.
"""

import selectors
from collections import deque
from collections.abc import Sequence
from itertools import count
from typing import Any

import msgspec
import psycopg
from psycopg.adapt import Loader, PyFormat, Transformer
from psycopg.pq import DiagnosticField, ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from callgate.store.database import Row

SILENCE_SECONDS = 6
"""How long the server may say nothing before the connection is taken for dead."""
_MOST_PREPARED = 300
_END_OF_LIST = ExecStatus.PIPELINE_SYNC
# Neither needs a descriptor of its own, and `poll` has no limit on descriptors' numbers.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class Statement(msgspec.Struct):
    sql: bytes
    parameters: Sequence[Any]
    is_frequent: bool
    """Whether it is worth preparing. The server must then infer each parameter's type."""
    rows: list[Row] = []
    changed: int = 0
    has_run: bool = False


class _Number(Loader):
    """SUM gives a Decimal here, and an int on SQLite."""

    def load(self, data: Any) -> int | float:
        text = bytes(data)
        return float(text) if b"." in text else int(text)


class Pipeline:
    def __init__(self, options: dict[str, Any]) -> None:
        self.connection = psycopg.connect(autocommit=True, prepare_threshold=None, **options)
        self.connection.adapters.register_loader("numeric", _Number)
        self.silence: float | None = SILENCE_SECONDS
        self._wire = self.connection.pgconn
        self._selector = _Selector()
        self._events = self._selector.register(self._wire.socket, selectors.EVENT_READ).events
        self._values = Transformer(self.connection)
        self._prepared: dict[bytes, bytes] = {}
        self._names = count()
        self._unanswered: deque[tuple[list[Statement], list[bytes | None]]] = deque()
        self._results: list[PGresult] = []
        """Those that have come so far for the oldest of those lists."""
        self.is_shared = True
        """Whether it goes through a pooler, so that each transaction may have another session."""
        # A pooler makes up the process id that it announces.
        asked = Statement(b"SELECT pg_backend_pid()", (), False)
        try:
            self.exchange([asked])
        except BaseException:
            self.close()
            raise
        self.is_shared = asked.rows[0][0] != self._wire.backend_pid

    def post(self, statements: list[Statement]) -> None:
        """Has the server begin on them. The next `exchange` waits for their answers."""
        self.begin_to_post(statements)
        try:
            while self._wire.flush():
                self._wait(selectors.EVENT_READ | selectors.EVENT_WRITE)
        except BaseException:
            self.close()  # It is in the middle of an exchange.
            raise

    def begin_to_post(self, statements: list[Statement]) -> None:
        """Sends as much as the socket takes at once. If any was sent, an error closes it."""
        texts = [self._texts(each) for each in statements]
        try:
            self._wire.enter_pipeline_mode()
            names = [self._send(each, *text) for each, text in zip(statements, texts, strict=True)]
            self._unanswered.append((statements, names))
            # Only after a sync does the server's timeout for a stalled transaction begin.
            self._wire.pipeline_sync()
        except BaseException:
            self.close()
            raise

    def exchange(self, statements: list[Statement]) -> None:
        """Runs them after any that were posted, fills in all rows, and raises the first error.

        An error stops the rest of its own list. Later lists are stopped only because it has
        aborted their transaction, so `post` is for use inside one.
        """
        self.post(statements)
        try:
            errors = self.answers()
            while self._unanswered:
                self._wait(selectors.EVENT_READ)
                errors += self.answers()
            self._wire.exit_pipeline_mode()
        except BaseException:
            self.close()
            raise
        for error in errors:
            if error is not None:
                raise error

    def answers(self) -> list[Exception | None]:
        """The first error, or None, of each list whose whole answer has now been read."""
        errors, was_none = [], False
        while self._unanswered and not self._wire.is_busy():
            result = self._wire.get_result()
            if result is None:
                # libpq gives None between two statements' results, and for ever once it has none.
                if was_none:
                    raise psycopg.OperationalError("the connection was lost")
            elif result.status == _END_OF_LIST:
                errors.append(self._fill_in(*self._unanswered.popleft()))
            else:
                self._results.append(result)
            was_none = result is None
        return errors

    def is_usable(self) -> bool:
        """An idle connection that has something to read has been hung up on."""
        is_idle = self._wire.transaction_status == TransactionStatus.IDLE
        return is_idle and not self._is_ready(selectors.EVENT_READ, 0)

    def is_in_transaction(self) -> bool:
        status = self._wire.transaction_status
        return status not in (TransactionStatus.IDLE, TransactionStatus.UNKNOWN)

    def close(self) -> None:
        self.connection.close()

    def _texts(self, statement: Statement) -> tuple[Sequence[Any], Sequence[int] | None]:
        if not statement.parameters:
            return (), None
        formats = [PyFormat.TEXT] * len(statement.parameters)
        texts = self._values.dump_sequence(statement.parameters, formats)
        return texts, None if statement.is_frequent else self._values.types

    def _send(
        self, statement: Statement, texts: Sequence[Any], types: Sequence[int] | None
    ) -> bytes | None:
        """Gives the name under which the statement is being prepared, if it is."""
        name = self._prepared.get(statement.sql) if statement.is_frequent else None
        if name is not None:
            self._wire.send_query_prepared(name, texts)
            return None
        if statement.is_frequent and not self.is_shared and len(self._prepared) < _MOST_PREPARED:
            name = b"callgate_%d" % next(self._names)
            self._wire.send_prepare(name, statement.sql)
            self._wire.send_query_prepared(name, texts)
            return name
        self._wire.send_query_params(statement.sql, texts, types)
        return None

    def _fill_in(self, statements: list[Statement], names: list[bytes | None]) -> Exception | None:
        error, results, self._results = None, iter(self._results), []
        for statement, name in zip(statements, names, strict=True):
            if name is not None:
                result = next(results)
                error = error or _error_of(result)
                if result.status == ExecStatus.COMMAND_OK:
                    self._prepared[statement.sql] = name
            result = next(results)
            status = result.status
            if status == ExecStatus.TUPLES_OK:
                statement.has_run, statement.changed = True, result.ntuples
                if result.ntuples:
                    self._values.set_pgresult(result)
                    statement.rows = self._values.load_rows(0, result.ntuples, tuple)
            elif status == ExecStatus.COMMAND_OK:
                statement.has_run, statement.changed = True, result.command_tuples or 0
            else:
                error = error or _error_of(result)
        return error

    def _wait(self, events: int) -> None:
        if not self._is_ready(events, self.silence):
            raise psycopg.errors.ConnectionTimeout("no answer")
        self._wire.consume_input()

    def _is_ready(self, events: int, seconds: float | None) -> bool:
        if events != self._events:
            self._events = self._selector.modify(self._wire.socket, events).events
        return bool(self._selector.select(seconds))


def _error_of(result: PGresult) -> Exception | None:
    """With the main message only: the details can quote a row."""
    if result.status != ExecStatus.FATAL_ERROR:
        return None
    code = (result.error_field(DiagnosticField.SQLSTATE) or b"").decode()
    message = result.error_field(DiagnosticField.MESSAGE_PRIMARY) or b"the connection was lost"
    try:
        kind = psycopg.errors.lookup(code)
    except KeyError:
        kind = psycopg.OperationalError
    return kind(message.decode(errors="replace"))
