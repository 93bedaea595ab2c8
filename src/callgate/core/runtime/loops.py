"""What is kept once for each event loop, so that a call need not pay for its own."""

import asyncio
import math
import os
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from time import monotonic
from typing import Any

Alarm = Callable[[], object] | asyncio.Future[Any]
_ALARM_GRAIN = 0.002


class Overdue(Exception):
    """Our deadline passed. A tool's own TimeoutError is a crash like any other."""


class Mailbox:
    """Resolves futures from any thread, with one wake-up for all that arrive together."""

    def __init__(self, loop: asyncio.AbstractEventLoop, alarms: "Alarms") -> None:
        self._loop, self._alarms = loop, alarms
        self._letters: deque[tuple[asyncio.Future[Any], Any, BaseException | None]] = deque()
        self._rung = False

    def post(self, future: "asyncio.Future[Any]", value: Any, error: BaseException | None) -> None:
        self._letters.append((future, value, error))
        if asyncio._get_running_loop() is self._loop:
            self._deliver()
        elif not self._rung:
            self._rung = True
            with suppress(RuntimeError):  # The loop has closed, so nobody waits.
                self._loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        self._rung = False
        letters, alarms = self._letters, self._alarms.pending
        while letters:
            future, value, error = letters.popleft()
            alarms.pop(future, None)
            if future.done():
                continue
            if error is None:
                future.set_result(value)
            else:
                future.set_exception(ordinary(error))


def ordinary(error: BaseException) -> Exception:
    """A thread's error in a form that cannot end its waiter's loop, and that a future can hold."""
    if isinstance(error, Exception) and not isinstance(error, StopIteration):
        return error
    wrapped = RuntimeError(f"A thread raised {type(error).__name__}.")
    wrapped.__cause__ = error
    return wrapped


class Alarms:
    """One timer for all deadlines. Setting one is a dict entry; `asyncio.timeout` is 20x that."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self.pending: dict[Alarm, float] = {}
        self._next = math.inf
        self._timer: asyncio.TimerHandle | None = None

    def set(self, ring: Alarm, deadline: float) -> None:
        """Calls a function or fails a future at the deadline, unless it has left `pending`."""
        self.pending[ring] = deadline
        if deadline < self._next:
            self._arm(deadline)

    def _arm(self, deadline: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._next = deadline
        delay = max(deadline - monotonic(), _ALARM_GRAIN)
        self._timer = self._loop.call_later(delay, self._fire, context=Context())

    def _fire(self) -> None:
        now = monotonic()
        try:
            for ring in [ring for ring, deadline in self.pending.items() if deadline <= now]:
                if self.pending.pop(ring, None) is None:  # An earlier one has taken it away.
                    continue
                if callable(ring):
                    ring()
                elif not ring.done():
                    ring.set_exception(Overdue())
        finally:
            self._next = math.inf
            if self.pending:
                self._arm(min(self.pending.values()))


def call_on(loop: asyncio.AbstractEventLoop, callback: Callable[..., object], *args: Any) -> None:
    """Soon, from any thread, and with nobody's context variables. Not if the loop has closed."""
    is_here = asyncio._get_running_loop() is loop
    call_soon = loop.call_soon if is_here else loop.call_soon_threadsafe
    with suppress(RuntimeError):
        call_soon(callback, *args, context=Context())


class Bell:
    """Has a loop call `ring` while a socket is readable. Any thread may make or stop one.

    The loop gets a descriptor of its own, so the socket may be closed while the loop is blocked.
    """

    def __init__(
        self, loop: asyncio.AbstractEventLoop, socket: int, ring: Callable[[], None]
    ) -> None:
        self._loop, self._socket, self._ring = loop, os.dup(socket), ring
        weakref.finalize(self, os.close, self._socket)  # Once the loop has let go of the bell.
        call_on(loop, loop.add_reader, self._socket, self)

    def __call__(self) -> None:
        self._ring()

    def stop(self) -> None:
        call_on(self._loop, lambda: self._loop.remove_reader(self._socket))


class Local:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.alarms = Alarms(loop)
        self.mailbox = Mailbox(loop, self.alarms)
        self.unbroken: set[asyncio.Task[Any]] = set()
        """The tasks that `unbroken.start` has under way."""
        self.clean_ups: dict[asyncio.Task[Any], Callable[[], None]] = {}
        """Tasks whose callers have left, oldest first, each with how to end it (`apart.py`)."""
        self._tasks: set[asyncio.Task[Any]] = set()

    def keep(self, task: "asyncio.Task[Any]") -> None:
        """Holds a task that nobody awaits: the loop itself keeps only a weak reference."""
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


_locals: dict[asyncio.AbstractEventLoop, Local] = {}


def for_running_loop() -> Local:
    loop = asyncio.get_running_loop()
    if (local := _locals.get(loop)) is None:
        for closed in [each for each in list(_locals) if each.is_closed()]:
            _locals.pop(closed, None)
        local = _locals[loop] = Local(loop)
    return local
