"""A quicker way to PostgreSQL for routine steps, while a gate is busy.

On the ledger's line a batch changes thread twice, and its thread waits for facts and then for the
commit. Here the event loop rules on a batch with presumed facts (`store/presuming.py`), sends it
whole, and works on the next while the database works on that. It never waits for the database.

A step leaves here once, in one of three ways. If its own transaction committed, it is answered. If
that was undone or never sent, it goes to the line. If nobody can tell, it is told `Unsure`.
Ctrl-C can cut an answer off, and `attempt.py` then asks again.
"""

import math
import threading
import time
from asyncio import AbstractEventLoop
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from time import monotonic
from typing import Any, NamedTuple

from callgate.core.calls.steps import RecentCalls, Step, Unsure, is_routine, needs_a_flush
from callgate.core.runtime.blocking import has_loop
from callgate.core.runtime.loops import Bell, call_on
from callgate.core.runtime.threads import pool
from callgate.core.values.errors import StoreError
from callgate.store import Store, Tx
from callgate.store.database import ARRIVAL_SECONDS, Conveyor
from callgate.store.lines import Line, is_long

Rule = Callable[[Tx, list[Step]], Callable[[], None]]
_Caller = tuple[str, ...]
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
_MOST_SEARCHED = 256


def _caller_of(step: Step) -> _Caller:
    return step.target[1:]


class Express:
    """Has a sender while the gate is busy. Any trouble closes that, and a rest follows."""

    def __init__(self, store: Store, line: Line[Step], rule: Rule) -> None:
        self._store, self._line, self._rule = store, line, rule
        self._sender: _Sender | None = None
        self._recent = RecentCalls()
        self._in_use = threading.Lock()
        """Held from before a sender is made until its connection has been given back."""
        self._steps, self._counted_since = 0, 0.0
        self._rest_seconds, self._rests_until = _LEAST_REST_SECONDS, 0.0

    def put(self, step: Step) -> None:
        self._recent.mark_if_retry(step)
        sender = self._sender
        if sender is not None:
            return sender.put(step)
        self._line.put(step)
        if step.loop is not None and step.since > self._rests_until and is_routine(step):
            if step.since > self._counted_since + 1:
                self._steps, self._counted_since = 0, step.since
            self._steps += 1
            if self._steps >= _BUSY_STEPS and self._in_use.acquire(blocking=False):
                loop = step.loop
                pool.submit(lambda: self._open_for(loop))

    def close(self) -> None:
        """What it has in hand still ends."""
        self._rests_until = monotonic() + 1

    def is_idle(self) -> bool:
        return not self._in_use.locked() and self._line.is_idle()

    def is_behind(self) -> bool:
        sender = self._sender
        return self._line.is_behind() or (sender is not None and sender.is_behind())

    def _open_for(self, loop: AbstractEventLoop) -> None:
        committed, had_trouble = 0, True
        try:
            with suppress(StoreError, OSError), self._store.database().conveyor() as conveyor:
                sender = self._sender = _Sender(conveyor, loop, self._line, self._rule)
                sender.watch(must_close=lambda: monotonic() < self._rests_until)
                committed, had_trouble = sender.committed, sender.had_trouble
        finally:
            if committed >= _WORTHWHILE_STEPS:
                self._rest_seconds = _LEAST_REST_SECONDS
            if had_trouble:
                self._rests_until = monotonic() + self._rest_seconds
                self._rest_seconds = min(2 * self._rest_seconds, _MOST_REST_SECONDS)
            self._sender, self._steps = None, 0
            self._in_use.release()


class _Batch(NamedTuple):
    steps: list[Step]
    answer: Callable[[], None]


