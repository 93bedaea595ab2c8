"""A quicker way to PostgreSQL for routine steps, while a gate is busy.

On the ledger's line a batch changes thread twice, and its thread waits for facts and then for the
commit. Here the event loop rules on a batch with presumed facts (`store/presuming.py`), sends it
whole, and works on the next while the database works on that. It never waits for the database.

This file only chooses the way, and keeps each caller's steps in order. Whatever does not commit
here goes to the line, and any trouble closes the express for a while.
"""

import math
import threading
import time
from asyncio import AbstractEventLoop
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from time import monotonic
from typing import NamedTuple

from callgate.core.calls.steps import Step, Unsure, is_routine, needs_a_flush
from callgate.core.runtime.loops import Bell, call_on
from callgate.core.runtime.threads import pool
from callgate.core.values.errors import StoreError
from callgate.store import Store, Tx
from callgate.store.database import ARRIVAL_SECONDS, Conveyor
from callgate.store.lines import Line

Rule = Callable[[Tx, list[Step]], Callable[[], None]]
_Whose = tuple[str, ...]
_BUSY_STEPS = 32
"""So many routine steps within a second open it."""
_IDLE_SECONDS = 1
_LEAST_REST_SECONDS, _MOST_REST_SECONDS = 0.25, 60.0
_WORTHWHILE_STEPS = 1000
"""After trouble that came sooner than this the rest doubles, since the server logs each time."""
_TICK_SECONDS = 0.02
_LEAST_BATCH, _MOST_BATCH = 4, 128
_STEP_SECONDS = 0.0001
"""About how long this process and the database, together, work on one step."""
_MOST_SENT = 3
_MOST_LINED = 256


def _whose(step: Step) -> _Whose:
    return step.target[1:]


class Express:
    """Opens a spell when the gate is busy, and rests for longer each time that one soon fails."""

    def __init__(self, store: Store, line: Line[Step], rule: Rule) -> None:
        self._store, self._line, self._rule = store, line, rule
        self._spell: _Spell | None = None
        self._minder = threading.Lock()
        """Held while a thread opens, minds or ends a spell."""
        self._steps, self._counted_since = 0, 0.0
        self._rest_seconds, self._rests_until = _LEAST_REST_SECONDS, 0.0

    def put(self, step: Step) -> None:
        spell = self._spell
        if spell is not None:
            return spell.put(step)
        self._line.put(step)
        if step.loop is not None and step.since > self._rests_until and is_routine(step):
            if step.since > self._counted_since + 1:
                self._steps, self._counted_since = 0, step.since
            self._steps += 1
            if self._steps >= _BUSY_STEPS and self._minder.acquire(blocking=False):
                loop = step.loop
                pool.submit(lambda: self._mind(loop))

    def close(self) -> None:
        """What it has in hand still ends."""
        self._rests_until = monotonic() + 1

    def is_idle(self) -> bool:
        return not self._minder.locked() and self._line.is_idle()

    def _mind(self, loop: AbstractEventLoop) -> None:
        carried, had_trouble = 0, True
        try:
            with suppress(StoreError, OSError), self._store.database().conveyor() as conveyor:
                spell = self._spell = _Spell(conveyor, loop, self._line, self._rule)
                spell.mind(must_close=lambda: monotonic() < self._rests_until)
                carried, had_trouble = spell.carried, spell.had_trouble
        finally:
            if carried >= _WORTHWHILE_STEPS:
                self._rest_seconds = _LEAST_REST_SECONDS
            if had_trouble:
                self._rests_until = monotonic() + self._rest_seconds
                self._rest_seconds = min(2 * self._rest_seconds, _MOST_REST_SECONDS)
            self._spell, self._steps = None, 0
            self._minder.release()


class _Batch(NamedTuple):
    steps: list[Step]
    answer: Callable[[], None]


