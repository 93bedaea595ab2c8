"""A ticket's whole life: an event and facts in, an answer and effects out. Nothing here does I/O.

A ticket is `pending` until someone decides it, `approved` until a process takes it, and `running`
from just before its function starts. An unattended write begins as `running`. When we cannot know
what the function did it is `in_doubt`, and only the function, a person or the tool's own
`happened` can say more.

A write runs once because `_run` is the only way into `running`, and is reached in two ways only:
from `_propose`, when no earlier ticket answers the call, and from `_resume`, when the ticket is
approved or in doubt. `writes.resume` takes up a ticket in doubt only if its tool is idempotent.
The ledger puts one event at a time to a caller's tickets, and an attempt calls the function only
after the change has committed.
"""

from collections.abc import Sequence
from math import inf
from typing import Any, Final

import msgspec
from msgspec.structs import replace

from callgate.core.tickets import (
    budgets,
    erasing,
    events,
    identity,
    locks,
    privacy,
    questions,
    quorum,
    rights,
)
from callgate.core.tickets.events import (
    EVERY_TOOL,
    Audit,
    Claim,
    Effect,
    GiveBack,
    Mark,
    Memorise,
    Outdate,
    Release,
    Remember,
    Request,
    Ruling,
    Save,
    Show,
    Unshown,
    Wait,
)
from callgate.core.tickets.facts import (
    ALIVE_SECONDS,
    Facts,
    distrust_marks,
    error_mark,
    is_running,
    revoked_mark,
)
from callgate.core.tickets.ticket import (
    CALLER,
    UNATTENDED,
    Cause,
    Client,
    Decision,
    State,
    Terms,
    Ticket,
    Verdict,
    in_doubt,
)
from callgate.core.values.caller import Caller
from callgate.core.values.errors import Denied, Invalid, Limited
from callgate.core.values.result import Result, Status

_ENDS_UNRUN = (State.EXPIRED, State.FAILED, State.CANCELLED, State.REPLACED)
MAY_BECOME: Final = {
    State.PENDING: {State.APPROVED, State.REJECTED, *_ENDS_UNRUN},
    # Back to pending only if it has come to exceed a budget that a role may let it exceed.
    State.APPROVED: {State.RUNNING, State.PENDING, *_ENDS_UNRUN},
    # Back to approved only if the function was never called.
    State.RUNNING: {State.DONE, State.FAILED, State.IN_DOUBT, State.APPROVED},
    State.IN_DOUBT: {State.DONE, State.FAILED, State.RUNNING, State.APPROVED},
    # It was settled as not having happened, and its function then returned.
    State.FAILED: {State.DONE},
}
_HOUR = 3600
_DETAIL_CHARS = 500
_EDITS_CHARS = 400
_UNCALLED = "Its function was never called."
_encode = msgspec.msgpack.Encoder().encode
REVOKED = Result(Status.DENIED, "The token that made this call was revoked. Nothing was done.")


# A call arrives.


def receive(event: events.CallEvent, facts: Facts) -> Ruling:
    if isinstance(event, events.GaveUp):
        return Ruling(None, [GiveBack(event.claim.locks, event.claim.attempt)])
    request = event.request
    if isinstance(event, events.Recalled):
        return Ruling(identity.by_identity(request, facts))

    if not request.has_key:
        for ticket in identity.open_twins(request, facts):
            if ticket.needs_noticing(facts.now):
                return _lapse(ticket, facts)
    match = identity.earlier(request, facts)
    would_run = match is None and not isinstance(event, events.Looked) and event.claim is not None
    if would_run and identity.is_too_soon_to_tell(request, facts):
        return Ruling(Wait("An identical call may still be running."))

    if isinstance(event, events.Leased):
        if match is not None or questions.asking(request, facts) is not None:
            return Ruling(None)  # It will not run now, so it needs no locks.
        return locks.lease(request.draft, event.claim, facts)
    if match is not None:
        return _repeat(request, match, facts)
    if isinstance(event, events.Looked):
        return Ruling(None)
    return _propose(request, event.claim, facts)


