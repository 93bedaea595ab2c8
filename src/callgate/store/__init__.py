"""Where tickets, locks, pages and the audit are kept.

A query is a plain function of a transaction, written once for SQLite and PostgreSQL. `Store` runs
it on a thread. Writes that wait together share one commit, and so one flush to disk. A query may be
undone and run again, after a deadlock or a neighbour's error, so it must be safe to repeat.
"""

import asyncio
import math
import threading
import weakref
from collections.abc import Callable
from functools import partial
from importlib import import_module
from time import monotonic
from typing import Any, TypeVar

import msgspec

from callgate.core.runtime.loops import for_running_loop
from callgate.core.runtime.threads import after_fork
from callgate.core.values.errors import StoreError
from callgate.store.database import Conflict, Database, Tx, failure
from callgate.store.lines import PATIENCE_SECONDS, Done, Line, is_stale, too_slow
from callgate.store.location import POSTGRES

__all__ = ["PATIENCE_SECONDS", "Store", "Tx"]

T = TypeVar("T")
_Outcome = tuple[Any, BaseException | None]
_READERS = 4
_TRIES = 3


class _Job(msgspec.Struct):
    query: Callable[..., Any]
    args: tuple[Any, ...]
    done: Done
    durable: bool
    since: float


class Store:
    """Opens at first use. Every fault of the database is raised as StoreError."""

    def __init__(self, location: str) -> None:
        self.location = location
        """May hold a password. Show `label` instead."""
        self.is_postgres = location.startswith(POSTGRES)
        self._reset()
        self.label = self._database.label
        _stores.add(self)

    def _reset(self) -> None:
        self._migrating = threading.RLock()
        self._migrated = False
        self._database: Database = (
            import_module("callgate.store.postgres").Postgres(self.location)
            if self.is_postgres
            else import_module("callgate.store.sqlite").SQLite(self.location)
        )
        writers, batch = self._database.writers, self._database.batch
        self._reads = Line(_READERS, 1, partial(self._run, False))
        self._writes = Line(writers, batch, partial(self._run, True))

    def database(self) -> Database:
        """The migrated database, for code that is already on a thread of its own."""
        if not self._migrated:
            with self._migrating:
                if not self._migrated:
                    import_module("callgate.store.migrate").migrate(self._database)
                    self._migrated = True
        return self._database

    async def read(self, query: Callable[..., T], *args: Any) -> T:
        return await self._ask(query, args, write=False, durable=False)

    async def write(self, query: Callable[..., T], *args: Any, durable: bool = True) -> T:
        """Returns once committed. After a StoreError or a cancel, it may still have committed."""
        return await self._ask(query, args, write=True, durable=durable)

    def submit(
        self,
        query: Callable[..., Any],
        *args: Any,
        done: Done = lambda value, error: None,
        durable: bool = True,
    ) -> None:
        """A write from any thread. `done` gets its value or its error, on a thread."""
        self._writes.put(_Job(query, args, done, durable, monotonic()))

    async def _ask(
        self, query: Callable[..., T], args: tuple[Any, ...], *, write: bool, durable: bool
    ) -> T:
        local = for_running_loop()
        future: asyncio.Future[T] = local.loop.create_future()
        done = partial(local.mailbox.post, future)
        job = _Job(query, args, done, durable, monotonic())
        (self._writes if write else self._reads).put(job)
        ring = partial(_too_slow, done)
        local.alarms.set(ring, job.since + PATIENCE_SECONDS)
        try:
            return await future
        finally:
            local.alarms.pending.pop(ring, None)
            job.since = -math.inf  # If it has not begun, it never will.

    def _run(self, write: bool, jobs: list[_Job], tries: int = _TRIES) -> bool:
        """Returns whether the database did its part."""
        outcomes: list[_Outcome]
        worked = True
        try:
            durable = any(job.durable for job in jobs)
            database = self.database()
            with database.transaction(write=write, durable=durable) as tx:
                if len(jobs) == 1:
                    outcomes = [(_query(tx, jobs[0]), None)]
                else:
                    outcomes = _together(database, tx, jobs)
        except BaseException as error:
            if isinstance(error, Conflict) and tries > 1:
                return self._run(write, jobs, tries - 1)
            outcomes, worked = [(None, error)] * len(jobs), not isinstance(error, StoreError)
        for job, outcome in zip(jobs, outcomes, strict=True):
            job.done(*outcome)
        return worked

    def close(self) -> None:
        """Closes the connections. A later query opens them again."""
        self._database.close()


def _too_slow(done: Done) -> None:
    done(None, StoreError(f"The store did not answer within {PATIENCE_SECONDS} s."))


def _query(tx: Tx, job: _Job) -> Any:
    if is_stale(job):
        raise too_slow()
    return job.query(tx, *job.args)


def _together(database: Database, tx: Tx, jobs: list[_Job]) -> list[_Outcome]:
    """An error undoes only its own job. A savepoint for each is dear, so that is the second try."""
    tx.run("SAVEPOINT jobs")
    try:
        outcomes: list[_Outcome] = [(_query(tx, job), None) for job in jobs]
    except Exception as error:
        try:
            tx.run("ROLLBACK TO SAVEPOINT jobs")
        except database.errors:  # The database has had to end the whole transaction.
            raise error from None
        if len(jobs) > 1:
            outcomes = [_together(database, tx, [job])[0] for job in jobs]
        elif isinstance(error, database.errors):
            outcomes = [(None, failure(database, error))]
        else:
            outcomes = [(None, error)]
    tx.run("RELEASE SAVEPOINT jobs")
    return outcomes


_stores: weakref.WeakSet[Store] = weakref.WeakSet()
_inherited: list[object] = []


def _reopen_all() -> None:
    for store in _stores:
        _inherited.append(store._database)  # Closing a parent's connection here would harm it.
        store._reset()


after_fork(_reopen_all)
