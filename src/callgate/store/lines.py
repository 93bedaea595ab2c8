"""A bounded line of work for the database, served in batches by a few threads."""

import threading
from collections import deque
from collections.abc import Callable, Collection
from itertools import chain, islice
from time import monotonic
from typing import Any, Generic, Protocol, TypeVar

from callgate.core.runtime.threads import pool
from callgate.core.values.errors import StoreError

Done = Callable[[Any, BaseException | None], object]
"""Takes a job's value or its error, on a thread."""
PATIENCE_SECONDS = 5
_BACKLOG = 4096
_LONG_LINE, _LONG_WAIT_SECONDS = 64, 1
STALL_SECONDS = 2.5


class Job(Protocol):
    @property
    def done(self) -> Done: ...

    @property
    def since(self) -> float:
        """When it joined the line, on the monotonic clock."""


J = TypeVar("J", bound=Job)


def is_stale(job: Job) -> bool:
    return job.since + PATIENCE_SECONDS < monotonic()


def is_long(jobs: Collection[Job]) -> bool:
    """Whether many wait, and the first of them has waited long."""
    return len(jobs) >= _LONG_LINE and monotonic() - next(iter(jobs)).since > _LONG_WAIT_SECONDS


def too_slow() -> StoreError:
    return StoreError("The store cannot keep up.")


class Line(Generic[J]):
    """`run` takes up to `batch` jobs at once, and says whether the database did its part."""

    def __init__(self, width: int, batch: int, run: Callable[[list[J]], bool]) -> None:
        self._width = self._free = width
        self._batch, self._run = batch, run
        self._stalled = False
        self._jobs: deque[J] = deque()
        self._in_hand: list[list[J]] = []
        self._guard = threading.Lock()

    def is_behind(self) -> bool:
        """Whether a long line has waited long, or the database hung and a job is trying it."""
        if len(self._jobs) < _LONG_LINE:
            return self._stalled and self._free < self._width
        with self._guard:
            return is_long(self._jobs)

    def is_idle(self) -> bool:
        return self._free == self._width

    def jobs(self, most: int | None = None) -> list[J]:
        """Those that have not ended, oldest first."""
        with self._guard:
            return list(islice(chain(*self._in_hand, self._jobs), most))

    def put(self, job: J) -> None:
        with self._guard:
            turned_away = []
            while self._jobs and is_stale(self._jobs[0]):
                turned_away.append(self._jobs.popleft())
            if len(self._jobs) >= _BACKLOG:
                turned_away.append(job)
            else:
                self._jobs.append(job)
                if self._free:
                    self._free -= 1
                    pool.submit(self._drain)
        for each in turned_away:
            each.done(None, too_slow())

    def _drain(self) -> None:
        while True:
            with self._guard:
                jobs = [self._jobs.popleft() for _ in range(min(self._batch, len(self._jobs)))]
                if not jobs:
                    self._free += 1
                    return
                self._in_hand.append(jobs)
            began = monotonic()
            self._stalled = not self._run(jobs) and monotonic() - began > STALL_SECONDS
            with self._guard:
                self._in_hand = [each for each in self._in_hand if each is not jobs]
