"""Takes up the tickets that wait in a queue, and those that a dead process left behind."""

import asyncio
import logging
from collections.abc import Collection
from contextlib import suppress
from time import monotonic

from callgate.core.calls import lookups, rechecks, settling, writes
from callgate.core.calls.engine import Engine
from callgate.core.calls.explaining import report
from callgate.core.runtime.deadline import within
from callgate.core.tickets.events import Settled
from callgate.core.tickets.facts import ALIVE_SECONDS
from callgate.core.tickets.ticket import State, Ticket
from callgate.core.tools.tool import Step
from callgate.core.values.errors import Invalid, StoreError
from callgate.core.values.result import Result
from callgate.store import Tx, books, jobs, ticket_rows

AT_ONCE = 32
_MOST_RUNS = 5
"""After this many runs, an idempotent write that stays in doubt is left to a person."""
_GRACE_SECONDS = 2
"""Time for a ticket's own process to run it, or to say that its function is still going."""
_LONGEST_PAUSE = 60
_POLL_SECONDS = 0.05
"""How often an idle worker looks. LISTEN would not work through a transaction pooler."""
_BATCH = 1000
log = logging.getLogger("callgate")


async def recover(engine: Engine) -> list[Result]:
    """One pass over all that is left. Tickets of a queue are its workers' to take up."""
    await engine.lifespans.open()
    await lookups.notice_overdue(engine)
    left = iter(await engine.store.read(ticket_rows.left, engine.name, *_tools(engine, ()), 2**62))
    results = []

    async def work() -> None:
        for id in left:
            result = await take_up(engine, id)
            if result:
                results.append(result)

    for error in await asyncio.gather(*(work() for _ in range(AT_ONCE)), return_exceptions=True):
        if error is not None:
            raise error
    return results


async def watch(engine: Engine, queues: Collection[str] = (), at_once: int = AT_ONCE) -> None:
    """Recovers until cancelled, through any outage. A worker names the queues that it serves."""
    slots = _Slots(engine, queues, at_once)
    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(_keep_recovering(engine, queues, slots))
            if queues:
                group.create_task(_serve_queues(engine, queues, slots))
    finally:
        for task in slots.in_hand.values():
            task.cancel()  # A write that has started goes on.


class _Slots:
    """The tickets that this process is taking up, and room for a bounded number of them."""

    def __init__(self, engine: Engine, queues: Collection[str], count: int) -> None:
        self._engine, self._queues = engine, queues
        self.free = asyncio.Semaphore(count)
        self.in_hand: dict[str, asyncio.Task[None]] = {}

    def fill(self, id: str) -> None:
        """Takes up a ticket in a slot that was acquired from `free`, and then releases it."""
        if id in self.in_hand:
            self.free.release()
        else:
            self.in_hand[id] = asyncio.create_task(self._attend(id))

    async def _attend(self, id: str) -> None:
        try:
            await take_up(self._engine, id, self._queues)
        except StoreError:
            pass  # The search for tickets fails too, and says so once.
        except Exception as error:
            report(error, f"Recovering ticket {id}")
        finally:
            del self.in_hand[id]
            self.free.release()


async def _serve_queues(engine: Engine, queues: Collection[str], slots: _Slots) -> None:
    """Takes the oldest waiting tickets, and never more than it can begin at once."""
    store = engine.store
    has_backlog = False
    while True:
        await slots.free.acquire()
        room = 1
        while not slots.free.locked():
            await slots.free.acquire()
            room += 1
        tools = _queued_tools(engine, queues)
        taken: list[str] = []
        with suppress(StoreError):  # Recovery reports the outage.
            # An idle worker only reads, so it takes no lock from those who write.
            if not has_backlog:
                first = await store.read(jobs.waiting, engine.name, tools, 1)
                has_backlog = len(first) > 0
            if has_backlog:
                taken = await store.write(jobs.take, engine.name, tools, room, durable=False)
        for id in taken:
            slots.fill(id)
        for _ in range(room - len(taken)):
            slots.free.release()
        has_backlog = len(taken) == room
        if not taken:
            await asyncio.sleep(_POLL_SECONDS)