def _repeat(request: Request, match: identity.Match, facts: Facts) -> Ruling:
    """An earlier ticket answers the call."""
    if not identity.is_same_call(request, match.ticket):
        return Ruling(Invalid("This idempotency key was used for another call. Send a new key."))
    ticket = match.ticket
    while ticket.replaced_by is not None:
        ticket = facts.ticket(ticket.replaced_by)
    if ticket.needs_noticing(facts.now):
        return _lapse(ticket, facts)

    effects: list[Effect] = []
    if match.row > 2:
        effects += _remember(request, ticket.id, facts)
    if ticket.client is Client.LEFT or (ticket.client is Client.BACK and ticket.finished):
        ticket = _next(ticket, client=Client.ANSWERED if ticket.finished else Client.BACK)
        effects.append(Save(ticket, has_moved=False))
    as_sent = replace(request.draft, id=ticket.id)  # With this call's own id and conversation.
    effects.append(Audit(ticket if ticket.erased else as_sent, "repeat", ticket.result.status))
    return Ruling(events.Repeat(ticket, by_identity=match.row <= 2), effects)


def _propose(request: Request, claim: Claim | None, facts: Facts) -> Ruling:
    """The call is new. It starts, or waits for a person, or with no claim waits for a worker."""
    draft, asked = request.draft, questions.asking(request, facts)
    if isinstance(asked, Limited):
        return Ruling(asked)
    if asked is not None and questions.may_stand_in(asked, request, facts):
        return Ruling(events.Unsought())
    remembered = _remember(request, draft.id, facts)
    if (asked or draft).standing:
        remembered.append(Audit(draft, "standing", "used", detail=draft.standing))
    if asked is None and claim is not None:
        if not locks.holds_all(draft, claim, facts):
            return Ruling(Wait("Another write came first."))
        running, effects = _run(draft, claim, request.spends, facts)
        ticket = replace(draft, created=facts.now, client=Client.WAITS, **running)
        saved = Save(ticket, has_moved=True, sealed=request.sealed)
        return Ruling(ticket, [*effects, saved, *remembered, Audit(ticket, "call", Status.RUNNING)])

    most = facts.limits.open_tickets
    if facts.waiting(draft.caller, draft.tool) >= most:
        advice = "Some must be decided before another can be opened."
        return Ruling(Limited(f"This user has {most} open tickets. {advice}"))
    if asked is not None and request.lacks_preview:
        return Ruling(Unshown())
    ticket, effects = _open(asked or draft, request.sealed, facts)
    return Ruling(ticket, effects + remembered)


def _open(draft: Ticket, sealed: str | None, facts: Facts) -> tuple[Ticket, list[Effect]]:
    """A new ticket that waits: for people if it needs any more of them, else to be run."""
    lifetime = (draft.terms and draft.terms.expires) or facts.limits.approval_seconds
    ticket = replace(draft, state=State.APPROVED, created=facts.now, due=facts.now + lifetime)
    if ticket.needs:
        ticket = replace(ticket, state=State.PENDING, wake=_next_wake(ticket, facts.now))
    saved = Save(ticket, has_moved=True, sealed=sealed, news=ticket.state)
    return ticket, [saved, *_audience(ticket), Audit(ticket, "call", ticket.result.status)]


def _audience(ticket: Ticket) -> list[Effect]:
    """A ticket that needs one role is found by that. Any other roles must be listed."""
    roles = quorum.roles_of(ticket.approval) if isinstance(ticket.approval, list) else []
    roles += [ticket.escalated_to] if ticket.escalated_to else []
    return [Show(ticket.id, roles)] if roles else []


def _remember(request: Request, ticket_id: str, facts: Facts) -> list[Effect]:
    name = identity.free_identity(request, facts)
    return [Remember(name, request.turn, ticket_id)] if name or request.turn else []


# Something happens to a ticket.


