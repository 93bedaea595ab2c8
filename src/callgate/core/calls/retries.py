"""Tries again the approvals that a passing fault or a cancel held up in this process.

So they run even in an app that has no `serve`, no worker, and never calls `recover`.
"""

import asyncio
import logging
from asyncio import AbstractEventLoop
from concurrent.futures import Future
from functools import partial

from callgate.core.calls import lookups, writes
from callgate.core.calls.engine import Engine
from callgate.core.calls.explaining import report
from callgate.core.runtime.blocking import background_loop
from callgate.core.tickets.events import Noticed
from callgate.core.tickets.ticket import State, Ticket
from callgate.core.values.errors import StoreError

_FIRST_PAUSE, _LONGEST_PAUSE = 5, 60
log = logging.getLogger("callgate")


class Retries:
    """Each try has the approver's context variables and, while it lasts, their event loop.

    The waiting is done on the background loop, since theirs may end at any moment.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._trying: dict[str, Future[None]] = {}

    def add(self, ticket: Ticket) -> None:
        """For a ticket that is, or may turn out to be, approved and not run."""
        tool = self._engine.registry.own.get(ticket.tool)
        if tool is None or self._engine.queue_of(tool):
            return
        if earlier := self._trying.get(ticket.id):
            earlier.cancel()  # It may have looked before this approval, and be about to end.
        work = self._keep_trying(ticket, asyncio.get_running_loop())
        trying = asyncio.run_coroutine_threadsafe(work, background_loop())
        self._trying[ticket.id] = trying
        trying.add_done_callback(partial(self._forget, ticket.id))

    def _forget(self, id: str, ended: Future[None]) -> None:
        if self._trying.get(id) is ended:
            self._trying.pop(id, None)

    def stop(self) -> None:
        stopped = [each for each in list(self._trying.values()) if each.cancel()]
        if stopped:
            log.warning(
                "The gate is closing with approved writes that may not have run (%d). They wait "
                "for gate.recover(), `callgate serve` or `callgate worker`.",
                len(stopped),
            )

    async def _keep_trying(self, ticket: Ticket, approvers_loop: AbstractEventLoop) -> None:
        pause, may_still_wait = _FIRST_PAUSE, True
        while may_still_wait:
            await asyncio.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE)
            loop = background_loop() if approvers_loop.is_closed() else approvers_loop
            trial = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._try(ticket), loop))
            try:
                while not (trial.done() or loop.is_closed()):
                    await asyncio.wait([trial], timeout=1)
                may_still_wait = not trial.done() or trial.cancelled() or trial.result()
            finally:
                if not loop.is_closed():
                    trial.cancel()

    async def _try(self, added: Ticket) -> bool:
        """Whether it may need another try."""
        engine = self._engine
        try:
            # The ledger answers only after any approval that is still committing.
            ticket = await lookups.latest(engine, await engine.ledger.move(added, Noticed()))
            if ticket.state is State.APPROVED:
                await engine.lifespans.open()
                await writes.resume(engine, ticket)
        except StoreError:
            return True
        except Exception as error:
            report(error, f"Trying ticket {added.id} again")
            return False
        # One that is running is approved again if its function turns out not to have been called.
        return ticket.state in (State.APPROVED, State.RUNNING)
