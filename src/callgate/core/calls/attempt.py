"""One attempt to run a ticket: claim it, call its function, and record what became of it.

The function is called only after the store has said that this attempt's claim committed. From
then on, whoever waits may leave, and the outcome is still stored: again and again if need be.
"""

import asyncio
import logging
import threading
from collections.abc import Sequence
from contextvars import copy_context
from enum import Enum
from time import monotonic
from typing import Any

from msgspec.structs import replace

from callgate.core.calls import endings, paging, vouching
from callgate.core.calls.explaining import explain, is_fault
from callgate.core.calls.ledger import target_of
from callgate.core.calls.proposal import Proposal
from callgate.core.calls.steps import Step, Unsure
from callgate.core.calls.watch import BEAT_SECONDS
from callgate.core.runtime import unbroken
from callgate.core.runtime.loops import Local, Overdue, for_running_loop
from callgate.core.runtime.threads import pool
from callgate.core.tickets import events
from callgate.core.tickets.events import EVERY_TOOL, Answer, CalledOff, Claim, Ended
from callgate.core.tickets.ticket import State, Ticket, in_doubt
from callgate.core.values.errors import Limited, StoreError
from callgate.core.values.result import Result
from callgate.store import PATIENCE_SECONDS

Outcome = Result | Answer | BaseException
"""The function's result; or what the store answered instead of a run; or the store's fault."""
_LEAST_GRACE_SECONDS = 30
log = logging.getLogger("callgate")


def _lost_after() -> float:
    """The ledger has answered by then, unless Ctrl-C cut the answer off. Asking again is safe."""
    return 4 * PATIENCE_SECONDS


class Phase(Enum):
    """How far this process has come. The ticket's own state is the ledger's to change.

    It only moves down this list, and may skip from either of the first two to the last.
    """

    CLAIMING = "The store has not answered the claim."
    CLAIMED = "It is ours, and waits for a thread or for its loop."
    CALLED = "The function is running."
    OVER = "The function has ended, or will never be called."