def advance(ticket: Ticket, event: events.TicketEvent, facts: Facts) -> Ruling:
    # What a run reports of itself counts, however late it comes.
    if isinstance(event, events.Ended):
        return _end(ticket, event, facts)
    if isinstance(event, events.CalledOff):
        return _call_off(ticket, event, facts)
    if ticket.needs_noticing(facts.now):
        return _lapse(ticket, facts)

    match event:
        case events.Approved() | events.Edited() | events.Rejected():
            return _decide(ticket, event, facts)
        case events.Cancelled():
            return _cancel(ticket, event, facts)
        case events.Resumed():
            return _resume(ticket, event, facts)
        case events.Settled():
            return _settle(ticket, event, facts)
        case events.Refused() if ticket.state in (State.PENDING, State.APPROVED):
            return _move(ticket, State.FAILED, facts, replace(event.result, ticket=ticket.id))
        case events.Changed() if ticket.state is State.APPROVED:
            question = questions.about_a_change(ticket, event.successor)
            return _replace(
                ticket, replace(event.successor, question=question), event.sealed, facts
            )
        case events.Overdue() if ticket.state is State.RUNNING and ticket.attempt == event.attempt:
            return _lapse(ticket, facts)
        case events.Renewed() if ticket.state is State.RUNNING and ticket.attempt == event.attempt:
            return _note(ticket, due=facts.now + event.seconds)
        case events.ClientLeft() if ticket.approval is UNATTENDED and ticket.runs:
            return _note(ticket, client=Client.LEFT, left=ticket.left or facts.now)
        case events.ClientAnswered() if ticket.finished and ticket.client is not Client.ANSWERED:
            return _note(ticket, client=Client.ANSWERED)
    return Ruling(ticket)


def _lapse(ticket: Ticket, facts: Facts) -> Ruling:
    """Its time has passed, or the time to remind people of it has come."""
    if ticket.state is State.PENDING and not ticket.is_late(facts.now):
        change = _wake(ticket, facts)
    elif ticket.state is not State.RUNNING:
        change = _move(ticket, State.EXPIRED, facts)
    elif ticket.kind == "read":
        result = Result(Status.TIMEOUT, "The read did not finish in time.", ticket=ticket.id)
        change = _move(ticket, State.FAILED, facts, result)
    else:
        client = Client.LEFT if ticket.client is Client.WAITS else ticket.client
        stale = Outdate(ticket.caller.tenant, [EVERY_TOOL])
        change = _move(ticket, State.IN_DOUBT, facts, client=client, also=[stale])
    return replace(change, again=True)


def _wake(ticket: Ticket, facts: Facts) -> Ruling:
    terms = ticket.terms or Terms()
    if ticket.escalated_to is None and (_escalation(ticket) or inf) <= facts.now:
        woken = _next(ticket, escalated_to=terms.escalate_to)
        news, detail = "escalation", f'It now also waits for the role "{terms.escalate_to}".'
    else:
        woken, news, detail = _next(ticket, reminders=ticket.reminders + 1), "reminder", None
    woken = replace(woken, wake=_next_wake(woken, facts.now))
    effects = [Save(woken, has_moved=False, news=news), *_audience(woken)]
    if detail:
        effects.append(Audit(woken, news, Status.PENDING, detail=detail))
    return Ruling(woken, effects)


def _escalation(ticket: Ticket) -> float | None:
    """When a role is brought in. Nobody stands in for the caller."""
    if ticket.terms and ticket.terms.escalate and quorum.roles_of(ticket.approval):
        return ticket.created + ticket.terms.escalate
    return None


def _next_wake(ticket: Ticket, now: float) -> float | None:
    escalation = _escalation(ticket) if ticket.escalated_to is None else None
    reminder = now + ticket.terms.remind if ticket.terms and ticket.terms.remind else None
    return min(filter(None, [escalation, reminder]), default=None)


