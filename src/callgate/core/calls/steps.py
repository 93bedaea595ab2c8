"""An event on its way to the store, and what it will need there."""

from asyncio import AbstractEventLoop
from collections import OrderedDict

import msgspec

from callgate.core.tickets import events
from callgate.core.tickets.events import CallEvent, TicketEvent
from callgate.core.tickets.facts import standing_mark
from callgate.core.tickets.ticket import UNATTENDED, State, Ticket
from callgate.core.values.errors import StoreError
from callgate.store.books import Wanted
from callgate.store.lines import Done
from callgate.store.ticket_rows import Owned

Event = CallEvent | TicketEvent
_RECENT_CALLS = 10_000
_ROUTINE_CHARS, _ROUTINE_LOCKS = 2**14, 16
_NEED_NO_FLUSH = (
    events.Recalled,
    events.Leased,
    events.GaveUp,
    events.Renewed,
    events.ClientLeft,
    events.ClientAnswered,
)


class Unsure(StoreError):
    """The store failed as it committed, so the event may have taken effect."""


class Step(msgspec.Struct, eq=False):
    target: Owned
    """Its ticket. For the event of a call, the id is that of the draft."""
    event: Event
    done: Done
    since: float
    known: Ticket | None = None
    """The ticket as this process last saved it, which spares fetching it."""
    loop: AbstractEventLoop | None = None
    """Where its answer is awaited."""
    is_retry: bool = False
    """Whether this process has lately had another call with its key or id."""
    is_withdrawn: bool = False
    is_committing: bool = False


class RecentCalls:
    """A hint for choosing a step's way to the store. It decides nothing."""

    def __init__(self) -> None:
        self._drafts: OrderedDict[str, str] = OrderedDict()
        """For each key or id, the first draft that came with it."""

    def mark_if_retry(self, step: Step) -> None:
        event = step.event
        if isinstance(event, events.Leased | events.Proposed) and event.request.identities:
            first = self._drafts.setdefault(event.request.identities[0], step.target.id)
            step.is_retry = first != step.target.id
            if len(self._drafts) > _RECENT_CALLS:
                self._drafts.popitem(last=False)


def is_routine(step: Step) -> bool:
    """Whether it is small, and is likely to find nothing in the store that bears on it.

    A step that its sender must be able to withdraw until the last moment is never routine.
    """
    event, known = step.event, step.known
    if isinstance(event, events.Leased | events.Proposed):
        draft = event.request.draft
        has_facts = event.request.spends or draft.standing or draft.approval is not UNATTENDED
        size = len(event.request.sealed or draft.arguments_text)
        has_few_locks = event.claim is not None and len(event.claim.locks) <= _ROUTINE_LOCKS
        return has_few_locks and not (has_facts or step.is_retry) and size < _ROUTINE_CHARS
    if isinstance(event, events.Ended) and known is not None:
        reads = event.memory is not None or (known.spent and event.state is State.FAILED)
        size = len(known.arguments_text) + len(event.result.whole or event.result.text)
        return not reads and not event.result.images and size < _ROUTINE_CHARS
    return False


def needs_a_flush(step: Step) -> bool:
    event = step.event
    if isinstance(event, events.Resumed):
        return not event.lease_only
    return not isinstance(event, _NEED_NO_FLUSH)


def foresee(step: Step, wanted: Wanted) -> None:
    """Adds the facts that the step will probably need. Only its locks must all be there."""
    event = step.event
    if isinstance(event, events.Leased | events.Resumed):
        wanted.locks.update(event.claim.locks)
    elif isinstance(event, events.Proposed) and event.claim:
        wanted.starters.add(step.target.caller)
        wanted.leases.update((name, event.claim.attempt) for name in event.claim.locks)
    if isinstance(event, events.Proposed | events.Leased | events.Edited | events.Resumed):
        for spend in event.spends if isinstance(event, events.Resumed) else event.request.spends:
            wanted.marks.add(spend.mark)
            if spend.budget.scope == "tenant":
                wanted.guarded.add(spend.mark)
    if not isinstance(event, CallEvent):
        if step.known is None:
            wanted.tickets.add(step.target.id)
        return
    if isinstance(event, events.GaveUp):
        return
    request = event.request
    wanted.identities.update(request.identities)
    wanted.marks.update(request.marks)
    will_wait = isinstance(event, events.Proposed) and (
        event.claim is None or request.draft.approval is not UNATTENDED
    )
    if will_wait:
        wanted.callers.add(step.target.caller)
        wanted.marks.add(standing_mark(request.draft.gate, request.draft.caller))
    if will_wait or not request.has_key:
        wanted.fingerprints.update(request.fingerprints)
    if will_wait or request.repeat_seconds is not None:
        wanted.histories.update(request.fingerprints)