class _Spell:
    """The express from its opening to its closing, on one connection and for one event loop."""

    def __init__(
        self, conveyor: Conveyor, loop: AbstractEventLoop, line: Line[Step], rule: Rule
    ) -> None:
        self._conveyor, self._loop, self._line, self._rule = conveyor, loop, line, rule
        self._guard = threading.RLock()
        self._waiting: list[Step] = []
        self._sent: deque[_Batch] = deque()
        self._aboard: dict[_Whose, int] = {}
        """How many steps of each caller are waiting or sent."""
        self._behind: dict[_Whose, list[Step]] = {}
        """Steps for the line, which must not overtake those."""
        self._count = self._crowd = 0
        """How many steps are aboard, and the most that lately were."""
        self._may_send = self._is_called = self.had_trouble = False
        self.carried = 0
        self._is_open = True
        self._lost: StoreError | None = None
        self._opened = self._last_used = monotonic()
        with self._guard:
            self._bell = Bell(loop, conveyor.socket, self._hear)

    def put(self, step: Step) -> None:
        whose = _whose(step)
        with self._guard:
            if whose in self._behind:
                self._behind[whose].append(step)
            elif self._may_board(step, whose):
                self._board(step, whose)
            elif whose in self._aboard:
                self._behind[whose] = [step]
            else:
                self._line.put(step)

    def _may_board(self, step: Step, whose: _Whose) -> bool:
        if not (self._is_open and step.loop is self._loop and is_routine(step)):
            return False
        if self._line.is_idle():
            return True
        # Nothing is sent until those from before the opening have ended, so they do not count.
        since = -math.inf if self._may_send else self._opened
        lined = self._line.jobs(_MOST_LINED)
        return len(lined) < _MOST_LINED and not any(
            each.target.caller == step.target.caller and each.since >= since for each in lined
        )

    def _board(self, step: Step, whose: _Whose) -> None:
        self._waiting.append(step)
        self._aboard[whose] = self._aboard.get(whose, 0) + 1
        self._count += 1
        self._crowd, self._last_used = max(self._crowd, self._count), step.since
        if self._is_batch_full():
            Context().run(self._send)
        elif not self._sent:
            self._send_soon()

    def _is_batch_full(self) -> bool:
        """Two halves keep both us and the database at work, if that gains more than a flush."""
        half = max(self._crowd // 2, _LEAST_BATCH)
        gains = half * _STEP_SECONDS > self._conveyor.flush_seconds
        return len(self._waiting) >= (min(half, _MOST_BATCH) if gains else _MOST_BATCH)

    def _send_soon(self) -> None:
        """After the tasks that are ready now, whose steps can then share the batch."""
        if not self._is_called:
            self._is_called = True
            call_on(self._loop, self._send_if_due)

    def _send_if_due(self) -> None:
        with self._guard:
            self._is_called = False
            if self._waiting and not self._sent:
                self._send()
            while self._is_batch_full() and self._send():
                pass

    def _send(self) -> bool:
        if not self._may_send or len(self._sent) >= _MOST_SENT:
            return False
        steps = self._waiting[:_MOST_BATCH]
        try:
            tx = self._conveyor.begin(durable=any(map(needs_a_flush, steps)))
            answer = self._rule(tx, steps)
            self._conveyor.send(tx)
        except Exception:  # If it is a fault of these steps, the line will meet it and say so.
            self._close(trouble=True)
            return False
        self._sent.append(_Batch(steps, answer))
        del self._waiting[:_MOST_BATCH]
        self._send_the_rest_soon()
        return True

    def _send_the_rest_soon(self) -> None:
        if self._conveyor.has_unsent:
            call_on(self._loop, self._loop.call_later, 0.001, self._hear)

    def _hear(self) -> None:
        """Answers the batches that have committed, and gives the line those that have not."""
        committed = []
        with self._guard:
            if self._lost is not None or not (self._is_open or self._sent):
                return
            try:
                outcomes = self._conveyor.outcomes()
            except StoreError as error:
                self._lost = error
                self._bell.stop()
                return self._close(trouble=True)
            for has_committed in outcomes:
                batch = self._sent.popleft()
                if has_committed:
                    committed.append(batch)
                    self.carried += len(batch.steps)
                else:
                    self._line_up(batch.steps)
                self._alight(batch.steps)
            if not all(outcomes):
                self._close(trouble=True)
            self._send_the_rest_soon()
        for batch in committed:
            batch.answer()
        if self._waiting:
            self._send_soon()

    def _line_up(self, steps: list[Step]) -> None:
        for step in steps:
            step.is_committing = False
            self._line.put(step)

    def _alight(self, steps: list[Step]) -> None:
        self._count -= len(steps)
        for whose in map(_whose, steps):
            self._aboard[whose] -= 1
            if not self._aboard[whose]:
                del self._aboard[whose]
                self._line_up(self._behind.pop(whose, []))

    def _close(self, *, trouble: bool) -> None:
        """Steps that were not sent go to the line, each after its caller's that were."""
        self._is_open = self._may_send = False
        self.had_trouble |= trouble
        waiting, self._waiting = self._waiting, []
        for step in reversed(waiting):
            self._behind.setdefault(_whose(step), []).insert(0, step)
        self._alight(waiting)

    def mind(self, must_close: Callable[[], bool]) -> None:
        """On a thread, until it has closed: stands in for a loop that is blocked or has ended."""
        while not self._takes_over():
            time.sleep(0.001)
        while self._lost is None and (self._is_open or self._sent):
            self._send_if_due()
            time.sleep(_TICK_SECONDS)
            self._hear()
            with self._guard:
                self._crowd, now = self._count, monotonic()
                oldest = self._sent[0].steps if self._sent else self._waiting
                if oldest and oldest[0].since + ARRIVAL_SECONDS < now:
                    self._close(trouble=True)
                elif self._last_used + _IDLE_SECONDS < now or must_close():
                    self._close(trouble=False)
        if self._lost is None:
            self._bell.stop()
        else:
            self._give_up(self._lost)
        del self._bell  # It refers back to this spell, and holds a descriptor.

    def _takes_over(self) -> bool:
        """Begins to send, if the steps from before the opening have all ended."""
        with self._guard:
            if any(step.since < self._opened for step in self._line.jobs()):
                return False
            self._may_send = self._is_open
            return True

    def _give_up(self, error: StoreError) -> None:
        # From then on none of them can begin, so whoever asks the store next learns the truth.
        time.sleep(ARRIVAL_SECONDS if self._sent else 0)
        with self._guard:
            steps = [step for batch in self._sent for step in batch.steps]
            self._sent.clear()
            self._alight(steps)
        for step in steps:
            step.done(None, Unsure(error))