def _decide(
    ticket: Ticket, event: events.Approved | events.Edited | events.Rejected, facts: Facts
) -> Ruling:
    """Any rejection ends it. It is approved when each of its entries has a person of its own."""
    by = event.by
    if not rights.may_decide(ticket, by):
        return _deny(ticket, by, f"decide ticket {ticket.id}.{rights.who_decides(ticket, by)}")
    if ticket.state is not State.PENDING:
        return _ignore(ticket, by, f"It was {ticket.state} already.")
    if isinstance(event, events.Rejected):
        return _end_unrun(ticket, State.REJECTED, by, event.reason, facts)
    if rights.has_approved(ticket, by) and isinstance(event, events.Approved):
        return _ignore(ticket, by, "They had approved it already.")
    if not (rights.has_approved(ticket, by) or rights.would_count(ticket, by)):
        needed = rights.who_decides(ticket, by)
        return _deny(ticket, by, f"approve ticket {ticket.id}: their part is done.{needed}")
    if isinstance(event, events.Edited):
        return _edit(ticket, event, facts)

    decisions = (*ticket.decisions, Decision(by, Verdict.APPROVED, facts.now, event.note))
    counted = _next(ticket, decisions=decisions)
    if counted.needs:
        detail = f"It still waits for {quorum.in_words(counted.needs)}. {event.note}".strip()
        record = Audit(counted, "decision", State.APPROVED, by, detail)
        return Ruling(counted, [Save(counted, has_moved=False, news="approval"), record])
    due = max(ticket.due or 0, facts.now + _HOUR)  # Time to run, however late the decision.
    note = event.note or None
    return _move(ticket, State.APPROVED, facts, by=by, due=due, detail=note, decisions=decisions)


def _edit(old: Ticket, event: events.Edited, facts: Facts) -> Ruling:
    """Nobody else has seen the new call, so only the editor's approval carries over."""
    by, draft = event.by, event.request.draft
    twin = identity.twin_in_doubt(event.request, facts)
    if twin is not None:
        why = f"would then repeat ticket {twin.id}, which may have taken effect. Settle that first."
        return _refuse(old, by, why)
    if draft.approval is UNATTENDED:  # It was put to a person all the same, and they answer for it.
        own = CALLER if rights.is_own(old, by) else quorum.roles_of(old.approval)[0]
        fitting = [e for e in quorum.entries_of(old.approval) if quorum.fits(e, by, old.caller)]
        draft = replace(draft, approval=fitting[0] if fitting else own)
    new = replace(
        draft,
        origin=old.origin or old.fingerprint,
        question=questions.about_an_edit(old, event, facts),
        edits="; then ".join(filter(None, [old.edits, event.words]))[-_EDITS_CHARS:],
        escalated_to=old.escalated_to,
    )
    over = questions.over_budget(new, event.request.spends, facts)
    if isinstance(over, Limited):
        return Ruling(over)
    new = over or new
    if rights.would_count(new, by):
        new = replace(new, decisions=(Decision(by, Verdict.APPROVED, facts.now, event.note),))
    decisions = (*old.decisions, Decision(by, Verdict.EDITED, facts.now, event.note))
    return _replace(old, new, event.request.sealed, facts, by=by, decisions=decisions)


def _replace(
    old: Ticket,
    draft: Ticket,
    sealed: str | None,
    facts: Facts,
    by: Caller | None = None,
    **fields: Any,
) -> Ruling:
    """A new ticket takes the place of one that will not run, and the old one leads to it."""
    new, opening = _open(replace(draft, replaces=old.id), sealed, facts)
    if quorum.roles_of(old.approval):  # They may see what became of what they were asked.
        opening.append(Show(new.id, quorum.roles_of(old.approval)))
    if by and new.decisions:
        opening.append(Audit(new, "decision", State.APPROVED, by, new.why))
    text = f"Ticket {old.id} did not run. Ticket {new.id} has replaced it."
    result = Result(Status.PENDING, text, ticket=new.id)
    detail = f"{text} {new.why}"[:_DETAIL_CHARS]
    ending = _move(
        old, State.REPLACED, facts, result, by=by, detail=detail, replaced_by=new.id, **fields
    )
    return Ruling(new, [*ending.effects, *opening])


def _cancel(ticket: Ticket, event: events.Cancelled, facts: Facts) -> Ruling:
    by = event.by
    if not rights.may_cancel(ticket, by, facts.operator):
        return _deny(ticket, by, f"cancel ticket {ticket.id}. Its caller or an operator may.")
    if ticket.state in (State.PENDING, State.APPROVED):
        ruling = _end_unrun(ticket, State.CANCELLED, by, event.reason, facts)
        shown = [] if rights.is_own(ticket, by) else [Show(ticket.id, [facts.operator])]
        return replace(ruling, effects=[*ruling.effects, *shown])
    if ticket.runs:
        return _refuse(ticket, by, f"has started, so it cannot be cancelled. It is {ticket.state}.")
    return _ignore(ticket, by, f"It was {ticket.state} already.")


