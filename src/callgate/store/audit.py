"""The audit's queries."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec

from callgate.core.caller import Caller
from callgate.core.ticket import exact_json
from callgate.store.database import Tx, conditions

Entry = tuple[float, float | None, str | None, bytes, str | None]
"""Time, seconds taken, call id, arguments, detail."""
Cursor = tuple[float, int, int]

BUCKETS = tuple(scale * 10.0**power for power in range(-4, 2) for scale in (1, 3))
"""Upper bounds, in seconds, of the totals' latency buckets. One more bucket holds the rest."""
_ROW_ENTRIES = 512
_ROW_BYTES = 2**18
_SHARED = "tenant, caller, packed_caller, conversation, tool, kind, event, status, ticket, actor"
_COLUMNS = ("gate", *_SHARED.split(", "), "first_at", "last_at", "entries")
_TOTALS = ("gate", "tenant", "hour", "tool", "status", "bucket", "calls")
_ADD_TO_TOTALS = (
    f"ON CONFLICT ({', '.join(_TOTALS[:-1])}) "
    "DO UPDATE SET calls = audit_totals.calls + excluded.calls"
)


class Heading(NamedTuple):
    """What the records in one row have in common."""

    tenant: str
    caller: str
    packed_caller: str
    conversation: str
    tool: str
    kind: str
    event: str
    status: str
    ticket: str | None = None
    actor: str | None = None


def heading(
    caller: Caller,
    conversation: str | None,
    tool: str,
    kind: str,
    event: str,
    status: str,
    ticket: str | None = None,
    by: Caller | None = None,
) -> Heading:
    who = caller.tenant or "", caller.id, caller.packed, conversation or ""
    return Heading(*who, tool, kind, event, str(status), ticket, by.id if by else None)


def clip(arguments: bytes, most: int) -> bytes:
    if len(arguments) <= most:
        return arguments
    return b"%b ... (%d bytes in all)" % (arguments[:most], len(arguments))


@dataclass(frozen=True, slots=True)
class Record:
    """One line of the audit."""

    at: float
    event: str
    """`call`, `repeat` (an earlier ticket answered), `decision`, `start`, `rerun`, `outcome`."""
    status: str
    tool: str
    kind: str
    caller: str
    tenant: str | None
    conversation: str | None
    call_id: str | None
    arguments_text: str
    """As the model sent them, with secrets masked. Not always JSON."""
    detail: str | None
    seconds: float | None
    ticket: str | None
    by: str | None
    """Who decided."""
    packed_caller: str = field(repr=False)
    cursor: Cursor = field(repr=False)
    """Pass as `before=` to get the records that follow this one."""

    @property
    def arguments(self) -> Any:
        """As plain data, or the text itself if it was not JSON or was too long to keep whole."""
        try:
            return exact_json(self.arguments_text)
        except (ValueError, ArithmeticError, RecursionError):
            return self.arguments_text

    @property
    def identity(self) -> Caller:
        """The caller with the roles and attributes that they had then."""
        return Caller.unpack(self.packed_caller)


def append(tx: Tx, gate: str, groups: Iterable[tuple[Heading, list[Entry]]]) -> None:
    rows = [
        (gate, *heading, part[0][0], part[-1][0], packed)
        for heading, entries in groups
        for part, packed in _split(entries)
    ]
    tx.insert("audit", _COLUMNS, rows)