async def _keep_recovering(engine: Engine, queues: Collection[str], slots: _Slots) -> None:
    waits: dict[str, tuple[float, float]] = {}  # When to try a ticket, and the pause after that.
    next_notice, failing = 0.0, False

    def find(tx: Tx, most: int) -> list[str]:
        left = ticket_rows.left(tx, engine.name, *_tools(engine, queues), most)
        in_line = set(jobs.waiting(tx, engine.name, _queued_tools(engine, queues), most))
        return [id for id in left if id not in in_line]

    while True:
        try:
            await engine.lifespans.open()
            if monotonic() > next_notice:
                await lookups.notice_overdue(engine)
                next_notice = monotonic() + 1
            found = await engine.store.read(find, _BATCH + len(waits))
        except Exception as error:
            if not failing:
                log.error("Tickets cannot be recovered for now: %s", error)
            failing, waits = True, {}  # After an outage, their processes get the grace anew.
            await asyncio.sleep(1)
            continue
        failing, began = False, monotonic()
        waits = {id: waits.get(id) or (began + _GRACE_SECONDS, 1) for id in found}
        due = [id for id, (at, _) in waits.items() if at <= began and id not in slots.in_hand]
        for id in due:
            await slots.free.acquire()
            slots.fill(id)
            waits[id] = monotonic() + waits[id][1], min(waits[id][1] * 2, _LONGEST_PAUSE)
            if monotonic() > began + 1:
                break
        await asyncio.sleep(0 if due else 1)


def _queued_tools(engine: Engine, queues: Collection[str]) -> list[str]:
    return [
        tool.name for tool in list(engine.registry.own.values()) if engine.queue_of(tool) in queues
    ]


def _tools(engine: Engine, queues: Collection[str]) -> tuple[list[str], list[str]]:
    """The tools whose approved tickets may run here, and those whose doubt may be resolved."""
    here = [
        tool
        for tool in list(engine.registry.own.values())
        if engine.queue_of(tool) in (None, *queues)
    ]
    return [tool.name for tool in here], [t.name for t in here if t.idempotent or t.happened]


async def take_up(engine: Engine, id: str, queues: Collection[str] = ()) -> Result | None:
    """Does what can be done for one ticket with no person. Any number of processes may try."""
    ticket = await engine.store.read(ticket_rows.load, engine.name, id)
    tool = None if ticket is None else engine.registry.own.get(ticket.tool)
    if ticket is None or tool is None:
        return None
    if ticket.state is State.IN_DOUBT:
        if ticket.alive and await engine.store.read(_is_heard, ticket, engine.ledger.runner):
            return None
        settled = await _ask_the_tool(engine, ticket, tool.happened) if tool.happened else None
        if settled or not tool.idempotent or ticket.runs >= _MOST_RUNS:
            return settled
    elif ticket.state is not State.APPROVED:
        return None
    return await writes.resume(engine, ticket, queues)


def _is_heard(tx: Tx, ticket: Ticket, own_runner: str) -> bool:
    return books.last_heard(tx, ticket, own_runner) + ALIVE_SECONDS > tx.now


async def _ask_the_tool(engine: Engine, ticket: Ticket, step: Step) -> Result | None:
    try:
        proposal = await rechecks.restore(engine, ticket)
        happened = await within(proposal.deadline, proposal.ask(step))
    except StoreError:
        raise
    except Exception as error:
        report(error, f"Finding out whether ticket {ticket.id} happened")
        return None
    if not isinstance(happened, bool):
        return None
    try:
        settled = await settling.settle(engine, ticket, Settled(happened, None, ticket.runs))
    except Invalid:  # It has come to life again.
        return None
    return settled.result if settled.finished else None