def _end_unrun(ticket: Ticket, state: State, by: Caller, reason: str, facts: Facts) -> Ruling:
    """Rejects or cancels it."""
    decisions = (*ticket.decisions, Decision(by, Verdict(state), facts.now, reason))
    why = f" Reason: {reason}" if reason else ""
    text = f"Ticket {ticket.id} was {state}, and nothing was done.{why}"
    result = Result(Status(state), text, ticket=ticket.id)
    return _move(ticket, state, facts, result, by=by, decisions=decisions)


def _resume(ticket: Ticket, event: events.Resumed, facts: Facts) -> Ruling:
    """Of all who took the ticket up after the same number of runs, one gets to run it."""
    claim = event.claim
    if ticket.runs != event.runs or ticket.state not in (State.APPROVED, State.IN_DOUBT):
        return Ruling(ticket)
    is_revoked = (
        ticket.credential is not None
        and facts.mark(revoked_mark(ticket.gate, ticket.credential)) is not None
    )
    if ticket.state is State.IN_DOUBT:
        if (
            is_revoked
            or is_running(ticket, facts)
            or _would_undo_a_later_write(ticket, claim, facts)
        ):
            return Ruling(ticket)
    elif is_revoked:
        return _move(ticket, State.FAILED, facts, replace(REVOKED, ticket=ticket.id))

    if event.lease_only:
        return locks.lease(ticket, claim, facts)
    if not locks.holds_all(ticket, claim, facts):
        return Ruling(Wait("Another write came first."))
    spends = () if ticket.runs else event.spends  # A run in doubt still holds what it reserved.
    over = questions.over_budget(ticket, spends, facts)
    if isinstance(over, Limited):
        return _move(
            ticket, State.FAILED, facts, Result(Status.LIMITED, str(over), ticket=ticket.id)
        )
    if over is not None:
        waiting: dict[str, Any] = {"due": over.due, "wake": _next_wake(over, facts.now), "alive": 0}
        why = privacy.as_seen_by(over, None).why
        return _move(over, State.PENDING, facts, also=_audience(over), detail=why, **waiting)
    running, effects = _run(ticket, claim, spends, facts)
    return _move(ticket, running.pop("state"), facts, also=effects, **running)


def _would_undo_a_later_write(ticket: Ticket, claim: Claim, facts: Facts) -> bool:
    """A named lock has kept later writes off its record. With none, one may have touched it."""
    if claim.names_its_locks:
        return False
    latest = facts.latest_start(ticket.caller)
    return latest is not None and latest.ticket != ticket.id


def _run(
    ticket: Ticket, claim: Claim, spends: Sequence[events.Spend], facts: Facts
) -> tuple[dict[str, Any], list[Effect]]:
    """The fields of a ticket whose function is about to be called, and what it takes hold of."""
    effects, spent = locks.keep(ticket, claim), ticket.spent
    if spends:
        spent = budgets.receipts(spends, facts.now)
        effects += budgets.reserve(spent, facts)
    fields = {
        "spent": spent,
        "state": State.RUNNING,
        "attempt": claim.attempt,
        "runs": ticket.runs + 1,
        "started": facts.now,
        "due": facts.now + claim.seconds,
        "expires": ticket.due,
        "alive": facts.now + ALIVE_SECONDS,
    }
    return fields, effects


