"""One transaction's view of the tickets. It gives facts, applies effects, and decides nothing.

The facts that a batch is likely to need are fetched together, and no effect is waited for before
the commit, so a batch costs two round trips however many calls it has. A fact that was not fetched
is asked for after writing the effects so far, so each event sees all that came before it.

Each query is put so that for a new call that meets no other it finds no row. `presuming.py` rests
on that for its speed, though not for its safety.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

from msgspec import Struct

from callgate.core.tickets import events
from callgate.core.tickets.facts import ALIVE_SECONDS, Lock, Start
from callgate.core.tickets.ticket import State, Ticket
from callgate.core.values.caller import Caller
from callgate.core.values.errors import NotFound
from callgate.core.values.keys import fresh
from callgate.core.values.limits import Limits
from callgate.store import audit, memories, policy, ticket_rows
from callgate.store.database import PRESUMED_TO_SECONDS, Row, Tx, marks, padded
from callgate.store.ticket_rows import SELECT, STAGE, UNFINISHED, ticket_of

_LOOK_BACK = 64
_MOST_LISTED = 8192
_OF_CALLER = "caller = ? AND gate = ? AND tenant = ? AND kind = 'write'"
_TICKETS = f"{SELECT} WHERE id IN {{list}}"
_IDENTITIES = "SELECT identity, ticket FROM calls WHERE identity IN {list}"
_FORGET = "DELETE FROM calls WHERE identity = ? AND ticket = ?"
_UNFINISHED = f"{SELECT} WHERE fingerprint IN {{list}} AND {STAGE} = 'unfinished'"
_HISTORIES = (
    "SELECT column1 FROM (VALUES {rows}) AS asked WHERE (SELECT 1 FROM tickets "
    f"WHERE fingerprint = column1 AND {STAGE} = 'done' LIMIT 1) IS NOT NULL"
)
_LOST_LEASES = (
    "SELECT column1, column2 FROM (VALUES {pairs}) AS asked WHERE (SELECT 1 FROM locks "
    "WHERE name = column1 AND attempt = column2 AND ticket IS NULL) IS NULL"
)
_STARTED_SINCE = (
    "SELECT 1 FROM tickets WHERE caller IN {list} AND created > ? UNION ALL "
    "SELECT 1 FROM tickets WHERE caller IN {list} AND started > created AND started > ?"
)
_MARKS = "SELECT name, value, expires FROM marks WHERE name IN {list}"
_LOCKS = "SELECT name, attempt, ticket, expires FROM locks WHERE name IN {list}"
# Spelled as the index `tickets_open` is.
_WAITING = (
    "SELECT caller, gate, tenant, state, tool, due FROM tickets "
    "WHERE caller || '' IN {list} AND state || '' IN ('pending', 'approved', 'in_doubt')"
)
_NEW_HOLDER = (
    "ON CONFLICT (name) DO UPDATE SET "
    "attempt = excluded.attempt, ticket = excluded.ticket, expires = excluded.expires"
)


class Wanted(Struct):
    """What to fetch ahead."""

    tickets: set[str] = set()
    identities: set[str] = set()
    fingerprints: set[str] = set()
    histories: set[str] = set()
    """Fingerprints of which it will matter whether any is done."""
    marks: set[str] = set()
    locks: set[str] = set()
    leases: set[tuple[str, str]] = set()
    """Locks, each with the attempt that should have it. Only that much is learnt of them."""
    starters: set[str] = set()
    """Callers who may start a new write."""
    callers: set[str] = set()
    """Those who may open a ticket that waits."""
    guarded: set[str] = set()
    """Marks that the transaction has locked before fetching them."""


class _Unwritten(Struct):
    tickets: dict[str, tuple[Ticket, str | None]] = {}
    calls: list[Row] = []
    records: list[tuple[audit.Heading, list[audit.Entry]]] = []
    locks: dict[str, Lock] = {}
    released: list[str] = []
    given_back: list[events.GiveBack] = []
    marks: dict[str, Row] = {}
    outdated: set[tuple[str, str]] = set()
    audiences: set[tuple[str, str]] = set()


def guard_of(mark: str) -> str:
    """Sorts after every other key, so that taking it late keeps to the order of locks."""
    return f"\U0010ffff{mark}"


def last_heard(tx: Tx, ticket: Ticket, own_runner: str) -> float:
    """When the process that began the ticket's latest run was last known to be alive."""
    runner = (ticket.attempt or "").partition(".")[0]
    if runner == own_runner:
        return math.inf
    return max(ticket.alive, policy.alive_until(tx, runner)) - ALIVE_SECONDS


