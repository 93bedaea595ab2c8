"""Tickets as rows, and the queries that only read them."""

from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from callgate.core.tickets.rights import Share
from callgate.core.tickets.ticket import (
    CALLER,
    Approval,
    Client,
    Decision,
    Needs,
    Question,
    State,
    Ticket,
    Verdict,
)
from callgate.core.values.caller import Caller
from callgate.store.database import Row, Tx, conditions, marks

UNFINISHED = "('pending', 'approved', 'running', 'in_doubt')"
STAGE = f"CASE WHEN state IN {UNFINISHED} THEN 'unfinished' ELSE state END"
"""For a search by fingerprint, whose index has this in place of the state."""
_FIXED = (
    "id, gate, tool, kind, packed_caller, conversation, call_id, arguments, summary, created, "
    "fingerprint, origin, secrets_digest, schema_digest, credential"
)
_CHANGING = (
    "state, approval, question, decisions, details, replaced_by, result, "
    "due, wake, expires, started, ended, runs, attempt, alive, client"
)
SELECT = f"SELECT {_FIXED}, {_CHANGING}, version, sealed IS NOT NULL, decided_by FROM tickets"
_SAVED = tuple(f"{_FIXED}, {_CHANGING}, version, sealed, tenant, caller".split(", "))
_OR_UPDATE = (
    "ON CONFLICT (id) DO UPDATE SET "
    + "".join(f"{column} = excluded.{column}, " for column in _CHANGING.split(", "))
    + f"sealed = CASE WHEN excluded.state IN {UNFINISHED} THEN tickets.sealed END, "
    + "version = CASE WHEN excluded.version = tickets.version + 1 THEN excluded.version ELSE {} END"
)
_json = msgspec.json.Encoder().encode
_read_question = msgspec.json.Decoder(Question).decode
_read_decisions = msgspec.json.Decoder(list[tuple[str, Verdict, float | None, str]]).decode
_caller = lru_cache(maxsize=1024)(Caller.unpack)


_DETAILS = (
    *("preview", "terms", "escalated_to", "reminders", "over_budgets"),
    *("erased", "sources", "standing", "spent", "edits", "replaces", "doubted", "left"),
)
"""Fields that most tickets leave empty. Those that one has are kept together, as JSON."""
_Details = msgspec.defstruct(
    "_Details",
    [(x.name, x.type, x.default) for x in msgspec.structs.fields(Ticket) if x.name in _DETAILS],
)
_read_details = msgspec.json.Decoder(_Details).decode
_details_of = attrgetter(*_DETAILS)


def ticket_of(row: Row) -> Ticket:
    id, gate, tool, kind, caller, conversation, call_id, text, summary, created = row[:10]
    fingerprint, origin, secrets_digest, schema_digest, credential = row[10:15]
    state, approval, question, decisions, details, replaced_by, result = row[15:22]
    due, wake, expires, started, ended, runs, attempt, alive, client = row[22:31]
    version, is_sealed, decided_by = row[31:]
    return Ticket(
        id=id,
        gate=gate,
        state=State(state),
        tool=tool,
        kind=kind,
        caller=_caller(caller),
        conversation=conversation or None,
        call_id=call_id,
        arguments_text=text,
        summary=summary,
        approval=_approval(approval),
        question=_read_question(question) if question else None,
        decisions=_decisions(decisions, decided_by, state),
        replaced_by=replaced_by,
        stored_result=result,
        created=created,
        due=due,
        wake=wake,
        origin=origin,
        expires=expires,
        started=started,
        ended=ended,
        fingerprint=fingerprint,
        secrets_digest=secrets_digest,
        has_secrets=bool(is_sealed),
        schema_digest=schema_digest,
        credential=credential,
        runs=runs,
        attempt=attempt,
        alive=alive,
        client=Client(client),
        version=version,
        **(msgspec.structs.asdict(_read_details(details)) if details else {}),
    )


def _decisions(listed: str | None, decided_by: str | None, state: str) -> tuple[Decision, ...]:
    if listed:
        return tuple(Decision(_caller(by), *rest) for by, *rest in _read_decisions(listed))  # type: ignore[arg-type]
    if decided_by:  # As release 0.1.0 stored its one decision.
        verdict = Verdict.REJECTED if state == "rejected" else Verdict.APPROVED
        return (Decision(_caller(decided_by), verdict, None),)
    return ()


def _row(ticket: Ticket, sealed: str | None) -> Row:
    caller = ticket.caller
    decisions = [(each.by.packed, each.verdict, each.at, each.note) for each in ticket.decisions]
    values = _details_of(ticket)
    details = any(values) and {name: x for name, x in zip(_DETAILS, values, strict=True) if x}
    return (
        *(ticket.id, ticket.gate, ticket.tool, ticket.kind, caller.packed),
        *(ticket.conversation or "", ticket.call_id, ticket.arguments_text, ticket.summary),
        *(ticket.created, ticket.fingerprint, ticket.origin, ticket.secrets_digest),
        *(ticket.schema_digest, ticket.credential),
        *(str(ticket.state), _spelled(ticket.approval), _text(ticket.question)),
        *(_text(decisions), _text(details), ticket.replaced_by, ticket.stored_result),
        *(ticket.due, ticket.wake, ticket.expires, ticket.started, ticket.ended),
        *(ticket.runs, ticket.attempt, ticket.alive, str(ticket.client)),
        *(ticket.version, sealed, caller.tenant or "", caller.id),
    )


