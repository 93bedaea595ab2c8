"""Keeps watch over the attempts that one gate has under way in this process.

An attempt belongs to no caller and to no event loop's timer: a client may go away and a loop may
end, and the outcome is still stored. So one thread gives every attempt the time, and tells other
processes that this one is alive while any attempt is slow.
"""

import asyncio
import atexit
import threading
import time
import weakref
from itertools import count
from time import monotonic
from typing import Protocol

from callgate.core.calls.explaining import report
from callgate.core.calls.ledger import Ledger
from callgate.core.runtime.threads import after_fork
from callgate.core.tickets.facts import ALIVE_SECONDS
from callgate.core.values.errors import Limited
from callgate.store import Store, policy

BEAT_SECONDS = 0.5
_TICK_SECONDS = 0.02
_MOST_ATTEMPTS = 10_000


class Watched(Protocol):
    began: float

    def tick(self, now: float) -> None: ...

    async def wait(self) -> object:
        """Until it has ended, or is in doubt."""

    def is_under_way(self) -> bool:
        """Whether it is a write that may still end in time, if the process lasts."""

    def is_unrecorded(self) -> bool: ...

    def is_called_off(self) -> bool:
        """Whether it is certain that it will never call its function."""

    def may_be_recorded_in_time(self) -> bool:
        """Whether it has ended, is not stored yet, and is still within its deadline."""

    def log_outcome(self) -> None:
        """For whoever will have to settle it, if its outcome is about to be lost."""


class Watch:
    def __init__(self, store: Store, ledger: Ledger) -> None:
        self._store, self._ledger = store, ledger
        self._numbers = count()
        self._reset()
        _watches.add(self)

    def _reset(self) -> None:
        self.active: dict[str, Watched] = {}
        self._guard = threading.Lock()
        self._is_awake = False

    def new_name(self) -> str:
        return f"{self._ledger.runner}.{next(self._numbers)}"

    def add(self, name: str, attempt: Watched) -> None:
        if len(self.active) >= _MOST_ATTEMPTS:
            raise Limited("Too many writes are in progress. Try again shortly.")
        with self._guard:
            if not self._is_awake:
                threading.Thread(target=self._work, name="callgate-watch", daemon=True).start()
                self._is_awake = True
            self.active[name] = attempt

    async def drain(self) -> None:
        """Waits for each attempt to end and, through an outage, to be stored: to its deadline."""
        for name, attempt in list(self.active.items()):
            await attempt.wait()
            while name in self.active and attempt.may_be_recorded_in_time():
                await asyncio.sleep(_TICK_SECONDS)

    def _work(self) -> None:
        next_beat = 0.0
        while True:
            time.sleep(_TICK_SECONDS)
            with self._guard:
                attempts = list(self.active.values())
                if not attempts:
                    self._is_awake = False
                    return
            now = monotonic()
            if now >= next_beat and now >= attempts[0].began + BEAT_SECONDS:
                next_beat = now + BEAT_SECONDS
                alive = self._ledger.runner, ALIVE_SECONDS
                self._store.submit(policy.say_alive, *alive, durable=False)
            for attempt in attempts:
                try:
                    attempt.tick(monotonic())
                except Exception as error:  # The others still need their deadlines noticed.
                    report(error, "Watching a write")


_watches: weakref.WeakSet[Watch] = weakref.WeakSet()
after_fork(lambda: [each._reset() for each in _watches])  # type: ignore[func-returns-value]


@atexit.register
def _end_before_exit() -> None:
    """Our threads are daemons, so a normal exit would otherwise stop a write halfway."""

    def active() -> list[Watched]:
        return [each for watch in list(_watches) for each in list(watch.active.values())]

    while any(each.is_under_way() for each in active()):
        time.sleep(0.005)
    give_up = monotonic() + 2
    while monotonic() < give_up and any(each.is_unrecorded() for each in active()):
        time.sleep(0.005)
    for each in active():
        each.log_outcome()