class Attempt:
    def __init__(self, proposal: Proposal, claim: Claim) -> None:
        self._proposal, self._claim = proposal, claim
        self._engine = proposal.session.engine
        self._target = target_of(proposal.session.caller, proposal.key)
        self._keywords = proposal.keywords(proposal.tool.step)
        self._local, self._context = for_running_loop(), copy_context()
        self.began = monotonic()
        self._guard = threading.Lock()
        self._phase = Phase.CLAIMING
        self._step: Step | None = None
        """The claim on its way to the ledger."""
        self._ticket: Ticket | None = None
        """As it was claimed."""
        self._has_changed = False
        """Whether this process may have changed the ticket since."""
        self._keys: Sequence[str] = ()
        """The names to free for a retry, if the function is never called."""
        self._was_called = self._was_logged_as_unstored = False
        self._last_word: tuple[Ended | CalledOff, Result, float] | None = None
        """The event to record, the result for whoever waits, and when it came."""
        self._next_try = proposal.deadline
        self._go: asyncio.Future[None] | None = None
        """What an async function's task waits for."""
        self._outcome: Outcome = None
        self._waiting: list[tuple[Local, asyncio.Future[Outcome]]] | None = []
        """None once there is an outcome."""

    # The claim.

    def start(self, event: events.Proposed | events.Resumed) -> None:
        """From here on, cancelling the call changes nothing."""
        self._engine.watch.add(self._claim.attempt, self)
        # A model tries again under a new id, so its old one must go on answering any replay.
        if isinstance(event, events.Proposed) and event.request.has_key:
            self._keys = event.request.identities
        self._proposal.claimed, self._proposal.renew_claim = True, self._renew
        if self._proposal.tool.step.is_async:
            # Its task exists from now on, so that a loop which ends meanwhile waits for it.
            self._go = self._local.loop.create_future()
            grace = max(self._proposal.tool.timeout, _LEAST_GRACE_SECONDS)
            unbroken.start(self._local, self._run_async(self._go), self._context, grace)
        ledger, loop = self._engine.ledger, self._local.loop
        self._step = ledger.submit(self._target, event, self._claimed, None, loop)

    def _claimed(self, answer: Answer, error: BaseException | None) -> None:
        is_mine = isinstance(answer, Ticket) and answer.attempt == self._claim.attempt
        if is_mine:
            assert isinstance(answer, Ticket)
            self._ticket = answer
            if self._advance(Phase.CLAIMING, Phase.CLAIMED):
                return self._launch()
        self._advance(Phase.CLAIMING, Phase.OVER)
        if self._go is not None:
            self._local.mailbox.post(self._go, None, None)  # It finds that it may not call.
        if is_mine or isinstance(error, Unsure):
            error = error or StoreError("The store answered too late.")
            self._tell(error)
            self._conclude_uncalled(error)
        else:
            self._engine.watch.active.pop(self._claim.attempt, None)
            self._tell(error or answer)

    def _advance(self, expected: Phase, phase: Phase) -> bool:
        """Of the threads that race to move it on from one phase, one succeeds."""
        with self._guard:
            if self._phase is not expected:
                return False
            self._was_called |= phase is Phase.CALLED
            self._phase = phase
            return True

    # The function.

    def _launch(self) -> None:
        if self._go is not None:
            return self._local.mailbox.post(self._go, None, None)
        try:
            self._proposal.tool.lane.submit(self)
        except Limited as refusal:
            self._call_off(refusal)

    def abandoned(self) -> bool:
        return self._phase is Phase.OVER

    def __call__(self) -> None:
        self._context.run(self._run_blocking)

    def _run_blocking(self) -> None:
        if self._may_call():
            proposal = self._proposal
            try:
                value = proposal.run_blocking(proposal.tool.step, self._keywords, self._local.loop)
            except BaseException as error:
                self._end(None, error)
            else:
                self._end(value, None)

    async def _run_async(self, go: "asyncio.Future[None]") -> None:
        await go
        if self._proposal.tool.step.reads and self._phase is Phase.CLAIMED:
            try:
                await self._proposal.load_memory()
            except StoreError as error:
                self._call_off(error)
        if self._may_call():
            try:
                value = await self._proposal.run_async(self._proposal.tool.step, self._keywords)
            except BaseException as error:
                self._end(None, error)
                if isinstance(error, KeyboardInterrupt | GeneratorExit):
                    raise
            else:
                self._end(value, None)

    def _may_call(self) -> bool:
        # A process that was frozen here must not start what others may since have settled.
        if monotonic() >= self._proposal.deadline:
            self._call_off(Overdue())
        return self._advance(Phase.CLAIMED, Phase.CALLED)

    async def _renew(self) -> bool:
        """The store's deadline moves before ours, so no other process finds a live run late."""
        self._has_changed, attempt = True, self._claim.attempt
        event = events.Renewed(attempt, self._proposal.tool.timeout)
        try:
            ticket = await self._engine.ledger.ask(self._target, event)
        except StoreError:
            return False
        assert isinstance(ticket, Ticket)
        return ticket.state is State.RUNNING and ticket.attempt == attempt

    def _call_off(self, why: BaseException) -> None:
        if self._advance(Phase.CLAIMED, Phase.OVER):
            self._conclude_uncalled(why)

    def _conclude_uncalled(self, why: BaseException) -> None:
        result = endings.for_ticket(explain(why, self._proposal.tool.name), self._proposal)
        self._conclude(CalledOff(self._claim, result, self._keys), result)

    def _end(self, value: Any, error: BaseException | None) -> None:
        if not self._advance(Phase.CALLED, Phase.OVER):
            return
        proposal, seconds = self._proposal, monotonic() - self.began
        if proposal.tool.circuit:
            proposal.tool.circuit.leave(fault=error is not None and is_fault(error))
        ending = endings.of_run(value, error, proposal)
        # Even if the store is down, this process must not serve what the write has made stale.
        self._engine.cache.outdate(proposal.session.caller.tenant, ending.outdates)

        is_recorded = proposal.session.is_recorded

        def conclude() -> None:
            if is_recorded:
                vouching.note_result(proposal.session, proposal.tool, ending.result, proposal.text)
                self._engine.sources.flush_if_possible()
            result = paging.bound_blocking(ending.result, proposal.session, proposal.tool.name)
            stored = endings.to_store(result)
            self._conclude(
                replace(ending, claim=self._claim, result=stored, seconds=seconds), result
            )

        would_block = is_recorded or not paging.fits(ending.result, self._engine.limits)
        if proposal.tool.step.is_async and would_block:
            pool.submit(conclude)
        else:
            conclude()

    # The record.

    def _conclude(self, event: Ended | CalledOff, result: Result) -> None:
        # Each refers back to this attempt, and a cycle would keep it until the collector comes.
        self._proposal.renew_claim = self._step = None
        self._next_try = monotonic() + _lost_after()
        self._last_word = event, result, monotonic()
        self._record(event)

    def _record(self, event: Ended | CalledOff) -> None:
        known = None if self._has_changed else self._ticket
        self._has_changed = True
        self._engine.ledger.submit(self._target, event, self._recorded, known, self._local.loop)

    def _recorded(self, ticket: Answer, error: BaseException | None) -> None:
        assert self._last_word
        event, result, _ = self._last_word
        if error is not None:
            if self._waiting is not None:
                self._was_logged_as_unstored = True
                log.error("Ticket %s ended, and is not stored yet: %s", self._target.id, error)
            self._tell_unrecorded()
            self._next_try = monotonic() + BEAT_SECONDS
            return
        if self._was_logged_as_unstored:
            log.warning("Ticket %s is stored now.", self._target.id)
        self._engine.watch.active.pop(self._claim.attempt, None)
        self._engine.waiters.wake(self._claim.locks)
        state = event.state if isinstance(event, Ended) else State.FAILED
        self._tell(ticket if isinstance(ticket, Ticket) and ticket.state is not state else result)

    def _tell_unrecorded(self) -> None:
        assert self._last_word
        event, result, _ = self._last_word
        is_done = isinstance(event, Ended) and event.state is State.DONE
        if not is_done and self._ticket and self._ticket.runs > 1:
            result = in_doubt(self._target.id)  # An earlier run may have worked.
        self._tell(result)

    # Time, which the watch's thread gives it.

    def tick(self, now: float) -> None:
        phase, deadline = self._phase, self._proposal.deadline
        has_lost_its_loop = self._proposal.tool.step.is_async and self._local.loop.is_closed()
        if phase is Phase.CLAIMING:
            if now > self.began + PATIENCE_SECONDS and self._advance(phase, Phase.OVER):
                step = self._step
                if step:
                    self._engine.ledger.withdraw(step)
                self._tell(StoreError("The store did not answer."))
        elif phase is Phase.CLAIMED:
            if now >= deadline or has_lost_its_loop:
                self._call_off(Overdue())
        elif phase is Phase.CALLED:
            if has_lost_its_loop:
                self._end(None, RuntimeError("The event loop was closed while the function ran."))
            elif now >= max(self._next_try, deadline):
                self._say_overdue()
            elif now > deadline + PATIENCE_SECONDS:
                self._tell(in_doubt(self._target.id))
        elif self._last_word:
            event, _, since = self._last_word
            if now > since + PATIENCE_SECONDS:
                self._tell_unrecorded()
            if now >= self._next_try:
                self._next_try = monotonic() + _lost_after()
                self._record(event)
        elif self._ticket is None and now > self.began + _lost_after():
            self._claimed(None, Unsure("The store's answer was lost."))

    def _say_overdue(self) -> None:
        """The function goes on. If the store misses this, whoever next looks sees the deadline."""
        self._next_try, self._has_changed = float("inf"), True
        tool = self._proposal.tool
        hint = " If it is not slow, something blocks its event loop." if tool.step.is_async else ""
        log.warning("Ticket %s (%s) has outrun its timeout.%s", self._target.id, tool.name, hint)
        if tool.circuit:
            tool.circuit.leave(fault=True)
        self._engine.cache.outdate(self._proposal.session.caller.tenant, [EVERY_TOOL])

        def said(ticket: Answer, error: BaseException | None) -> None:
            self._engine.waiters.wake(self._claim.locks)
            if self._phase is Phase.CALLED:
                self._tell(ticket or in_doubt(self._target.id))

        self._engine.ledger.submit(self._target, events.Overdue(self._claim.attempt), said)

    def is_under_way(self) -> bool:
        tool = self._proposal.tool
        can_go_on = tool.is_write and (not tool.step.is_async or self._local.loop.is_running())
        return can_go_on and self._waiting is not None and monotonic() < self._proposal.deadline

    def is_unrecorded(self) -> bool:
        return self._phase is Phase.OVER and (self._ticket or self._last_word) is not None

    def is_called_off(self) -> bool:
        return self._phase is Phase.OVER and not self._was_called

    def may_be_recorded_in_time(self) -> bool:
        return self.is_unrecorded() and monotonic() < self._proposal.deadline

    def log_outcome(self) -> None:
        if self._last_word and self.is_unrecorded():
            event, result, _ = self._last_word
            how = f"ended {result.status}" if isinstance(event, Ended) else "never ran"
            what = self._target.id, self._proposal.tool.name, how
            log.error("Ticket %s (%s) %s. If the store missed that, it will be in doubt.", *what)

    # Those who wait.

    async def wait(self) -> Outcome:
        """Cancelling this leaves the attempt alone."""
        local = for_running_loop()
        future: asyncio.Future[Outcome] = local.loop.create_future()
        with self._guard:
            if self._waiting is None:
                return self._outcome
            self._waiting.append((local, future))
        try:
            return await future
        except asyncio.CancelledError:
            self._has_changed = True  # The ticket is about to hear that its client has left.
            raise

    def _tell(self, outcome: Outcome) -> None:
        """Only the first outcome counts."""
        with self._guard:
            waiting, self._waiting = self._waiting, None
            if waiting is not None:
                self._outcome = outcome
        for local, future in waiting or ():
            local.mailbox.post(future, outcome, None)
