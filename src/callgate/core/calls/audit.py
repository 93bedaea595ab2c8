"""Audit records that no ticket commits, on their way to the store in batches.

The thread that writes them is no daemon and lives only while some wait, so a normal exit flushes.
"""

import asyncio
import logging
import math
import threading
import time
import weakref
from collections import defaultdict
from collections.abc import Callable

from callgate.core.calls.allowance import Allowance
from callgate.core.calls.ledger import Ledger
from callgate.core.calls.pauses import Pauses
from callgate.core.runtime.blocking import onto_a_loop
from callgate.core.runtime.threads import after_fork, in_thread
from callgate.core.tickets.events import Audit, Noticed
from callgate.core.tickets.facts import distrust_mark
from callgate.core.values.limits import Limits
from callgate.core.values.text import label
from callgate.store import Store, Tx, audit, pages, policy, sources, ticket_rows, totals

Topic = tuple[tuple[str, str, str, str], str, str, str, str | None]
"""Who (as a Heading begins), tool, kind, status, and event.

A ticket commits its own records. What passes here for one is only counted: the answer that its
call got, with the event None, and how it ended, with the event ENDING.
"""
ENDING = ""
Batch = defaultdict[Topic, list[audit.Entry]]

_PAUSE_SECONDS = 0.025
_LAG_SECONDS = 0.05
_RETRY_SECONDS = 0.25
_PRUNE_SECONDS = 300
_BACKLOG_BYTES = 64 * 2**20
log = logging.getLogger("callgate")