def _text(value: object) -> str | None:
    return _json(value).decode() if value else None


def _spelled(approval: Needs) -> str:
    """A role as it is. No role begins with "@", so the rest do."""
    if isinstance(approval, list):
        return f"@{_json(approval).decode()}"
    return approval if isinstance(approval, str) else approval.value


def _approval(text: str) -> Needs:
    if text.startswith("@["):
        return [CALLER if each == CALLER.value else each for each in msgspec.json.decode(text[1:])]
    return Approval(text) if text.startswith("@") else text


def save(tx: Tx, tickets: Iterable[tuple[Ticket, str | None]]) -> None:
    """New tickets, each with its sealed arguments, and the next versions of stored ones."""
    tx.insert("tickets", _SAVED, [_row(*each) for each in tickets], _or_update(tx.refused_value))


@cache
def _or_update(refused_value: str) -> str:
    """It fails for a version that does not follow the stored one."""
    return _OR_UPDATE.format(refused_value)


def overwrite(tx: Tx, ticket: Ticket, revisit: float | None) -> None:
    """For erasure, which also changes what is otherwise fixed. Hold the ticket's `turn_key`."""
    row = dict(zip(_SAVED, _row(ticket, None), strict=True))
    row |= {"version": ticket.version + 1, "decided_by": None, "revisit": revisit}
    del row["id"], row["sealed"]
    columns = ", ".join(f"{column} = ?" for column in row)
    tx.send(f"UPDATE tickets SET {columns} WHERE id = ?", *row.values(), ticket.id)


def load(tx: Tx, gate: str, id: str) -> Ticket | None:
    rows = tx.send(f"{SELECT} WHERE id = ?", id)() if id.isprintable() else []
    return ticket_of(rows[0]) if rows and rows[0][1] == gate else None


def sealed_arguments(tx: Tx, id: str) -> str | None:
    return tx.all("SELECT sealed FROM tickets WHERE id = ?", id)[0][0]  # type: ignore[no-any-return]


class Owned(NamedTuple):
    """Enough of a ticket to put an event to it."""

    id: str
    tenant: str
    caller: str


def turn_key(gate: str, ticket: Owned) -> str:
    """What a transaction holds while it changes any ticket of this one's caller."""
    return f"{gate}\n{ticket.tenant}\n{ticket.caller}"


def overdue(tx: Tx, gate: str) -> list[Owned]:
    """Those to which a time has come: to expire, to fall in doubt, or to be reminded of."""
    sql = "SELECT id, tenant, caller FROM tickets WHERE {} <= ? AND gate || '' = ? LIMIT 256"
    asked = [tx.send(sql.format(column), tx.now, gate) for column in ("due", "wake")]
    return [Owned(*row) for rows in asked for row in rows()]


def made_with(tx: Tx, gate: str, credential: str) -> list[Owned]:
    """The tickets of one token that have not started."""
    where = "state IN ('pending', 'approved') AND gate = ? AND credential = ?"
    rows = tx.all(f"SELECT id, tenant, caller FROM tickets WHERE {where}", gate, credential)
    return [Owned(*row) for row in rows]


def left(tx: Tx, gate: str, approved: list[str], in_doubt: list[str], limit: int) -> list[str]:
    """The oldest tickets in each of two states, for the tools named. Doubt first: it has locks."""
    found = []
    for state, tools in (("in_doubt", in_doubt), ("approved", approved)):
        where = f"state = '{state}' AND gate = ? AND tool IN {marks(tools)}"
        sql = f"SELECT id FROM tickets WHERE {where} ORDER BY created LIMIT ?"
        found += [id for (id,) in tx.all(sql, gate, *tools, limit)] if tools else []
    return found


def visible(share: Share) -> tuple[str, list[Any]]:
    """The SQL test for a ticket in that share, and its parameters."""
    roles = ["", *share.roles]
    shown = f"SELECT 1 FROM audiences WHERE ticket = tickets.id AND role IN {marks(roles)}"
    tests = ["caller = ?", f"approval IN {marks(roles)}", f"EXISTS ({shown})"]
    if share.unfinished:
        tests.append(f"state IN {UNFINISHED}")
    return f"tenant = ? AND ({' OR '.join(tests)})", [share.tenant or "", share.caller, *roles * 2]


def search(
    tx: Tx,
    filters: dict[str, Any],
    states: Sequence[str],
    share: Share | None,
    before: Ticket | None,
    limit: int | None,
) -> list[Ticket]:
    """Newest first."""
    where, values = conditions({f"{column} = ?": value for column, value in filters.items()})
    if states:
        where += f" AND state IN {marks(states)}"
        values += map(str, states)
    if share:
        test, parameters = visible(share)
        where += f" AND {test}"
        values += parameters
    if before:
        where += " AND (created, id) < (?, ?)"
        values += [before.created, before.id]
    order = "ORDER BY created DESC, id DESC LIMIT ?"
    rows = tx.all(f"{SELECT} WHERE {where} {order}", *values, 2**62 if limit is None else limit)
    return [ticket_of(row) for row in rows]