def _end(ticket: Ticket, event: events.Ended, facts: Facts) -> Ruling:
    """Records what the function did. Safe to repeat."""
    state, result = event.state, event.result
    is_latest_run = ticket.attempt == event.claim.attempt
    if state is State.FAILED and ticket.runs > 1:
        state, result = State.IN_DOUBT, in_doubt(ticket.id)  # An earlier run may have worked.
    effects: list[Effect] = []
    if event.outdates:
        effects.append(Outdate(ticket.caller.tenant, event.outdates))

    is_news = state in MAY_BECOME.get(ticket.state, ()) and (is_latest_run or state is State.DONE)
    if ticket.kind == "read" and ticket.finished:
        is_news = False  # A read that came too late has changed nothing, so it stays failed.
    if not is_news:
        if is_latest_run and ticket.alive:
            if ticket.finished:  # It was settled while it ran, and has kept its locks until now.
                effects.append(Release(ticket.id))
            ticket = _next(ticket, alive=0)
            effects.append(Save(ticket, has_moved=False))
        return Ruling(ticket, effects)

    if result.untrusted:
        name = distrust_marks(ticket.gate, ticket.caller, ticket.conversation)[-1]
        seconds = facts.limits.distrust_seconds + facts.limits.distrust_slack
        effects.append(Mark(name, None if ticket.conversation else facts.now + seconds))
    if event.is_error and state is State.FAILED:
        effects.append(Mark(error_mark(ticket), facts.now + _HOUR, ticket.id))
    elif state is State.DONE and ticket.question and ticket.question.cause is Cause.ERROR:
        effects.append(Mark(error_mark(ticket), facts.now))  # A person saw it, and it is mended.
    if state is State.FAILED and not event.is_error:
        effects += budgets.give_back(ticket.spent, facts)
    elif ticket.state is State.FAILED:  # What settling gave back was spent after all.
        effects += budgets.reserve_again(ticket.spent, facts)
    if state is State.DONE and event.memory is not None and not ticket.erased:
        effects.append(Memorise(event.memory))
    return _move(
        ticket,
        state,
        facts,
        result,
        also=effects,
        seconds=event.seconds,
        frees=bool(event.claim.locks) or ticket.runs > 1,
        alive=0,
        client=Client.ANSWERED if ticket.client is Client.WAITS else ticket.client,
    )


def _call_off(ticket: Ticket, event: events.CalledOff, facts: Facts) -> Ruling:
    """Nothing was done, so the ticket is as it was before the claim. Safe to repeat."""
    if ticket.attempt != event.claim.attempt or not ticket.alive:
        return Ruling(ticket)
    if ticket.finished or (ticket.runs > 1 and ticket.state is State.IN_DOUBT):
        return _note(ticket, alive=0)
    if ticket.runs > 1:
        return _move(ticket, State.IN_DOUBT, facts, alive=0)
    undone: list[Effect] = [*budgets.give_back(ticket.spent, facts)]
    if ticket.expires is None:  # It never waited, so its caller hears at once, and may retry.
        undone.append(events.Forget(event.identities, ticket.id))
        answered: dict[str, Any] = {"alive": 0, "client": Client.ANSWERED}
        return _move(ticket, State.FAILED, facts, event.result, also=undone, **answered)
    unclaimed: dict[str, Any] = {"attempt": None, "runs": 0, "started": None, "alive": 0}
    undone.append(Release(ticket.id))
    return _move(
        ticket,
        State.APPROVED,
        facts,
        also=undone,
        due=ticket.expires,
        detail=_UNCALLED,
        **unclaimed,
    )


