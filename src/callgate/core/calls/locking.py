"""Which locks a write needs, and taking them."""

from collections.abc import Awaitable, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from callgate.core.calls.ledger import target_of
from callgate.core.calls.proposal import Proposal
from callgate.core.calls.steps import Event
from callgate.core.runtime.deadline import within
from callgate.core.tickets.events import Answer, Claim, GaveUp
from callgate.core.tools.options import CALLER_LOCK
from callgate.core.tools.paths import steps_of, values_at
from callgate.core.values.canonical import canonical
from callgate.core.values.errors import Limited
from callgate.core.values.keys import digest, owned

_MOST_LOCKS = 1000


async def needed(proposal: Proposal) -> list[str]:
    return sorted(await described(proposal))


async def described(proposal: Proposal) -> dict[str, tuple[str, Any]]:
    """What each lock is on, by its name in the store."""
    tool, caller = proposal.tool, proposal.session.caller
    if not tool.names_a_lock:
        if not (tool.is_write and tool.own_checks):
            return {}
        implied = owned(proposal.session.engine.name, caller, "lock", tool.name)
        return {implied: ("this caller's calls of", tool.name)}
    held: list[tuple[str, Any]] = []
    for lock in tool.lock:
        if lock == CALLER_LOCK:
            held.append((lock, caller.id))
        else:
            name = steps_of(lock, tool.arguments.names)[-1]
            held += [(name, value) for value in values_at(proposal.values, lock)]
    for step in tool.lock_functions:
        given = await within(proposal.deadline, proposal.ask(step))
        if not (isinstance(given, Mapping) and all(isinstance(name, str) for name in given)):
            raise TypeError(f"A lock function returned {given!r:.80}, not {{name: value}}.")
        held += [(name, value) for name in given for value in values_at(given, name)]
    names = {digest(caller.tenant, name, _spelling(value)): (name, value) for name, value in held}
    if len(names) > _MOST_LOCKS:
        raise Limited(f"One call can lock at most {_MOST_LOCKS} items. Split it.")
    return names


def _spelling(value: Any) -> str | bytes:
    """Order 7 is one lock, whether a tool types it as int, str, Decimal or an enum."""
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, datetime) and value.utcoffset() is not None:
        value = value.astimezone(UTC)
    if isinstance(value, float | Decimal) and value == int(value):
        value = int(value)
    return str(value) if isinstance(value, str | int | UUID) else canonical(value)


def lease(proposal: Proposal, claim: Claim, event: Event, give_up: float) -> Awaitable[Answer]:
    engine, target = proposal.session.engine, target_of(proposal.session.caller, proposal.key)
    return engine.waiters.until_free(claim.locks, lambda: engine.ledger.ask(target, event), give_up)


def give_back(proposal: Proposal, claim: Claim) -> None:
    """It follows this attempt's other events, so it also undoes a lease that is on its way."""
    engine, target = proposal.session.engine, target_of(proposal.session.caller, proposal.key)
    engine.ledger.submit(target, GaveUp(claim), lambda *_: engine.waiters.wake(claim.locks))
