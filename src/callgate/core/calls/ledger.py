"""Puts events to tickets, and commits what `tickets/life.py` makes of them.

Events that wait together share one transaction, and so one flush to disk. The transaction first
takes a lock on each caller and on each write lock that it concerns, so across all processes one
caller's events happen one at a time. In this process they also keep their order.

A thread makes the transactions, and waits for the store. When the gate is busy, `express.py` sends
routine ones that need no wait. Both have them filled by `_rule`.
"""

import asyncio
import os
import threading
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from time import monotonic

from callgate.core.calls.chaining import Chainer
from callgate.core.calls.explaining import report
from callgate.core.calls.express import Express
from callgate.core.calls.steps import Event, Step, Unsure, foresee, needs_a_flush
from callgate.core.runtime.loops import for_running_loop
from callgate.core.runtime.threads import after_fork
from callgate.core.tickets import events, life
from callgate.core.tickets.events import Answer, CallEvent, TicketEvent
from callgate.core.tickets.ticket import Ticket
from callgate.core.values.caller import Caller
from callgate.core.values.errors import NotFound, Refusal, StoreError
from callgate.core.values.keys import fresh
from callgate.core.values.limits import Limits
from callgate.store import Store, Tx
from callgate.store.books import Books, Wanted, guard_of
from callgate.store.database import Declined
from callgate.store.lines import PATIENCE_SECONDS, Done, Line, is_stale, too_slow
from callgate.store.ticket_rows import Owned, turn_key

_BATCH = 128
_WRITE_AHEAD_AFTER = (4, 8, 16, 32, 64)
"""After so many steps of a batch, the database is given their rows while the rest are decided.

The parts can grow, since the database takes longer over each than we do.
"""


class _Withdrawn(Exception):
    """Undoes a transaction, since someone has been told that one of its steps will not happen."""


def target_of(caller: Caller, ticket_id: str) -> Owned:
    return Owned(ticket_id, caller.tenant or "", caller.id)


