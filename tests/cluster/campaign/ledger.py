"""What really happened, and the verdict on it. This file knows nothing of callgate.

The bank lives in the campaign's own process, which no fault touches, and tools reach it over a
socket. It runs every request that it gets, so a write that is sent twice is seen twice.
"""

import json
import math
import time
from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import pairwise

TIMEOUT = 3
CLIENT_TIMEOUT = 2
NEEDS_STAFF = {"refund", "credit", "payout", "wire", "queued_wire"}
LOCKED = {"refund", "payout"}
IDEMPOTENT = {"upsert"}
_SLACK = 0.5
_REFUSALS = {"unavailable", "limited", "timeout"}
_STATES = {"ok": "done"} | {each: each for each in ("rejected", "failed", "expired", "cancelled")}


@dataclass
class Write:
    number: int
    tool: str
    account: int
    runs: list = field(default_factory=list)
    """Time, process and key of each start of its function."""
    effects: list = field(default_factory=list)
    """When it took effect."""
    voided: bool = False
    approved_at: float | None = None
    """When someone who may approve it first tried to."""
    sent: int = 0
    answers: list = field(default_factory=list)
    """Each status and ticket that a client or an approver was given."""
    amounts: list = field(default_factory=list)
    """What each start of its function was to pay, if it is a payment."""
    has_key: bool = field(default=False, kw_only=True)
    """If not, it is sent with a call id."""


@dataclass(frozen=True)
class Fault:
    kind: str
    start: float
    end: float
    pid: int | None = None
    """The one process that it can have harmed, if there is only one."""


@dataclass(frozen=True)
class Stored:
    """A ticket as the store has it in the end."""

    id: str
    number: int
    state: str
    starts: list
    was_in_doubt: bool

    def is_near(self, faults, pid=None):
        """Whether a fault fell between its first run's claim and that run's deadline."""
        start = min(self.starts, default=0)
        return is_near(start, start + TIMEOUT, faults, pid)


def is_near(start, end, faults, pid=None):
    return any(
        fault.start < end
        and start < fault.end + _SLACK
        and (None in (pid, fault.pid) or pid == fault.pid)
        for fault in faults
    )


class Bank:
    def __init__(self, writes):
        self.writes = writes
        """Each write or series, by its number."""

    def void(self, number):
        """Says whether a write took effect, and makes sure that it stays so."""
        write = self.writes[number]
        write.voided = not write.effects
        return bool(write.effects)

    def _answer(self, verb, number, pid, key, facts):
        write = self.writes[number]
        if verb == "add":
            write.effects.append((key, tuple(facts)))
            return True
        if verb == "void":
            return self.void(number)
        if verb == "begin":
            write.runs.append((time.time(), pid, key))
            write.amounts.append(facts)
        elif not write.voided:
            write.effects.append(time.time())
        return not write.voided

    async def serve(self, reader, writer):
        try:
            while (line := await reader.readline()).endswith(b"\n"):
                writer.write(b"%d\n" % self._answer(*json.loads(line)))
        except ConnectionError:
            pass
        finally:
            writer.close()


def verdict(writes, tickets, faults):
    """Every breach of a guarantee, as "kind: detail"."""
    by_number = defaultdict(list)
    for ticket in tickets:
        by_number[ticket.number].append(ticket)
    found = [
        f"{kind}: {write} {by_number[write.number]}"
        for write in writes
        for kind in _breaches(*_less_false_starts(write, by_number[write.number], faults), faults)
    ]
    return found + list(_overlaps(writes))


def _less_false_starts(write, tickets, faults):
    """A fault may end a ticket before its function is called. Its key then opens another."""
    called = {key for _, _, key in write.runs}
    in_order = sorted(tickets, key=lambda each: min(each.starts, default=math.inf))
    unrun = {
        each.id
        for each in in_order[:-1]
        if write.has_key
        and each.state == "failed"
        and each.id not in called
        and each.is_near(faults)
    }
    answers = [(status, id) for status, id in write.answers if id not in unrun or status in _STATES]
    return replace(write, answers=answers), [each for each in tickets if each.id not in unrun]


def _breaches(write, tickets, faults):
    told = {status for status, _ in write.answers}
    keys = {key for _, _, key in write.runs}
    if len(keys if write.tool in IDEMPOTENT else write.runs) > 1:
        yield "ran twice"
    approved_at = math.inf if "rejected" in told else write.approved_at or math.inf
    if write.runs and write.tool in NEEDS_STAFF and write.runs[0][0] < approved_at:
        yield "ran unapproved"
    if {id for _, id in write.answers if id} - {ticket.id for ticket in tickets}:
        yield "acknowledged ticket lost"
    if len(tickets) > 1:
        yield "two tickets"
    if "ok" in told and not write.effects:
        yield "untrue ok"
    if write.runs and write.sent == 1 and write.tool not in NEEDS_STAFF and told & _REFUSALS:
        yield "told nothing was done"
    if not tickets:
        if write.runs:
            yield "ran with no ticket"
        return
    ticket = tickets[0]
    if ticket.state != "in_doubt" and (ticket.state == "done") != bool(write.effects):
        yield "untrue state"
    outcomes = {_STATES[status] for status in told if status in _STATES}
    if outcomes - {ticket.state} and ticket.state != "in_doubt":  # It may be known, and unstored.
        yield "acknowledged outcome changed"
    if ticket.state in ("approved", "running") or (ticket.state == "pending" and "running" in told):
        yield "left unfinished"
    if (ticket.was_in_doubt or ticket.state == "in_doubt") and not was_hit(write, ticket, faults):
        yield "in doubt with no fault"


def was_hit(write, ticket, faults):
    pid = write.runs[0][1] if len(write.runs) == len(ticket.starts) > 0 else None
    return ticket.is_near(faults, pid)


def _overlaps(writes):
    spans = defaultdict(list)
    for write in writes:
        if write.tool in LOCKED and write.effects:
            spans[write.account].append((write.runs[0][0], write.effects[-1], write.number))
    for each in map(sorted, spans.values()):
        for first, second in pairwise(each):
            if second[0] < first[1]:
                yield f"ran together under one lock: {first} {second}"
