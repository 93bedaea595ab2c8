"""Blocking work, off the event loop.

One pool serves every gate. It grows while work waits, so a blocked thread delays nobody, and its
threads are daemons, so a hung one cannot block exit. A `Lane` caps one tool's share of it.
"""

import asyncio
import logging
import math
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextvars import Context, copy_context
from time import monotonic
from typing import Any, Protocol, TypeVar

import msgspec

from callgate.core.runtime.loops import Local, Overdue, for_running_loop, ordinary
from callgate.core.values.errors import Limited

T = TypeVar("T")
_IDLE_SECONDS = 30
_LANE_BACKLOG = 10_000
HEARS_CTRL_C_SECONDS = 0.1
"""The longest spell to wait for. A Ctrl-C just before one, or on another thread, ends no wait."""
log = logging.getLogger("callgate")


class _Pool:
    """Wakes one thread at a time, and each wakes the next only if work still waits.

    A burst of quick jobs is thus done by one thread, which saves a context switch for each.
    """

    def __init__(self) -> None:
        self._jobs: deque[Callable[[], object]] = deque()
        self._idle: list[threading.Lock] = []
        self._guard = threading.Lock()
        self._waking = False

    def submit(self, job: Callable[[], object]) -> None:
        self._jobs.append(job)
        if not self._waking:
            self._wake()

    def _wake(self) -> None:
        with self._guard:
            if self._waking:
                return
            self._waking = True
            if self._idle:
                self._idle.pop().release()
                return
        try:
            threading.Thread(target=self._work, name="callgate-worker", daemon=True).start()
        except RuntimeError:
            self._waking = False
            log.exception("No new thread could start; work waits for a busy one.")

    def _work(self) -> None:
        bell = threading.Lock()
        bell.acquire()
        while True:
            self._waking = False
            self._drain()
            with self._guard:
                self._idle.append(bell)
            if not bell.acquire(timeout=_IDLE_SECONDS):
                with self._guard:
                    if bell in self._idle:
                        self._idle.remove(bell)
                        return
                bell.acquire()

    def _drain(self) -> None:
        jobs = self._jobs
        while jobs:
            try:
                job = jobs.popleft()
            except IndexError:
                return
            if jobs and not self._waking:
                self._wake()
            job()


pool = _Pool()


def after_fork(reset: Callable[[], object]) -> None:
    """Threads do not survive a fork, so whatever counts on them starts afresh in the child."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


after_fork(lambda: _Pool.__init__(pool))


class Job(Protocol):
    def __call__(self) -> None: ...
    def abandoned(self) -> bool: ...


class Lane:
    """At most `width` threads for one tool. Its other jobs wait here, not in the pool."""

    __slots__ = ("__weakref__", "_free", "_waiting", "_width")

    def __init__(self, width: int) -> None:
        self._width = width
        self._reset()
        _lanes.add(self)

    def _reset(self) -> None:
        self._free = [None] * self._width  # Tokens: a list's pop and append need no lock.
        self._waiting: deque[Job] = deque()

    def submit(self, job: Job) -> None:
        if not self._free and len(self._waiting) >= _LANE_BACKLOG:
            self._drop_abandoned()
        self._waiting.append(job)
        if self._free:
            pool.submit(self._drain)

    def _drain(self) -> None:
        while self._waiting:
            try:
                self._free.pop()
            except IndexError:
                return  # Whoever holds a token looks again after returning it.
            try:
                job = self._waiting.popleft()
            except IndexError:
                pass
            else:
                job()
            finally:
                self._free.append(None)

    def _drop_abandoned(self) -> None:
        while self._waiting and self._waiting[0].abandoned():
            if not (job := self._waiting.popleft()).abandoned():
                self._waiting.appendleft(job)  # A thread took the one that was looked at.
        if len(self._waiting) >= _LANE_BACKLOG:
            raise Limited("Too many calls are waiting for this tool. Try again shortly.")


# What waits at a fork is the parent's to run. A write would otherwise run in both processes.
_lanes: weakref.WeakSet[Lane] = weakref.WeakSet()
after_fork(lambda: [each._reset() for each in _lanes])  # type: ignore[func-returns-value]


class _Awaited(msgspec.Struct, eq=False):
    """A function call whose outcome goes back to the loop that made it."""

    local: Local
    future: "asyncio.Future[Any]"
    context: Context
    function: Callable[..., Any]
    args: tuple[Any, ...]

    def abandoned(self) -> bool:
        return self.future.done()

    def __call__(self) -> None:
        try:
            if not self.future.done():
                value = self.context.run(self.function, *self.args)
                self.local.mailbox.post(self.future, value, None)
        except BaseException as error:
            self.local.mailbox.post(self.future, None, error)


def in_thread(
    function: Callable[..., T], *args: Any, lane: Lane | None = None, deadline: float | None = None
) -> "asyncio.Future[T]":
    """Runs `function` on a thread, with the current context variables.

    At the deadline the future raises Overdue. The thread cannot be stopped, and runs on.
    """
    local = for_running_loop()
    future: asyncio.Future[T] = asyncio.Future(loop=local.loop)
    (lane or pool).submit(_Awaited(local, future, copy_context(), function, args))
    if deadline is not None:
        local.alarms.set(future, deadline)
    return future


class _Waited(msgspec.Struct, eq=False):
    """A function call whose outcome goes back to a thread that waits for `finished`."""

    finished: "threading.Lock"
    context: Context
    function: Callable[..., Any]
    args: tuple[Any, ...]
    value: Any = None
    error: Exception | None = None
    given_up: bool = False

    def abandoned(self) -> bool:
        return self.given_up

    def __call__(self) -> None:
        try:
            if not self.given_up:
                self.value = self.context.run(self.function, *self.args)
        except BaseException as error:
            self.error = ordinary(error)
        self.finished.release()


def wait_for_lock(lock: threading.Lock, deadline: float = math.inf) -> None:
    """Acquires it, or raises Overdue."""
    while not lock.acquire(timeout=min(max(deadline - monotonic(), 0), HEARS_CTRL_C_SECONDS)):
        if monotonic() >= deadline:
            raise Overdue


def wait_for_thread(function: Callable[..., T], *args: Any, lane: Lane, deadline: float) -> T:
    """`in_thread` for a caller with no event loop."""
    job = _Waited(threading.Lock(), copy_context(), function, args)
    job.finished.acquire()
    lane.submit(job)
    try:
        wait_for_lock(job.finished, deadline)
    finally:
        job.given_up = True
    if job.error:
        raise job.error
    return job.value  # type: ignore[no-any-return]