class Ledger:
    def __init__(
        self,
        gate: str,
        store: Store,
        limits: Limits,
        operator: str,
        outdate: Callable[[str | None, Iterable[str]], None],
    ) -> None:
        self._gate, self._store, self._limits, self._operator = gate, store, limits, operator
        self._outdate = outdate
        self.in_commit: list[Callable[[Tx, Ticket, str], None]] = []
        """Given a ticket's news in the transaction that makes it, which may yet be undone."""
        self.after_commit: list[Callable[[Ticket], None]] = []
        """Called once for each ticket that was opened or moved, on any thread. Never block."""
        self.on_ending: Callable[[events.Audit], None] = lambda record: None
        """Called in the same way, once for each call, with the record of how it ended."""
        self.chain = Chainer(gate, store, limits)
        self._reset()
        _ledgers.add(self)

    def _reset(self) -> None:
        self.runner = fresh()
        """Names this gate in this process. Its attempts' names begin with it."""
        self._withdraw_or_commit = threading.Lock()
        """Held to mark a step as either, so that none is both."""
        self._line = Line(1, _BATCH, self._run)
        """One writer. Two would halve each batch, which is slower even with a distant database."""
        self._express = None
        if self._store.is_postgres and os.name == "posix":  # Windows' loop cannot watch a socket.
            self._express = Express(self._store, self._line, self._rule)

    def admit(self) -> None:
        """Refuses new work at once while the store is behind, so that work in hand can end."""
        if (self._express or self._line).is_behind():
            raise too_slow()

    def submit(
        self,
        target: Owned,
        event: Event,
        done: Done = lambda answer, error: None,
        known: Ticket | None = None,
        loop: asyncio.AbstractEventLoop | None = None,
    ) -> Step:
        """From any thread. `done` gets the answer or an error, on a thread or on `loop`."""
        step = Step(target, event, done, monotonic(), known, loop)
        (self._express or self._line).put(step)
        return step

    async def ask(self, target: Owned, event: Event) -> Answer:
        """The answer, once it has committed. One that is a refusal is raised."""
        local = for_running_loop()
        future: asyncio.Future[Answer] = local.loop.create_future()
        step = self.submit(target, event, partial(local.mailbox.post, future), None, local.loop)

        def give_up() -> None:
            kind = StoreError if self.withdraw(step) else Unsure
            step.done(None, kind(f"The store did not answer within {PATIENCE_SECONDS} s."))

        local.alarms.set(give_up, step.since + PATIENCE_SECONDS)
        try:
            answer = await future
        except asyncio.CancelledError:
            self.withdraw(step)
            raise
        finally:
            local.alarms.pending.pop(give_up, None)
        if isinstance(answer, Refusal):
            raise answer
        return answer

    async def move(self, ticket: Ticket, event: TicketEvent) -> Ticket:
        """For an event whose answer is the ticket as it then is."""
        answer = await self.ask(target_of(ticket.caller, ticket.id), event)
        assert isinstance(answer, Ticket)
        return answer

    def withdraw(self, step: Step) -> bool:
        """Whether it is now certain that the step will not take effect."""
        with self._withdraw_or_commit:
            step.is_withdrawn = not step.is_committing
            return step.is_withdrawn

    async def drain(self) -> None:
        """Gives the events that nobody waits for a moment to commit."""
        give_up = monotonic() + 1
        if self._express:
            self._express.close()
        while monotonic() < give_up and not (self._express or self._line).is_idle():
            await asyncio.sleep(0.002)

    def _run(self, given: list[Step], is_retry: bool = False) -> bool:
        """Commits a batch and answers its steps. False if the store is out of order."""
        steps = []
        for step in given:
            if step.is_withdrawn or is_stale(step):
                step.done(None, too_slow())
            else:
                steps.append(step)
        if not steps:
            return True
        try:
            answer = self._commit(steps)
        except _Withdrawn:
            return self._run(steps, is_retry)
        except BaseException as error:
            return self._recover(steps, error, is_retry)
        answer()
        return True

    def _recover(self, steps: list[Step], error: BaseException, is_retry: bool) -> bool:
        """One step's fault must not undo the others."""
        is_outage = isinstance(error, StoreError) and not isinstance(error, Declined)
        if not is_outage:
            for step in steps:
                step.known, step.is_committing = None, False
            if not is_retry:  # It may have been a deadlock, or a ticket that was not as known.
                return self._run(steps, is_retry=True)
            if len(steps) > 1:
                return all([self._run([step], is_retry=True) for step in steps])  # noqa: C419
        for step in steps:
            step.done(None, Unsure(error) if step.is_committing else error)
        return not is_outage

    def _commit(self, steps: list[Step]) -> Callable[[], None]:
        durable = any(map(needs_a_flush, steps))
        with self._store.database().transaction(write=True, durable=durable) as tx:
            return self._rule(tx, steps)

    def _rule(self, tx: Tx, steps: list[Step]) -> Callable[[], None]:
        """All of a batch's transaction but its commit. Gives what to call once that is made."""
        wanted = Wanted()
        for step in steps:
            foresee(step, wanted)
        # One key for each write lock would overflow PostgreSQL's table of locks.
        keys = {f"locks {name[:3]}" for name in (*wanted.locks, *dict(wanted.leases))}
        keys.update(turn_key(self._gate, step.target) for step in steps)
        keys.update(map(guard_of, wanted.guarded))
        for key in sorted(keys):
            tx.serialize(key)

        books = Books(tx, self._gate, self._limits, self._operator, self.runner)
        books.last_link = self.chain.last_seen
        books.fetch(wanted)
        if tx.presumes:
            books.rule_out_later_starts(wanted.starters)
        answers: list[Answer] = []
        effects: list[events.Effect] = []
        for step in steps:
            if len(answers) in _WRITE_AHEAD_AFTER:
                books.write_ahead()
            answers.append(self._decide(step, tx, books, effects))
        books.write()

        with self._withdraw_or_commit:
            if any(step.is_withdrawn for step in steps):
                raise _Withdrawn
            for step in steps:
                step.is_committing = True
        return partial(self._answer, steps, answers, effects)

    def _decide(self, step: Step, tx: Tx, books: Books, applied: list[events.Effect]) -> Answer:
        """Has `life` rule on one step, and applies the effects, which it adds to `applied`."""
        event = step.event
        if step.known is not None:
            books.assume(step.known)
        while True:
            books.now = tx.now if step.known is None else tx.about_now
            if isinstance(event, CallEvent):
                if not isinstance(event, events.GaveUp):
                    event.request.arrived = event.request.arrived or books.now
                ruling = life.receive(event, books)
            else:
                try:
                    ticket = books.ticket(step.target.id)
                except NotFound as refusal:
                    return refusal
                ruling = life.advance(ticket, event, books)
            for effect in ruling.effects:
                books.apply(effect)
                if self.in_commit and isinstance(effect, events.Save) and effect.news:
                    for hook in self.in_commit:
                        hook(tx, effect.ticket, effect.news)
            applied += ruling.effects
            if not ruling.again:
                return ruling.answer

    def _answer(
        self, steps: list[Step], answers: list[Answer], effects: list[events.Effect]
    ) -> None:
        self._announce(effects)
        for step, answer in zip(steps, answers, strict=True):
            step.done(answer, None)

    def _announce(self, effects: list[events.Effect]) -> None:
        for effect in effects:
            if type(effect) is events.Outdate:
                self._outdate(effect.tenant, effect.tools)
            elif type(effect) is events.Audit:
                self.chain.soon()
                if effect.is_ending:
                    self.on_ending(effect)
            elif type(effect) is events.Save and effect.has_moved:
                for listener in self.after_commit:
                    try:
                        listener(effect.ticket)
                    except Exception as error:  # The commit stands, and its callers must hear so.
                        report(error, f"A listener to ticket {effect.ticket.id}")


_ledgers: weakref.WeakSet[Ledger] = weakref.WeakSet()
after_fork(lambda: [each._reset() for each in _ledgers])  # type: ignore[func-returns-value]