def _settle(ticket: Ticket, event: events.Settled, facts: Facts) -> Ruling:
    """Someone has found out what a ticket in doubt did."""
    by = event.by
    if by and not rights.may_settle(ticket, by, facts.operator):
        return _deny(ticket, by, f"settle ticket {ticket.id}.")
    if by and ticket.replaced_by:  # That it never ran says nothing of the call.
        return _refuse(
            ticket, by, f"was replaced by ticket {ticket.replaced_by}. Look at that one."
        )
    if ticket.finished or event.runs not in (None, ticket.runs):
        return _ignore(ticket, by, f"It was {ticket.state} already.") if by else Ruling(ticket)
    if ticket.state is not State.IN_DOUBT:
        return _refuse(ticket, by, f"is {ticket.state}. Only one in doubt can be settled.")
    if not event.happened and is_running(ticket, facts):
        return _refuse(ticket, by, "is still running, so it may yet happen. Wait for it to end.")
    if not event.happened and ticket.alive and not event.listened:
        # Its process never said that it ended. It has died, or an outage has kept it silent.
        return Ruling(Wait("Its process may still be running it."))

    if event.happened:
        state, status, verdict, words = State.DONE, Status.OK, Verdict.HAPPENED, "took effect"
    else:
        state, status = State.FAILED, Status.FAILED
        verdict, words = Verdict.DID_NOT_HAPPEN, "did not take effect"
    result = Result(status, f"Ticket {ticket.id} was checked, and it {words}.", ticket=ticket.id)
    decisions = (*ticket.decisions, Decision(by, verdict, facts.now)) if by else ticket.decisions
    also: list[Effect] = [Outdate(ticket.caller.tenant, [EVERY_TOOL])]
    if not ticket.doubted:  # Release 0.1.0 stored it, and operators would lose sight of it now.
        also.append(Show(ticket.id, [facts.operator]))
    if not event.happened:
        also += budgets.give_back(ticket.spent, facts)
    frees = not is_running(ticket, facts)
    return _move(ticket, state, facts, result, by=by, also=also, frees=frees, decisions=decisions)


# Every change of state goes through `_move`, and so commits with its audit record.


def _move(
    old: Ticket,
    state: State,
    facts: Facts,
    result: Result | None = None,
    *,
    by: Caller | None = None,
    also: Sequence[Effect] = (),
    seconds: float | None = None,
    frees: bool = True,
    due: float | None = None,
    wake: float | None = None,
    detail: str | None = None,
    **fields: Any,
) -> Ruling:
    assert state in MAY_BECOME[old.state], (old.state, state)
    if old.erased and result is not None:
        result = erasing.bare_result(old, result)
    stored = None if result is None else _encode(result)
    ticket = _next(old, state=state, stored_result=stored, due=due, wake=wake, **fields)
    effects = list(also)
    if state is State.IN_DOUBT:  # So that whoever settles it can see what came of that.
        effects.append(Show(ticket.id, [facts.operator]))
        ticket = replace(ticket, doubted=True)
    if ticket.finished:
        ticket = replace(ticket, ended=facts.now)
        if old.runs and frees:
            effects.append(Release(ticket.id))
    effects.append(Save(ticket, has_moved=True, news=state))

    if state is State.RUNNING:
        effects.append(Audit(ticket, "rerun" if ticket.runs > 1 else "start", Status.RUNNING))
    elif state in (State.PENDING, State.APPROVED, State.REPLACED):
        effects.append(Audit(ticket, "decision" if by else "outcome", state, by, detail))
    else:
        result = result or ticket.result
        detail = None if result.ok and not by else result.text[:_DETAIL_CHARS]
        event = "decision" if by else "outcome"
        effects.append(Audit(ticket, event, result.status, by, detail, seconds, not old.doubted))
    return Ruling(ticket, effects)


def _next(ticket: Ticket, **fields: Any) -> Ticket:
    return replace(ticket, version=ticket.version + 1, **fields)


def _note(ticket: Ticket, **fields: Any) -> Ruling:
    """A change that is no change of state."""
    noted = _next(ticket, **fields)
    return Ruling(noted, [Save(noted, has_moved=False)])


def _ignore(ticket: Ticket, by: Caller, detail: str) -> Ruling:
    return Ruling(ticket, [Audit(ticket, "decision", "ignored", by, detail)])


def _deny(ticket: Ticket, by: Caller, what: str) -> Ruling:
    if by.tenant is None and ticket.caller.tenant is not None:
        what += f" They must be in its caller's tenant, and {by.id} has no tenant."
    detail = f"{by.name_in(ticket.caller.tenant)} may not {what}"
    record = Audit(ticket, "decision", Status.DENIED, by, detail)
    return Ruling(Denied(f"{by.id} may not {what}"), [record])


def _refuse(ticket: Ticket, by: Caller | None, why: str) -> Ruling:
    message = f"Ticket {ticket.id} {why}"
    records = [Audit(ticket, "decision", Status.INVALID, by, message)] if by else []
    return Ruling(Invalid(message), records)
