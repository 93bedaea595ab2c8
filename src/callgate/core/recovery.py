"""Takes up the tickets that a dead process left behind."""

import asyncio
from typing import TYPE_CHECKING

from callgate.core import writes
from callgate.core.deadline import within
from callgate.core.errors import Invalid, StoreError
from callgate.core.proposal import report
from callgate.core.result import Result
from callgate.core.ticket import State, Ticket
from callgate.core.tool import Step
from callgate.store import policy

if TYPE_CHECKING:
    from callgate.core.gate import Gate

_AT_ONCE = 32
_MOST_RUNS = 5
"""After this many runs, an idempotent write that stays in doubt is left to a person."""


async def recover(gate: "Gate") -> list[Result]:
    await gate.start()
    left = await gate.tickets(state=(State.APPROVED, State.IN_DOUBT))
    slots = asyncio.Semaphore(_AT_ONCE)

    async def take_up(ticket: Ticket) -> Result | None:
        async with slots:
            return await _take_up(gate, ticket)

    results = await asyncio.gather(*map(take_up, reversed(left)), return_exceptions=True)
    for error in results:
        if isinstance(error, BaseException):
            raise error
    return [result for result in results if isinstance(result, Result)]


async def _take_up(gate: "Gate", ticket: Ticket) -> Result | None:
    if (tool := gate.tools.get(ticket.tool)) is None:
        return None
    if ticket.state is State.IN_DOUBT:
        if await writes.is_alive(gate, ticket):
            return None
        if tool.happened and (settled := await _ask_the_tool(gate, ticket, tool.happened)):
            return settled
        if not tool.idempotent or ticket.runs >= _MOST_RUNS:
            return None
    return await writes.resume(gate, ticket)


async def _ask_the_tool(gate: "Gate", ticket: Ticket, step: Step) -> Result | None:
    async def ask() -> object:
        return await proposal.ask(step)

    try:
        proposal = await writes.restore(gate, ticket)
        happened = await within(proposal.deadline, ask())
    except StoreError:
        raise
    except Exception as error:
        report(error, f"Finding out whether ticket {ticket.id} happened")
        return None
    if not isinstance(happened, bool):
        return None
    try:
        settle = gate.ledger.settle
        now = await gate.store.write(settle, ticket.id, None, gate.operator, happened, ticket.runs)
    except Invalid:  # It has come to life again.
        return None
    gate.cache.outdate(ticket.caller.tenant, [policy.EVERY_TOOL])
    return now.result if isinstance(now, Ticket) and now.finished else None