@lru_cache(maxsize=256)
def _for_so_many(sql: str, count: int) -> str:
    rows, pairs = (", ".join([row] * count) for row in ("(?)", "(?, ?)"))
    return sql.format(list=marks(range(count)), rows=rows, pairs=pairs)


class Books:
    def __init__(self, tx: Tx, gate: str, limits: Limits, operator: str, runner: str) -> None:
        self._tx, self._gate, self._runner = tx, gate, runner
        self.limits, self.operator = limits, operator
        self.now = 0.0
        self.last_link: str | None = None
        self._tickets: dict[str, Ticket] = {}
        self._identities: dict[str, str | None] = {}
        self._unfinished: dict[str, list[str]] = {}
        self._guarded: set[str] = set()
        self._turns: dict[str, set[str]] = {}
        self._none_done: set[str] = set()
        self._marks: dict[str, Row | None] = {}
        self._locks: dict[str, Lock | None] = {}
        self._waiting: dict[str, Counter[tuple[str, str | None]]] = {}
        """For each caller id, by tenant and, for tickets in doubt, by tool."""
        self._unwritten: _Unwritten | None = None

    # Fetching.

    def assume(self, ticket: Ticket) -> None:
        """Saves fetching a ticket that this process wrote. If it has changed, saving it fails."""
        self._tickets.setdefault(ticket.id, ticket)

    def fetch(self, wanted: Wanted) -> None:
        self.write()
        self._guarded |= wanted.guarded
        asked: list[tuple[Callable[[Any, list[Row]], None], object, Callable[[], list[Row]]]] = [
            (take, names, self._among(sql, names))
            for names, sql, take in (
                (wanted.tickets, _TICKETS, self._take_tickets),
                (wanted.identities, _IDENTITIES, self._take_identities),
                (wanted.fingerprints, _UNFINISHED, self._take_unfinished),
                (wanted.histories, _HISTORIES, self._take_histories),
                (wanted.marks, _MARKS, self._take_marks),
                (wanted.leases, _LOST_LEASES, self._take_leases),
                (wanted.locks, _LOCKS, self._take_locks),
                (wanted.callers, _WAITING, self._take_waiting),
            )
            if names
        ]
        for take, names, rows in asked:
            take(names, rows())

    def rule_out_later_starts(self, callers: set[str]) -> None:
        """For a transaction that presumes its time, and so reads it before it has its locks.

        If it is held up, its write must not be stored as the earlier of two when it is the later.
        """
        if callers:
            both = [*padded(callers), self._tx.now + PRESUMED_TO_SECONDS]
            self._tx.send(_for_so_many(_STARTED_SINCE, len(both) - 1), *both, *both)()

    def _take_tickets(self, ids: set[str], rows: list[Row]) -> None:
        for row in rows:
            self._tickets[row[0]] = ticket_of(row)

    def _take_identities(self, identities: set[str], rows: list[Row]) -> None:
        self._identities |= dict.fromkeys(identities) | dict(rows)

    def _take_unfinished(self, fingerprints: set[str], rows: list[Row]) -> None:
        self._unfinished |= {fingerprint: [] for fingerprint in fingerprints}
        for ticket in sorted(map(ticket_of, rows), key=lambda each: each.created):
            self._tickets[ticket.id] = ticket
            self._unfinished[ticket.fingerprint].append(ticket.id)

    def _take_histories(self, fingerprints: set[str], rows: list[Row]) -> None:
        self._none_done |= fingerprints - {fingerprint for (fingerprint,) in rows}

    def _take_marks(self, names: set[str], rows: list[Row]) -> None:
        self._marks |= dict.fromkeys(names) | {row[0]: row[1:] for row in rows}

    def _take_leases(self, leases: set[tuple[str, str]], lost: list[Row]) -> None:
        for name, attempt in leases.difference(lost):
            self._locks[name] = Lock(attempt, None, None)

    def _take_locks(self, names: set[str], rows: list[Row]) -> None:
        self._locks |= dict.fromkeys(names) | {row[0]: Lock(*row[1:]) for row in rows}

    def _take_waiting(self, callers: set[str], rows: list[Row]) -> None:
        self._waiting |= {caller: Counter() for caller in callers}
        for caller, gate, tenant, state, tool, due in rows:
            if gate == self._gate and (due is None or due > self._tx.now):
                self._waiting[caller][tenant, tool if state == "in_doubt" else None] += 1

    def _among(self, sql: str, values: Iterable[str | Row]) -> Callable[[], list[Row]]:
        every, asked = list(values), []
        for start in range(0, len(every), _MOST_LISTED):
            listed = padded(every[start : start + _MOST_LISTED])
            parameters = chain.from_iterable(listed) if isinstance(listed[0], tuple) else listed
            asked.append(self._tx.send(_for_so_many(sql, len(listed)), *parameters))
        return lambda: [row for rows in asked for row in rows()]

    def _ask(self, sql: str, *parameters: object) -> list[Row]:
        self.write()
        return self._tx.send(sql, *parameters)()

    # Facts.

    def ticket(self, id: str) -> Ticket:
        if id not in self._tickets:
            self.fetch(Wanted(tickets={id}))
        if id not in self._tickets:
            raise NotFound(f"There is no ticket {id:.80}.")
        return self._tickets[id]

    def ticket_for(self, identity: str) -> str | None:
        if identity not in self._identities:
            self.fetch(Wanted(identities={identity}))
        return self._identities[identity]

    def unfinished(self, fingerprints: Sequence[str]) -> list[Ticket]:
        found = []
        for fingerprint in fingerprints:
            if fingerprint not in self._unfinished:
                self.fetch(Wanted(fingerprints={fingerprint}))
            found += [self._tickets[id] for id in self._unfinished[fingerprint]]
        return found

    def edited_from(self, fingerprints: Sequence[str]) -> list[Ticket]:
        sql = f"{SELECT} WHERE origin IN {marks(fingerprints)} AND state || '' IN {UNFINISHED}"
        return [ticket_of(row) for row in self._ask(sql, *fingerprints)]

    def done_as_edited(self, fingerprints: Sequence[str]) -> list[Ticket]:
        where = f"origin IN {marks(fingerprints)} AND state || '' = 'done'"
        sql = f"{SELECT} WHERE {where} ORDER BY created + 0 DESC LIMIT 1"
        return [ticket_of(row) for row in self._ask(sql, *fingerprints)]

    def done(self, fingerprints: Sequence[str]) -> list[Ticket]:
        newest = (
            f"SELECT id FROM tickets WHERE fingerprint = ? AND {STAGE} = 'done' "
            "ORDER BY created DESC"
        )
        sql = (
            f"{SELECT} WHERE id IN ({newest} LIMIT {_LOOK_BACK}) "
            f"AND (client <> 'answered' OR id = ({newest} LIMIT 1)) ORDER BY created DESC"
        )
        found: list[Ticket] = []
        for fingerprint in fingerprints:
            if fingerprint not in self._none_done:
                found += map(ticket_of, self._ask(sql, fingerprint, fingerprint))
        return found

    def tickets_of(self, turn: str) -> set[str]:
        if turn not in self._turns:
            rows = self._ask("SELECT ticket FROM calls WHERE turn = ?", turn)
            self._turns[turn] = {id for (id,) in rows}
        return self._turns[turn]

    def writes_since(self, ticket: Ticket) -> list[tuple[str, str | None]]:
        """The latest few hundred."""
        later = f"{_OF_CALLER} AND created > ? AND conversation = ? ORDER BY created DESC LIMIT 256"
        sql = f"SELECT fingerprint, secrets_digest FROM tickets WHERE {later}"
        whose = self._whose(ticket.caller)
        return self._ask(sql, *whose, ticket.created, ticket.conversation or "")

    def latest_start(self, caller: Caller) -> Start | None:
        """It is the last to be created of those that ran, unless one that waited began later."""
        sql = f"SELECT id, COALESCE(started, created) FROM tickets WHERE {_OF_CALLER}"
        orders = "runs > 0 ORDER BY created DESC", "started > created ORDER BY started DESC"
        self.write()
        asked = [
            self._tx.send(f"{sql} AND {each} LIMIT 1", *self._whose(caller)) for each in orders
        ]
        starts = [Start(*row) for rows in asked for row in rows()]
        return max(starts, key=lambda each: each.at, default=None)

    def last_heard(self, ticket: Ticket) -> float:
        return last_heard(self._tx, ticket, self._runner)

    def waiting(self, caller: Caller, tool: str) -> int:
        if caller.id not in self._waiting:
            self.fetch(Wanted(callers={caller.id}))
        counts, tenant = self._waiting[caller.id], caller.tenant or ""
        return counts[tenant, None] + counts[tenant, tool]

    def lock(self, name: str) -> Lock | None:
        if name not in self._locks:
            self.fetch(Wanted(locks={name}))
        return self._locks[name]

    def mark(self, name: str) -> str | None:
        if name not in self._marks:
            self.fetch(Wanted(marks={name}))
        found = self._marks[name]
        if found is None or (found[1] is not None and found[1] <= self.now):
            return None
        return str(found[0])

    def guarded_mark(self, name: str) -> str | None:
        if name not in self._guarded:
            self._tx.serialize(guard_of(name))
            self.fetch(Wanted(marks={name}, guarded={name}))
        return self.mark(name)

    def _whose(self, caller: Caller) -> tuple[str, str, str]:
        return caller.id, self._gate, caller.tenant or ""

    # Effects.

    def apply(self, effect: events.Effect) -> None:
        unsaved = self._unwritten.tickets if self._unwritten else ()
        if type(effect) is events.Save and effect.ticket.id in unsaved:
            self.write()  # The table takes one version at a time.
        unwritten = self._unwritten = self._unwritten or _Unwritten()
        match effect:
            case events.Save():
                unwritten.tickets[effect.ticket.id] = effect.ticket, effect.sealed
                self._saved(effect.ticket)
            case events.Audit():
                unwritten.records.append(self._record(effect))
            case events.Remember(identity, turn, ticket):
                unwritten.calls.append((identity or fresh(), ticket, turn))
                if identity:
                    self._identities[identity] = ticket
                if turn is not None and turn in self._turns:
                    self._turns[turn].add(ticket)
            case events.Forget(identities, ticket):
                self.write()
                for name in identities:
                    self._tx.send(_FORGET, name, ticket)
                    self._identities.pop(name, None)
            case events.Outdate(tenant, tools):
                unwritten.outdated.update((tenant or "", tool) for tool in tools)
            case events.Show(ticket, roles):
                unwritten.audiences.update((ticket, role) for role in roles)
            case events.Memorise(changes):
                assert isinstance(changes, memories.Changes)
                memories.merge(self._tx, changes)
            case events.Hold(names, lock):
                for name in names:
                    self._locks[name] = unwritten.locks[name] = lock
            case events.Release(ticket):
                unwritten.released.append(ticket)
                self._drop_locks(unwritten, lambda lock: lock.ticket == ticket)
            case events.GiveBack(_, attempt):
                unwritten.given_back.append(effect)
                self._drop_locks(unwritten, lambda lock: lock[:2] == (attempt, None))
            case events.Mark(name, until, value):
                self._marks[name] = unwritten.marks[name] = value, until

    def _saved(self, ticket: Ticket) -> None:
        is_new = ticket.id not in self._tickets and not ticket.version
        self._tickets[ticket.id] = ticket
        unfinished = self._unfinished.get(ticket.fingerprint)
        if unfinished is not None:
            if is_new:
                unfinished.append(ticket.id)
            elif ticket.finished and ticket.id in unfinished:
                unfinished.remove(ticket.id)
        if ticket.state is State.DONE:
            self._none_done.discard(ticket.fingerprint)
        if is_new and ticket.state is not State.RUNNING and ticket.caller.id in self._waiting:
            self._waiting[ticket.caller.id][ticket.caller.tenant or "", None] += 1
        if ticket.has_secrets and ticket.finished:
            self._tx.scrub()

    def _drop_locks(self, unwritten: _Unwritten, is_dropped: Callable[[Lock], bool]) -> None:
        for name, lock in self._locks.items():
            if lock is not None and is_dropped(lock):
                self._locks[name] = None
                unwritten.locks.pop(name, None)

    def _record(self, effect: events.Audit) -> tuple[audit.Heading, list[audit.Entry]]:
        ticket = effect.ticket
        about = ticket.caller, ticket.conversation, ticket.tool, ticket.kind
        heading = audit.heading(*about, effect.event, effect.status, ticket.id, effect.by)
        arguments = audit.clip(ticket.arguments_text.encode(), self.limits.audit_argument_bytes)
        return heading, [(time.time(), effect.seconds, ticket.call_id, arguments, effect.detail)]

    def write_ahead(self) -> None:
        """Gives the database the bulk of the effects so far, to work on while more are decided."""
        if self._unwritten is not None and self._tx.works_apart:
            self._write_own_rows(self._unwritten)
            self._tx.begin_on_sent()

    def _write_own_rows(self, unwritten: _Unwritten) -> None:
        """Rows of callers whose locks are held, so no other batch can want them.

        The rest, such as marks, are shared, and are written together in one order by every batch.
        """
        ticket_rows.save(self._tx, unwritten.tickets.values())
        self._tx.insert("calls", ("identity", "ticket", "turn"), unwritten.calls)
        audit.append(self._tx, self._gate, unwritten.records, self.last_link)
        unwritten.tickets, unwritten.calls, unwritten.records = {}, [], []

    def write(self) -> None:
        """Sends the effects so far."""
        tx, unwritten, self._unwritten = self._tx, self._unwritten, None
        if unwritten is None:
            return
        self._write_own_rows(unwritten)
        if unwritten.released:
            self._among("DELETE FROM locks WHERE ticket IN {list}", unwritten.released)
        for each in unwritten.given_back:
            names = padded(each.names)
            where = f"name IN {marks(names)} AND attempt = ? AND ticket IS NULL"
            tx.send(f"DELETE FROM locks WHERE {where}", *names, each.attempt)
        if unwritten.locks:
            held = [(name, *lock) for name, lock in unwritten.locks.items()]
            tx.insert("locks", ("name", "attempt", "ticket", "expires"), held, _NEW_HOLDER)
        if unwritten.audiences:
            rows = sorted(unwritten.audiences)
            tx.insert("audiences", ("ticket", "role"), rows, "ON CONFLICT DO NOTHING")
        if unwritten.marks:
            policy.set_marks(tx, [(name, *mark) for name, mark in unwritten.marks.items()])
        if unwritten.outdated:
            policy.note_changes(tx, unwritten.outdated)