class _Sender:
    """Serves one event loop on one connection.

    A caller's steps keep their order, since they are never both here and on the line.
    """

    def __init__(
        self, conveyor: Conveyor, loop: AbstractEventLoop, line: Line[Step], rule: Rule
    ) -> None:
        self._conveyor, self._loop, self._line, self._rule = conveyor, loop, line, rule
        self._guard = threading.RLock()
        self._held: dict[Step, None] = {}
        """Every step that has not left, oldest first. Each is also in one of the next three."""
        self._unsent: list[Step] = []
        self._sent: dict[Tx, _Batch] = {}
        self._deferred: dict[_Caller, list[Step]] = {}
        """Steps for the line, which wait until their caller has none unsent or sent."""
        self._counts: dict[_Caller, int] = {}
        """Of each caller's steps, how many are unsent or sent."""
        self._peak = 0
        """The most steps that were held at once in this tick."""
        self._is_open, self._may_send = True, False
        self._will_send = self._will_flush = False
        self._lost: StoreError | None = None
        """Why no more can be learnt of what was sent."""
        self._opened = self._last_used = monotonic()
        self.committed, self.had_trouble = 0, False
        self._bell = Bell(loop, conveyor.socket, self._receive)

    def _guarded(self, work: Callable[..., Any], *args: Any) -> Any:
        """Ctrl-C can cut the work anywhere. After that, only `_held` is to be trusted."""
        with self._guard:
            try:
                return work(*args)
            except BaseException:
                self._lost = self._lost or StoreError("The process was interrupted.")
                raise

    # Taking steps.

    def put(self, step: Step) -> None:
        self._guarded(self._put, step)

    def _put(self, step: Step) -> None:
        caller = _caller_of(step)
        if caller not in self._deferred and self._can_take(step):
            self._held[step] = None
            self._counts[caller] = self._counts.get(caller, 0) + 1
            self._unsent.append(step)
            self._peak, self._last_used = max(self._peak, len(self._held)), step.since
            is_alone = self._peak == 1 and has_loop()  # Then waiting for others would be in vain.
            if is_alone or self._has_a_full_batch():
                Context().run(self._send)
            elif not self._sent:
                self._send_soon()
        elif caller in self._counts:
            self._held[step] = None
            self._deferred.setdefault(caller, []).append(step)
        else:
            self._line.put(step)

    def _can_take(self, step: Step) -> bool:
        if self._lost or not (self._is_open and step.loop is self._loop and is_routine(step)):
            return False
        if self._line.is_idle():
            return True
        # Sending begins only once the steps from before the opening have left the line.
        since = -math.inf if self._may_send else self._opened
        lined = self._line.jobs(_MOST_SEARCHED)
        return len(lined) < _MOST_SEARCHED and not any(
            each.target.caller == step.target.caller and each.since >= since for each in lined
        )

    def is_behind(self) -> bool:
        with self._guard:
            return is_long(self._held)

    # Sending.

    def _has_a_full_batch(self) -> bool:
        """Half of the steps are a batch, so the database works on one half and we on the other.

        That costs a second flush. On a slow disk it costs more than it saves.
        """
        half = max(self._peak // 2, _LEAST_BATCH)
        gains = half * _STEP_SECONDS > self._conveyor.flush_seconds
        return len(self._unsent) >= (min(half, _MOST_BATCH) if gains else _MOST_BATCH)

    def _send_soon(self) -> None:
        """After the tasks that are ready now, whose steps can then share the batch."""
        if not self._will_send:
            self._will_send = True
            call_on(self._loop, self._guarded, self._send_what_is_due)

    def _send_what_is_due(self) -> None:
        self._will_send = False
        if self._unsent and not self._sent:
            self._send()
        while self._has_a_full_batch() and self._send():
            pass

    def _send(self) -> bool:
        if self._lost or not self._may_send or len(self._sent) >= _MOST_SENT:
            return False
        first = self._unsent[:_MOST_BATCH]
        steps = [step for step in first if not step.is_withdrawn]
        if steps and not self._send_as_one(steps):
            self._close(trouble=True)
            return False
        del self._unsent[:_MOST_BATCH]
        if len(steps) < len(first):
            withdrawn = [step for step in first if step.is_withdrawn]
            self._give_to_the_line(withdrawn)
            self._count_out(withdrawn)
        self._flush_soon()
        return True

    def _send_as_one(self, steps: list[Step]) -> bool:
        """False if nothing was sent. If that is the steps' fault, the line will meet it too."""
        try:
            tx = self._conveyor.begin(durable=any(map(needs_a_flush, steps)))
            self._sent[tx] = _Batch(steps, self._rule(tx, steps))
        except Exception:
            return False
        if not self._conveyor.send(tx):
            del self._sent[tx]
        return tx in self._sent

    def _flush_soon(self) -> None:
        if self._conveyor.has_unsent and not self._will_flush:
            self._will_flush = True
            call_on(self._loop, self._loop.call_later, 0.001, self._flush)

    def _flush(self) -> None:
        self._will_flush = False
        self._receive()

    # Receiving.

    def _receive(self) -> None:
        for batch in self._guarded(self._take_outcomes):
            batch.answer()
        if self._unsent:
            self._send_soon()

    def _take_outcomes(self) -> list[_Batch]:
        """Gives the batches that have committed."""
        if self._lost or not (self._is_open or self._sent):
            return []
        try:
            outcomes = self._conveyor.outcomes()
        except StoreError as error:
            self._lost = error
            self._close(trouble=True)
            return []
        committed = []
        for tx, has_committed in outcomes:
            batch = self._sent.pop(tx)
            if has_committed:
                committed.append(batch)
                self.committed += len(batch.steps)
                for step in batch.steps:
                    del self._held[step]
            else:
                self._give_to_the_line(batch.steps)
            self._count_out(batch.steps)
        if len(committed) < len(outcomes):
            self._close(trouble=True)
        self._flush_soon()
        return committed

    def _give_to_the_line(self, steps: list[Step]) -> None:
        for step in steps:
            del self._held[step]
            step.is_committing = False
            self._line.put(step)

    def _count_out(self, steps: list[Step]) -> None:
        for caller in map(_caller_of, steps):
            self._counts[caller] -= 1
            if not self._counts[caller]:
                del self._counts[caller]
                self._give_to_the_line(self._deferred.pop(caller, []))

    # Opening and closing.

    def _close(self, *, trouble: bool) -> None:
        """Steps that were not sent go to the line, each after its caller's that were."""
        self._is_open = self._may_send = False
        self.had_trouble |= trouble
        unsent, self._unsent = self._unsent, []
        for step in reversed(unsent):
            step.is_committing = False
            self._deferred.setdefault(_caller_of(step), []).insert(0, step)
        self._count_out(unsent)

    def watch(self, must_close: Callable[[], bool]) -> None:
        """On a thread, until it has closed: stands in for a loop that is blocked or has ended."""
        try:
            while not self._guarded(self._begin_to_send):
                time.sleep(0.001)
            while not self._lost and (self._is_open or self._sent):
                self._guarded(self._send_what_is_due)
                time.sleep(_TICK_SECONDS)
                self._receive()
                self._guarded(self._close_if_due, must_close())
        finally:
            self._bell.stop()
            del self._bell  # It refers back to this sender, and holds a descriptor.
            if self._lost or self._held:
                self._give_up()

    def _begin_to_send(self) -> bool:
        if any(step.since < self._opened for step in self._line.jobs()):
            return False
        self._may_send = self._is_open
        return True

    def _close_if_due(self, must_close: bool) -> None:
        self._peak, now = len(self._held), monotonic()
        if self._lost:
            return
        if self._held and next(iter(self._held)).since + ARRIVAL_SECONDS < now:
            self._close(trouble=True)
        elif must_close or self._last_used + _IDLE_SECONDS < now:
            self._close(trouble=False)

    def _give_up(self) -> None:
        with self._guard:
            error = self._lost = self._lost or StoreError("The process was interrupted.")
            self.had_trouble = True
        if self._held:  # After this none can begin, so whoever asks the store learns the truth.
            time.sleep(ARRIVAL_SECONDS)
        with self._guard:
            self._counts.clear()
            unsure = [step for step in self._held if step.is_committing]
            self._give_to_the_line([step for step in self._held if not step.is_committing])
            self._held.clear()
        for step in unsure:
            step.done(None, Unsure(error))