def count(tx: Tx, gate: str, groups: Iterable[tuple[Heading, list[Entry]]]) -> None:
    """Adds calls to the totals. Kept out of tickets' transactions, which would queue on a row."""
    timings: defaultdict[tuple[Any, ...], list[float]] = defaultdict(list)
    for heading, entries in groups:
        # A model can invent any number of names, and the totals must stay small.
        tool = "" if heading.status == "unknown_tool" else heading.tool
        key = (gate, heading.tenant, int(entries[0][0] // 3600), tool, heading.status)
        timings[key] += [entry[1] or 0 for entry in entries]
    rows = []
    for key, times in sorted(timings.items()):  # One order everywhere, so no deadlock.
        times.sort()
        edges = [0, *(bisect_right(times, bound) for bound in BUCKETS), len(times)]
        rows += [
            (*key, n, end - start) for n, (start, end) in enumerate(pairwise(edges)) if end > start
        ]
    tx.insert("audit_totals", _TOTALS, rows, _ADD_TO_TOTALS)


def _split(entries: list[Entry]) -> Iterable[tuple[list[Entry], bytes]]:
    """Rows of bounded size, in order of time, none reaching past the end of a second."""
    if len(entries) > 1:
        entries.sort(key=itemgetter(0))
    start = 0
    while start < len(entries):
        end = bisect_left(entries, entries[start][0] // 1 + 1, start, key=itemgetter(0))
        part = entries[start : min(end, start + _ROW_ENTRIES)]
        while len(packed := msgspec.msgpack.encode(part)) > _ROW_BYTES and len(part) > 1:
            part = part[: max(1, len(part) * _ROW_BYTES // len(packed) // 2)]
        yield part, packed
        start += len(part)


def search(
    tx: Tx, filters: dict[str, Any], since: float | None, before: Cursor | None, limit: int
) -> list[Record]:
    """The newest records whose columns equal `filters`."""
    where, values = conditions(
        {f"{column} = ?": value for column, value in filters.items()}
        | {
            "conversation <> '' AND 1 = ?": 1 if filters.get("conversation") else None,
            "last_at >= ?": since,
            "last_at < ?": before and before[0] // 1 + 1,
            "first_at <= ?": before and before[0],
        }
    )
    found: list[tuple[Cursor, Heading, Entry]] = []
    offset, step = 0, 32
    while rows := tx.all(
        f"SELECT id, last_at, entries, {_SHARED} FROM audit WHERE {where} "
        "ORDER BY last_at DESC, id DESC LIMIT ? OFFSET ?",
        *values,
        step,
        offset,
    ):
        for row, _, entries, *shared in rows:
            heading = Heading(*shared)
            for index, entry in enumerate(msgspec.msgpack.decode(entries)):
                cursor = (entry[0], row, index)
                if (before is None or cursor < before) and entry[0] >= (since or 0):
                    found.append((cursor, heading, entry))
        # Rows added meanwhile shift the offset, so one can come twice.
        found = sorted({each[0]: each for each in found}.values(), key=itemgetter(0), reverse=True)
        del found[limit:]
        if len(rows) < step or (len(found) == limit and rows[-1][1] < found[-1][0][0]):
            break
        offset, step = offset + step, min(step * 2, max(limit, 32))
    return [_record(*each) for each in found]


def _record(cursor: Cursor, heading: Heading, entry: Entry) -> Record:
    at, seconds, call_id, arguments, detail = entry
    return Record(
        at=at,
        event=heading.event,
        status=heading.status,
        tool=heading.tool,
        kind=heading.kind,
        caller=heading.caller,
        tenant=heading.tenant or None,
        conversation=heading.conversation or None,
        call_id=call_id,
        arguments_text=arguments.decode(errors="replace"),
        detail=detail,
        seconds=seconds,
        ticket=heading.ticket,
        by=heading.actor,
        packed_caller=heading.packed_caller,
        cursor=cursor,
    )


def prune(tx: Tx, gate: str, older_than: float) -> bool:
    """Removes a bounded number of old rows, and says whether there may be more."""
    edge = tx.now - older_than
    tx.run("DELETE FROM audit_totals WHERE gate = ? AND hour < ?", gate, int(edge // 3600))
    old = "SELECT id FROM audit WHERE last_at < ? AND gate = ? LIMIT 1000"
    return tx.run(f"DELETE FROM audit WHERE id IN ({old})", edge, gate) > 0
