"""A call that needs a ticket, from its proposal through approval to its one run.

Both ways to a run take the same steps, in `_lock_check_run`: lease the locks, check again under
them, then claim the ticket and call the function.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from time import monotonic

from msgspec.structs import replace

from callgate.core.calls import locking, lookups, reads, rechecks, showing, spending, standing
from callgate.core.calls.attempt import Attempt
from callgate.core.calls.engine import Engine
from callgate.core.calls.explaining import explain, must_propagate
from callgate.core.calls.ledger import target_of
from callgate.core.calls.pauses import Paused
from callgate.core.calls.proposal import Proposal
from callgate.core.calls.steps import Event, Unsure
from callgate.core.runtime.deadline import within
from callgate.core.tickets import events, quorum
from callgate.core.tickets.events import (
    Answer,
    Claim,
    Holding,
    Repeat,
    Request,
    Unshown,
    Unsought,
    Wait,
)
from callgate.core.tickets.ticket import UNATTENDED, State, Ticket
from callgate.core.values.errors import Limited, Refusal, StoreError
from callgate.core.values.result import EARLIER, OK, Result, Status

_PAUSE_SECONDS = 0.05
_MAY_BE_QUEUED = (
    "The call was interrupted, and may still take effect. Do not repeat it. "
    "Tell the user that the outcome is unknown until a person has checked."
)


async def propose(proposal: Proposal, request: Request) -> Result:
    engine, tool = proposal.session.engine, proposal.tool
    engine.ledger.admit()
    proposal.key = request.draft.id
    # A repeat spends no rate, and is answered even if its checks now refuse: the refund that it
    # repeats is what makes them.
    answer: Result | Answer = await _ask(proposal, events.Looked(request)) if tool.rates else None
    if answer is None:
        try:
            answer = await _check_and_open(proposal, request)
        except Exception as error:
            if not isinstance(error, StoreError):
                answer = await _ask(proposal, events.Looked(request))
            if answer is None:
                raise
    if isinstance(answer, Repeat):
        return await _repeat(proposal, request, answer)
    assert isinstance(answer, Result | Ticket)
    return answer if isinstance(answer, Result) else answer.result


async def _check_and_open(proposal: Proposal, request: Request) -> Result | Answer:
    tool = proposal.tool
    await _unless_paused(proposal)
    if tool.rates:
        await proposal.throttle()
    # Checked once before any lock, so that nobody can hold up or probe what is not theirs.
    approval = await within(proposal.deadline, proposal.approval())
    if tool.shadows:
        await proposal.shadow()
    if approval is UNATTENDED and not (tool.is_write or proposal.may_carry_data_out):
        return await reads.fetch(proposal)
    locks = await locking.needed(proposal)
    if tool.budgets:
        request.spends = await spending.of(proposal)
    summary = await showing.first_summary(proposal) if tool.summary else None
    request.draft = replace(request.draft, approval=approval, summary=summary)

    # What only matters if a person would be asked is fetched only when the ledger says so.
    while True:
        answer = await _open(proposal, request, locks)
        if isinstance(answer, Unsought):
            request.has_sought_standing = True
            given = await standing.covering(proposal, request)
            if given is not None:
                needs = quorum.without_caller(request.draft.approval)
                request.draft = replace(request.draft, approval=needs, standing=given.id)
        elif isinstance(answer, Unshown):
            request.lacks_preview = False
            request.draft = replace(request.draft, preview=await showing.first_preview(proposal))
        else:
            return answer
        proposal.claimed = False


async def _open(proposal: Proposal, request: Request, locks: list[str]) -> Result | Answer:
    engine, tool = proposal.session.engine, proposal.tool
    if request.draft.approval is not UNATTENDED:
        return await _ask(proposal, events.Proposed(request, None))
    if tool.queue and engine.queue_of(tool):
        return await _enqueue(proposal, request)

    async def check_again() -> None:
        if locks:
            approval = await within(proposal.deadline, proposal.approval())
            if request.draft.standing:
                approval = quorum.without_caller(approval)
            request.draft = replace(request.draft, approval=approval)

    return await _lock_check_run(
        proposal,
        locks,
        lease=lambda claim: events.Leased(request, claim),
        check_again=check_again,
        start=lambda claim: events.Proposed(request, claim),
    )


async def _enqueue(proposal: Proposal, request: Request) -> Result | Answer:
    """Once this commits a worker will run it, so "nothing was done" must be certain."""
    proposal.claimed = True
    try:
        return await _ask(proposal, events.Proposed(request, None))
    except Unsure as unsure:
        try:
            return await _ask(proposal, events.Noticed())
        except StoreError:
            return Result(Status.IN_DOUBT, _MAY_BE_QUEUED)
        except Refusal:  # There is no such ticket.
            raise unsure from None


async def _repeat(proposal: Proposal, request: Request, repeat: Repeat) -> Result:
    """An earlier ticket answers. If it is in doubt and may safely run again, it does."""
    engine, ticket = proposal.session.engine, repeat.ticket
    proposal.key, proposal.claimed = ticket.id, ticket.runs > 0
    is_in_doubt = ticket.state is State.IN_DOUBT
    attempt = engine.watch.active.get(ticket.attempt or "")
    result = await (resume(engine, ticket) if is_in_doubt else lookups.news(engine, ticket))
    # The store may still have it as running, and the client would then wait in vain.
    never_ran = attempt and attempt.is_called_off() and ticket.expires is None and ticket.runs == 1
    if not never_ran and request.has_key and ticket.state is State.RUNNING and result.retryable:
        holder = await _ask(proposal, events.Recalled(request))  # The key may be free by now.
        never_ran = not (isinstance(holder, Ticket) and holder.id == ticket.id)
    if never_ran:
        raise StoreError(f"Ticket {ticket.id}, which this call repeats, could not start.")
    if ticket.runs and not ticket.finished and result.status is not Status.RUNNING:
        engine.ledger.submit(target_of(ticket.caller, ticket.id), events.ClientAnswered())
    if result.status is OK and repeat.by_identity:
        return replace(result, repeated=True)
    return replace(result, repeated=True, text=f"{EARLIER}\n{result.text}")


def client_left(proposal: Proposal) -> None:
    """The call was cancelled after its claim, so an identical one may be its retry."""
    target = target_of(proposal.session.caller, proposal.key)
    proposal.session.engine.ledger.submit(target, events.ClientLeft())


async def resume(engine: Engine, ticket: Ticket, queues: Collection[str] = ()) -> Result:
    """Runs a ticket that is approved, or in doubt and idempotent. Else gives its result.

    If its tool has a queue, only a worker that serves it, in `queues`, runs it.
    """
    await engine.catch_up_for([ticket])
    tool = engine.registry.own.get(ticket.tool)
    may_run_again = ticket.state is State.IN_DOUBT and tool is not None and tool.idempotent
    if ticket.state is not State.APPROVED and not may_run_again:
        return await lookups.news(engine, ticket)
    if tool is None:  # Another process may have it, or its upstream may come back.
        text = f"Ticket {ticket.id} is approved, but {ticket.tool} is not available here now."
        return Result(Status.UNAVAILABLE, text, ticket=ticket.id)
    if engine.queue_of(tool) not in (None, *queues):
        return ticket.result
    run = _run_or_refuse(engine, ticket, tool.untrusted)
    return await (engine.around_run(ticket, run) if engine.around_run else run)


async def _run_or_refuse(engine: Engine, ticket: Ticket, untrusted: bool) -> Result:
    try:
        answer = await _run_approved(engine, ticket)
    except BaseException as error:
        if must_propagate(error):
            raise
        refusal = explain(error, ticket.tool, untrusted=untrusted)
        if ticket.state is State.IN_DOUBT:
            return ticket.result  # A refusal now says nothing about the first run.
        refusal = replace(refusal, text=refusal.text[: engine.limits.result_chars // 2])
        if refusal.retryable or isinstance(error, Paused) or not isinstance(error, Refusal):
            return _not_now(ticket, refusal)
        answer = await engine.ledger.move(ticket, events.Refused(refusal))
    assert isinstance(answer, Result | Ticket)
    if isinstance(answer, Result):
        return ticket.with_edits(answer)
    return await lookups.news(engine, answer)


def _not_now(ticket: Ticket, fault: Result) -> Result:
    """A check that crashed or timed out has refused nothing."""
    text = f"{fault.text}\nTicket {ticket.id} stays approved, and is tried again until it expires."
    status = fault.status if fault.retryable else Status.UNAVAILABLE
    return replace(fault, status=status, text=text, ticket=ticket.id)


async def _run_approved(engine: Engine, ticket: Ticket) -> Result | Answer:
    proposal = await rechecks.restore(engine, ticket)
    await _unless_paused(proposal)
    spends = await spending.of(proposal)

    async def check_again() -> Ticket | None:
        changed = await within(proposal.deadline, rechecks.confirm(proposal, ticket))
        return await engine.ledger.move(ticket, changed) if changed else None

    return await _lock_check_run(
        proposal,
        await locking.needed(proposal),
        lease=lambda claim: events.Resumed(claim, ticket.runs, lease_only=True),
        check_again=check_again,
        start=lambda claim: events.Resumed(claim, ticket.runs, lease_only=False, spends=spends),
    )


async def _lock_check_run(
    proposal: Proposal,
    locks: list[str],
    *,
    lease: Callable[[Claim], Event],
    check_again: Callable[[], Awaitable[Ticket | None]],
    start: Callable[[Claim], events.Proposed | events.Resumed],
) -> Result | Answer:
    """Any step may find that a ticket answers instead, and then nothing runs."""
    engine, tool = proposal.session.engine, proposal.tool
    seconds, give_up = proposal.deadline - monotonic(), monotonic() + tool.timeout
    while True:
        claim = Claim(engine.watch.new_name(), locks, seconds, tool.names_a_lock)
        outcome: Result | Answer | BaseException = None
        try:
            leased: Answer = Holding()
            if locks:
                # None says that the call will not run now, so that it needs no locks or checks.
                leased = await locking.lease(proposal, claim, lease(claim), give_up)
                proposal.deadline = monotonic() + seconds  # The wait was not the call's own time.
            instead = await check_again() if isinstance(leased, Holding) else leased
            if instead is not None:
                return instead
            await _unless_paused(proposal)  # It may have waited long for its locks.
            if tool.circuit:
                tool.circuit.enter()
            claim = replace(claim, seconds=proposal.deadline - monotonic())
            attempt = Attempt(proposal, claim)
            attempt.start(start(claim))
            outcome = await attempt.wait()
        finally:
            if locks and not isinstance(outcome, Result):
                locking.give_back(proposal, claim)
        if isinstance(outcome, BaseException):
            raise outcome
        if not isinstance(outcome, Wait):
            return outcome
        if monotonic() > give_up:
            raise Limited(f"{outcome.why} Nothing was done. Try again.")
        proposal.claimed = False
        await asyncio.sleep(_PAUSE_SECONDS)
        proposal.deadline = monotonic() + seconds


async def _unless_paused(proposal: Proposal) -> None:
    pauses = proposal.session.engine.pauses
    if proposal.tool.is_write:
        if pauses.is_stale:
            await pauses.refresh_for_a_write()
    elif monotonic() > pauses.due:
        await pauses.refresh()
    pauses.refuse(proposal.session.caller, proposal.tool)


def _ask(proposal: Proposal, event: Event) -> Awaitable[Answer]:
    target = target_of(proposal.session.caller, proposal.key)
    return proposal.session.engine.ledger.ask(target, event)