class AuditLog:
    def __init__(
        self, gate: str, store: Store, limits: Limits, ledger: Ledger, pauses: Pauses
    ) -> None:
        self._pauses = pauses
        self._gate, self._store, self._limits, self._ledger = gate, store, limits, ledger
        self._allowance = Allowance()
        self.chain = ledger.chain
        self.before_write: Callable[[], None] = lambda: None
        """Stores what else the batch's calls left, so that an erasure they missed finds it too."""
        self.after_write: list[Callable[[Batch], None]] = []
        """Called once for each batch that was stored, on the thread that wrote it."""
        self._reset()
        _logs.add(self)
        ledger.on_ending = self._count_ending

    def _reset(self) -> None:
        self._waiting: Batch = defaultdict(list)
        self._count = self._bytes = self._turned_away = 0
        self._awake = self._failing = False
        self._guard, self._flushing = threading.Lock(), threading.Lock()
        self._next_prune = self._next_wait = 0.0
        self.due = math.inf
        """Past this time, a call must ask `has_room` before it goes on."""

    @property
    def backlog(self) -> int:
        """How many records are not yet in the store."""
        return self._count

    def add(self, topic: Topic, entry: audit.Entry) -> None:
        size, most = len(entry[3]), self._limits.audit_argument_bytes
        if size > most:
            size, entry = most, (*entry[:3], audit.clip(entry[3], most), *entry[4:])
        with self._guard:
            self._waiting[topic].append(entry)
            self._count += 1
            self._bytes += size
            if self._awake:
                return
            self._awake = True
            self.due = time.monotonic() + _LAG_SECONDS
        try:
            threading.Thread(target=self._work, name="callgate-audit", daemon=False).start()
        except RuntimeError:  # The interpreter is exiting.
            self._work()

    def _count_ending(self, record: Audit) -> None:
        ticket, seconds, now = record.ticket, record.seconds, time.time()
        if seconds is None and ticket.started:  # It outran its deadline.
            seconds = now - ticket.started
        who = ticket.caller.tenant or "", ticket.caller.id, "", ""
        topic = who, ticket.tool, ticket.kind, record.status, ENDING
        self.add(topic, (now, seconds, None, b"", None))

    async def has_room(self) -> bool:
        """Lets the writer have the GIL, then says whether one more record can be held."""
        if not self._failing and time.monotonic() > self._next_wait:
            await onto_a_loop()
            give_up = time.monotonic() + _LAG_SECONDS
            while self.due < time.monotonic() < give_up:
                await asyncio.sleep(0.001)
            if self.due < time.monotonic():  # The store is slow, and waiting does not help.
                self._next_wait = time.monotonic() + _RETRY_SECONDS
        if self._count >= self._limits.audit_backlog or self._bytes >= _BACKLOG_BYTES:
            self._turned_away += 1
            return False
        return True

    async def flush(self) -> None:
        if self._count:
            await in_thread(self._write)

    def _work(self) -> None:
        while True:
            time.sleep(_RETRY_SECONDS if self._failing else _PAUSE_SECONDS)
            with self._guard:
                if not self._count:
                    self._awake, self.due = False, math.inf
                    return
            try:
                self._write()
                self._pauses.renew()
                self._prune()
            except Exception as error:
                if not self._failing:
                    log.error("Audit records are held in memory until the store is back: %s", error)
                self._failing = True
                if _is_exiting():
                    self._abandon()

    def _write(self) -> None:
        with self._flushing:
            with self._guard:
                batch, self._waiting = self._waiting, defaultdict(list)
                count, size, turned_away = self._count, self._bytes, self._turned_away
            began = time.monotonic()
            try:
                if batch:
                    self.before_write()
                    with self._store.database().transaction(write=True, durable=False) as tx:
                        self._insert(tx, batch, turned_away)
                    self.chain.soon()
            except BaseException:
                with self._guard:
                    for topic, entries in self._waiting.items():
                        batch[topic] += entries
                    self._waiting = batch
                raise
            if self._failing and batch:
                log.warning("The store is back, and has the audit records that were held.")
            with self._guard:
                self._count -= count
                self._bytes -= size
                self._turned_away -= turned_away if batch else 0
                self._failing = False
                if self._awake:
                    self.due = began + _LAG_SECONDS
            for hear in self.after_write:
                hear(batch)

    def _insert(self, tx: Tx, batch: Batch, turned_away: int) -> None:
        records = []
        counted: defaultdict[tuple[str, str, str], list[audit.Entry]] = defaultdict(list)
        for (who, tool, kind, status, event), entries in batch.items():
            if event in ("call", ENDING) and kind not in totals.NOT_CALLS:
                counted[who[0], tool, status] += entries
            if event:
                records.append((audit.Heading(*who, tool, kind, event, str(status)), entries))
        records = self._allowance.thinned(records)
        if turned_away:
            note = f"{turned_away} calls were refused while the audit could not be written."
            heading = audit.heading(audit.GATE, None, "audit", "gate", "call", "unavailable")
            records.append((heading, [(time.time(), None, None, b"", note)]))
            log.error(note)
        audit.append(tx, self._gate, records, self.chain.last_seen)
        totals.count(tx, self._gate, counted.items())
        self._prolong_distrust(tx, batch)

    def _prolong_distrust(self, tx: Tx, batch: Batch) -> None:
        """Distrust outside a conversation lasts until its caller has been idle for long enough."""
        first = min(entries[0][0] for entries in batch.values())
        active_at = tx.now - (time.time() - first)
        if policy.has_expiring_marks(tx, active_at):
            callers = {who[:2] for who, *_, event in batch if event != ENDING}
            names = sorted(distrust_mark(self._gate, *caller) for caller in callers)
            seconds = self._limits.distrust_seconds + self._limits.distrust_slack
            if names:
                policy.prolong(tx, names, active_at, tx.now + seconds)

    def _prune(self) -> None:
        if time.monotonic() > self._next_prune:
            self._next_prune = time.monotonic() + min(_PRUNE_SECONDS, self._limits.approval_seconds)
            with self._store.database().transaction(write=True, durable=False) as tx:
                policy.prune(tx)
                more = pages.prune(tx)
            with self._store.database().transaction(write=True, durable=False) as tx:
                more |= sources.prune(tx)
            # A ticket that nobody looks at must still expire, and lose its secrets.
            with self._store.database().transaction(write=False) as tx:
                overdue = ticket_rows.overdue(tx, self._gate)
            for each in overdue:
                self._ledger.submit(each, Noticed())
            if more or overdue:
                self._next_prune = 0

    def _abandon(self) -> None:
        """The process is ending and the store is down, so the log is the last place left."""
        with self._flushing, self._guard:
            lost, self._waiting = self._waiting, defaultdict(list)
            self._count = self._bytes = 0
        for (who, tool, _, status, event), entries in lost.items():
            for at, _seconds, _id, arguments, *_detail in entries if event else ():
                record = at, who[1], tool, status, label(arguments)
                log.error("Audit record not stored: at=%f caller=%s tool=%s %s %s", *record)


def _is_exiting() -> bool:
    return not any(
        thread.is_alive() and not thread.daemon and thread.name != "callgate-audit"
        for thread in threading.enumerate()
    )


_logs: weakref.WeakSet[AuditLog] = weakref.WeakSet()
after_fork(lambda: [each._reset() for each in _logs])  # type: ignore[func-returns-value]
