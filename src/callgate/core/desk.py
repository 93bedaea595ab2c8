"""The side of a gate that people use: its tickets, their decisions, and the audit."""

import asyncio
import logging
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from types import MappingProxyType
from typing import Any, Self

from callgate.core.calls import (
    controls,
    edits,
    erasing,
    lookups,
    recovery,
    settling,
    vouching,
    writes,
)
from callgate.core.calls import standing as standings
from callgate.core.calls.engine import Engine
from callgate.core.calls.retries import Retries
from callgate.core.calls.view import View
from callgate.core.runtime.blocking import twin
from callgate.core.runtime.threads import in_thread
from callgate.core.tickets import events, privacy, rights, verdicts
from callgate.core.tickets.ticket import State, Ticket, Verdict
from callgate.core.tools.requests import Requests, by_tool
from callgate.core.tools.tool import Tool
from callgate.core.values.caller import Caller, as_caller
from callgate.core.values.errors import DefinitionError, Invalid, NotFound, StoreError
from callgate.core.values.result import Result, Status
from callgate.core.values.text import encodable
from callgate.store import audit
from callgate.store.pauses import Pause
from callgate.store.standing import Standing
from callgate.store.verification import Verification

_REASON_CHARS = 2000
log = logging.getLogger("callgate")


class Desk:
    """All of a `Gate` but for registering tools and making sessions."""

    def __init__(
        self, engine: Engine, auditor: str, embedder: Any, requests: Requests | None
    ) -> None:
        self.engine = engine
        self.name, self.limits = engine.name, engine.limits
        self.operator, self.auditor = engine.operator, auditor
        self.embedder, self.requests = embedder, by_tool(requests)
        self.tools: Mapping[str, Tool] = MappingProxyType(engine.registry.own)
        self._retries = Retries(engine)

    async def approve(
        self,
        ticket: str,
        *,
        by: Caller,
        note: str = "",
        arguments: Mapping[str, Any] | None = None,
        standing: float | None = None,
        folder: str | os.PathLike[str] | None = None,
    ) -> Result:
        """Approves the call and, if nobody else must, runs it. Gives what has become of it.

        `arguments` changes those that its tool lists as editable, which makes a new ticket. With
        `standing`, its caller is not asked about the like for that many seconds: see `offer`.
        """
        await self.start()
        found = await lookups.current(self.engine, ticket)
        approval = events.Approved(as_caller(by), self._clipped(note))
        event: events.TicketEvent = approval
        # Anyone else is refused or ignored by the ledger, before any check runs for them.
        if arguments and found.state is State.PENDING and rights.may_decide(found, by):
            event = await edits.event_for(self.engine, found, approval, arguments)
        drafted = None
        if standing is not None or folder is not None:
            if standing is None or event is not approval:
                raise Invalid("folder= needs standing=, and neither goes with an edit.")
            path = None if folder is None else os.fspath(folder)
            drafted = standings.draft(self.engine, found, by, standing, path)
        is_plain_approval = found.state is State.PENDING and event is approval
        try:
            approved = await self.engine.ledger.move(found, event)
            if is_plain_approval and rights.has_approved(approved, by):
                await self._remember_consent(approved, by, drafted)
            # An edit that counted has made a new ticket.
            if arguments and approved.id == found.id and edits.changes(found, arguments):
                return await self._answer_late_edit(approved, by, arguments)
            result = await writes.resume(self.engine, approved)
        except (asyncio.CancelledError, StoreError):  # The approval may have been stored.
            self._retries.add(found)
            raise
        if result.retryable or result.status is Status.RUNNING:
            self._retries.add(approved)
        if drafted is not None and result.ticket not in (None, approved.id):
            # They gave it on a summary or preview that has turned out to be stale.
            with suppress(NotFound):
                await standings.revoke(self.engine, drafted.id, by)
        told = privacy.as_told_to(result, await lookups.latest(self.engine, approved), by)
        return verdicts.answer(approved, Verdict.APPROVED, told)

    async def _answer_late_edit(
        self, ticket: Ticket, by: Caller, arguments: Mapping[str, Any]
    ) -> Result:
        """It runs nothing, since they did not agree to the call as it stands."""
        result = await lookups.news(self.engine, ticket)
        told = privacy.as_told_to(result, await lookups.latest(self.engine, ticket), by)
        if await edits.was_made(self.engine, ticket, by, arguments):
            return told
        return verdicts.overruled(ticket, told)

    async def _remember_consent(self, ticket: Ticket, by: Caller, drafted: Standing | None) -> None:
        """If the store does not take it, the approval stands and they are asked again next time."""
        tool = self.tools.get(ticket.tool)
        try:
            if drafted is not None:
                await self.engine.store.write(standings.grant, ticket, by, drafted)
            elif tool and ticket.question and ticket.question.vouches and rights.is_own(ticket, by):
                session = View(self.engine, ticket.caller, ticket.conversation)
                await vouching.note_confirmation(session, tool, ticket)
        except StoreError as error:
            log.warning(
                "What ticket %s allowed for later calls was not stored: %s", ticket.id, error
            )

    def offer(self, ticket: Ticket) -> standings.Offer | None:
        """The standing approval that a ticket's caller could give. None if they are not asked."""
        return standings.offer_for(self.engine, _whole(ticket))

    async def standing(self, *, by: Caller | None = None) -> list[Standing]:
        """Those that hold, newest first. With `by`: their own, or an operator's tenant's."""
        return await standings.listed(self.engine, None if by is None else as_caller(by))

    async def revoke_standing(self, id: str, *, by: Caller) -> None:
        """Its caller or an operator ends it."""
        await standings.revoke(self.engine, id, as_caller(by))

    async def reject(self, ticket: str, *, by: Caller, reason: str = "") -> Result:
        """The model will hear the reason."""
        event = events.Rejected(as_caller(by), self._clipped(reason))
        return await self._end(ticket, event, Verdict.REJECTED)

    async def cancel(self, ticket: str, *, by: Caller, reason: str = "") -> Result:
        """Its caller or an operator withdraws a ticket. Raises Invalid if it has started."""
        event = events.Cancelled(as_caller(by), self._clipped(reason))
        return await self._end(ticket, event, Verdict.CANCELLED)

    async def _end(
        self, ticket: str, event: events.Rejected | events.Cancelled, verdict: Verdict
    ) -> Result:
        """A "no" holds for a ticket that has replaced this one. A "yes" does not."""
        found = await lookups.current(self.engine, ticket)
        while True:
            found = await self.engine.ledger.move(await lookups.latest(self.engine, found), event)
            if found.replaced_by is None:
                return verdicts.answer(found, verdict, privacy.as_seen_by(found, event.by).result)

    def _clipped(self, words: str | None) -> str:
        return encodable(str(words or "")[: min(_REASON_CHARS, self.limits.result_chars // 2)])

    async def pause(
        self,
        *,
        by: Caller,
        tool: str | None = None,
        caller: str | None = None,
        reason: str = "",
        everywhere: bool = False,
    ) -> None:
        """An operator stops a tool, a caller or, with neither, all writes, in their own tenant."""
        await controls.set_pause(self.engine, as_caller(by), tool, caller, reason or "", everywhere)

    async def unpause(
        self,
        *,
        by: Caller,
        tool: str | None = None,
        caller: str | None = None,
        reason: str = "",
        everywhere: bool = False,
    ) -> bool:
        """Lifts the pause with the same tool and caller, and says whether there was one."""
        which = tool, caller, reason or "", everywhere
        return await controls.set_pause(self.engine, as_caller(by), *which, lifts=True)

    async def pauses(self, *, by: Caller | None = None) -> list[Pause]:
        """Those in force. With `by`, those that hold in their tenant."""
        found = await controls.in_force(self.engine)
        return [x for x in found if by is None or x.everywhere or x.tenant == as_caller(by).tenant]

    async def settle(self, ticket: str, *, by: Caller, happened: bool) -> Result:
        """Says whether a write in doubt took effect. Raises Invalid if that cannot be said yet."""
        if not isinstance(happened, bool):
            raise DefinitionError(f"happened must be True or False, not {happened!r}.")
        event = events.Settled(happened, as_caller(by))
        found = await lookups.current(self.engine, ticket)
        settled = await settling.settle(self.engine, found, event)
        verdict = Verdict.HAPPENED if happened else Verdict.DID_NOT_HAPPEN
        return verdicts.answer(settled, verdict, privacy.as_seen_by(settled, by).result)

    async def recover(self) -> list[Result]:
        """Runs what was approved and never ran, and resolves what doubt it safely can."""
        return await recovery.recover(self.engine)

    async def ticket(self, id: str, *, by: Caller | None = None) -> Ticket:
        """With `by`, as they may see it. Raises NotFound if there is none, or they may not."""
        if by is None:
            return await lookups.current(self.engine, id)
        if self.auditor in as_caller(by).roles:
            audited = await lookups.current(self.engine, id)
            if rights.is_in_audit_of(audited, by, self.auditor):
                return privacy.as_seen_by(audited, by)
        found = await lookups.search(self.engine, {"id": lookups.ticket_id(id)}, by=as_caller(by))
        if not found:
            raise NotFound(f"There is no ticket {id:.80}.")
        return found[0]

    async def tickets(
        self,
        state: str | Iterable[str] | None = None,
        *,
        caller: str | None = None,
        tool: str | None = None,
        by: Caller | None = None,
        before: Ticket | None = None,
        limit: int | None = None,
    ) -> list[Ticket]:
        """Newest first. With `by`, only their own and those that they may decide or settle."""
        states = [state] if isinstance(state, str) else list(state or ())
        for each in states:
            if each not in list(State):
                raise DefinitionError(f"{each!r} is not one of the states: {', '.join(State)}.")
        filters = _filters(caller=caller, tool=tool)
        viewer = None if by is None else as_caller(by)
        wanted = list(map(State, states))
        before = None if before is None else _whole(before)
        return await lookups.search(self.engine, filters, wanted, viewer, before, limit)

    async def audit(
        self,
        *,
        caller: str | None = None,
        tool: str | None = None,
        status: Status | str | None = None,
        conversation: str | None = None,
        ticket: str | None = None,
        event: str | None = None,
        since: float | datetime | None = None,
        before: audit.Cursor | None = None,
        limit: int = 100,
        by: Caller | None = None,
    ) -> list[audit.Record]:
        """Records, newest first. With `by`: their tenant's if they are an auditor, else none."""
        if limit < 1 or (by is not None and self.auditor not in as_caller(by).roles):
            return []
        audit.check_event(event)
        await self.engine.audit_log.flush()
        since = since.timestamp() if isinstance(since, datetime) else since
        if not isinstance(since, int | float | None):
            raise DefinitionError(f"since must be a datetime or a Unix time, not {since!r:.80}.")
        filters = _filters(
            gate=self.name,
            tenant=None if by is None else by.tenant or "",
            caller=caller,
            tool=tool,
            status=status and str(status),
            conversation=conversation,
            ticket=ticket,
            event=event,
        )
        return await self.engine.store.read(audit.search, filters, since, before, limit)

    async def erase(self, caller_id: str, *, by: Caller) -> erasing.Erased:
        """An operator removes a person's text, in their own tenant. That a call happened stays."""
        return await erasing.erase(self.engine, caller_id, as_caller(by))

    async def verify_audit(self, checkpoint: str | None = None) -> Verification:
        """Finds records that were changed, removed or put in. It reads the whole audit."""
        await self.engine.audit_log.flush()
        return await in_thread(self.engine.audit_log.chain.verify, checkpoint)

    async def start(self) -> None:
        """Opens the lifespans on this event loop. The first call does it if nothing else has."""
        await self.engine.lifespans.open()

    async def aclose(self) -> None:
        """Waits for running writes, to their deadlines, then flushes the audit and closes all.

        Raises StoreError if the store cannot take the audit's last records.
        """
        self._retries.stop()
        await self.engine.watch.drain()
        try:
            await self.engine.lifespans.close()
        finally:
            await self.engine.ledger.drain()
            try:
                await self.engine.audit_log.flush()
                await in_thread(self.engine.sources.flush_if_possible)
                await in_thread(self.engine.audit_log.chain.finish)
            finally:
                await in_thread(self.engine.store.close)

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, kind: object, raised: BaseException | None, trace: object) -> None:
        try:
            await self.aclose()
        except StoreError as error:
            if raised is None:
                raise
            log.error("The gate closed with audit records not stored: %s", error)

    start_sync = twin(start)
    approve_sync = twin(approve)
    reject_sync = twin(reject)
    cancel_sync = twin(cancel)
    pause_sync = twin(pause)
    unpause_sync = twin(unpause)
    pauses_sync = twin(pauses)
    standing_sync = twin(standing)
    revoke_standing_sync = twin(revoke_standing)
    settle_sync = twin(settle)
    recover_sync = twin(recover)
    ticket_sync = twin(ticket)
    tickets_sync = twin(tickets)
    audit_sync = twin(audit)
    erase_sync = twin(erase)
    verify_audit_sync = twin(verify_audit)
    close = aclose_sync = twin(aclose)


def _whole(ticket: Ticket) -> Ticket:
    if not isinstance(ticket, Ticket):
        raise DefinitionError(f"Pass a Ticket, from `await gate.ticket(id)`, not {ticket!r:.80}.")
    return ticket


def _filters(**given: str | None) -> dict[str, Any]:
    for name, value in given.items():
        if not isinstance(value, str | None):
            raise DefinitionError(f"{name} must be a string, not a {type(value).__name__}.")
    return given
