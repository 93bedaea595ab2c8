"""Calls counted by outcome and by how long they took: what the charts are drawn from.

Each call counts once: when it first ends or falls in doubt, or until then as an open ticket.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter

import msgspec

from callgate.store.database import Row, Tx, marks, padded

HOUR, DAY = 3600, 86_400
BUCKETS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30)
"""Upper bounds, in seconds, of the latency buckets. One more bucket holds the rest."""
OUTCOMES = ("ok", "waiting", "refused", "failed")
ANY = "all"
"""As a filter: whichever outcome, so one record for each call."""
_OUTCOME = {
    **dict.fromkeys(("ok", "done", "granted", "used", "revoked"), "ok"),
    **dict.fromkeys(("pending", "approved", "running"), "waiting"),
    **dict.fromkeys(("unknown_tool", "invalid", "truncated", "denied", "not_found"), "refused"),
    **dict.fromkeys(("limited", "rejected", "expired", "ignored", "replaced"), "refused"),
    **dict.fromkeys(("cancelled", "hidden"), "refused"),
}
NOT_CALLS = ("gate", "link", "pin", "reload", "request")
"""The kinds of record that are about something else."""
_WAITS = "state IN ('pending', 'approved', 'running') AND runs < 2"
_IS_WAITING = f"EXISTS (SELECT 1 FROM tickets WHERE tickets.id = audit.ticket AND {_WAITS})"
_WAS_IN_DOUBT = (
    "EXISTS (SELECT 1 FROM audit AS earlier WHERE earlier.ticket = audit.ticket "
    "AND earlier.event = 'outcome' AND earlier.status || '' = 'in_doubt' AND earlier.id < audit.id)"
)
_IS_ENDING = (
    "(event = 'call' OR event = 'outcome' AND status <> 'replaced' "
    "OR event = 'decision' AND status IN ('rejected', 'cancelled'))"
)
_BY_STATUS = " ".join(
    f"WHEN '{status}' THEN '{'' if name == 'waiting' else name}'"
    for status, name in _OUTCOME.items()
)
COUNTED_AS = (
    "CASE WHEN event = 'call' AND ticket IS NOT NULL "
    f"THEN CASE WHEN {_IS_WAITING} THEN 'waiting' ELSE '' END "
    f"WHEN kind IN {NOT_CALLS} OR NOT {_IS_ENDING} THEN '' "
    f"WHEN ticket IS NOT NULL AND {_WAS_IN_DOUBT} THEN '' "
    f"ELSE CASE status {_BY_STATUS} ELSE 'failed' END END"
)
"""SQL for the outcome that an audit row's records count as, so a figure can lead to its records."""
_TOOLS_AT_ONCE = 1024
_KEY = ("gate", "tenant", "span", "start", "tool")
_COUNTS = (*OUTCOMES, *(f"took{n}" for n in range(len(BUCKETS) + 1)))
_ADD = f"ON CONFLICT ({', '.join(_KEY)}) DO UPDATE SET " + ", ".join(
    f"{column} = audit_totals.{column} + excluded.{column}" for column in _COUNTS
)
_SUMS = ", ".join(f"sum({column})" for column in _COUNTS)
_PERIOD = "FROM audit_totals WHERE gate = ? AND tenant = ? AND span = ? AND start >= ?"


class Totals(msgspec.Struct, frozen=True):
    outcomes: dict[str, int]
    buckets: list[int]

    @classmethod
    def of(cls, counts: Sequence[int] = (0,) * len(_COUNTS)) -> "Totals":
        whole = [int(each) for each in counts]  # PostgreSQL sums into Decimals.
        return cls(dict(zip(OUTCOMES, whole, strict=False)), whole[len(OUTCOMES) :])

    @classmethod
    def sum(cls, parts: Iterable["Totals"]) -> "Totals":
        rows = ([*part.outcomes.values(), *part.buckets] for part in (cls.of(), *parts))
        return cls.of([sum(column) for column in zip(*rows, strict=True)])

    def with_waiting(self, calls: int) -> "Totals":
        return Totals(self.outcomes | {"waiting": self.outcomes["waiting"] + calls}, self.buckets)

    @property
    def calls(self) -> int:
        return sum(self.outcomes.values())

    def bucket(self, share: float) -> int | None:
        """The bucket by which this share of the timed calls had ended."""
        left = sum(self.buckets) * share
        for number, calls in enumerate(self.buckets):
            if calls and (left := left - calls) <= 0:
                return number
        return None


def outcome(status: str) -> str:
    return _OUTCOME.get(status, "failed")


def count(tx: Tx, gate: str, groups: Iterable[tuple[tuple[str, str, str], list[Row]]]) -> None:
    """Adds audit entries, by tenant, tool and status, to the totals.

    Kept out of tickets' transactions, which would queue on a row.
    """
    rows: defaultdict[Row, list[int]] = defaultdict(lambda: [0] * len(_COUNTS))
    for (tenant, name, status), entries in groups:
        # A model can invent any number of names, and the totals must stay small.
        tool = "" if status == "unknown_tool" else name
        if outcome(status) == "waiting":
            continue
        for hour, some in _by_hour(entries):
            hourly = rows[gate, tenant, HOUR, hour, ""]
            daily = rows[gate, tenant, DAY, hour - hour % DAY, tool]
            for column, calls in _columns(outcome(status), some):
                hourly[column] += calls
                daily[column] += calls
    ordered = [(*key, *counts) for key, counts in sorted(rows.items())]  # One order: no deadlock.
    tx.insert("audit_totals", (*_KEY, *_COUNTS), ordered, _ADD)


def _by_hour(entries: list[Row]) -> Iterator[tuple[int, list[Row]]]:
    left = sorted(entries, key=itemgetter(0))
    while left:
        hour = int(left[0][0]) // HOUR * HOUR
        end = bisect_left(left, hour + HOUR, key=itemgetter(0))
        yield hour, left[:end]
        left = left[end:]


def _columns(name: str, entries: list[Row]) -> Iterator[tuple[int, int]]:
    """Each column that entries with this outcome add to, and how much."""
    yield OUTCOMES.index(name), len(entries)
    if name == "refused":  # Refusing is quick, and would make a slow tool look fast.
        return
    times, done = sorted([entry[1] for entry in entries if entry[1] is not None]), 0
    for column, bound in enumerate((*BUCKETS, float("inf")), len(OUTCOMES)):
        if done == len(times):
            return
        calls = bisect_right(times, bound, done) - done
        yield column, calls
        done += calls


def waiting(tx: Tx, gate: str, tenant: str, since: int) -> list[Row]:
    """The tool and the time of each call that has not ended."""
    whose = (
        "gate = ? AND tenant = ? AND created + 0 >= ?"  # The sum keeps it on the index by state.
    )
    return tx.all(
        f"SELECT tool, created FROM tickets WHERE {_WAITS} AND {whose}", gate, tenant, since
    )


def waiting_since(tx: Tx) -> float:
    """No record of a waiting call is older than this, even by another machine's clock."""
    oldest = tx.all(f"SELECT min(created + 0) FROM tickets WHERE {_WAITS}")[0][0]
    return float(oldest or tx.now) - HOUR


def over_time(tx: Tx, gate: str, tenant: str, since: int, step: int) -> dict[int, Totals]:
    """All tools together, for each `step` seconds that had a call."""
    sql = f"SELECT start - start % {step:d}, {_SUMS} {_PERIOD} GROUP BY 1"
    return {row[0]: Totals.of(row[1:]) for row in tx.all(sql, gate, tenant, HOUR, since)}


def calls_and_failures(tx: Tx, gate: str, tenant: str, since: int) -> dict[str, tuple[int, int]]:
    """For each tool. Quicker than `by_tool` where there are many. `since` is the start of a day."""
    sql = f"SELECT tool, sum({' + '.join(OUTCOMES)}), sum(failed) {_PERIOD} GROUP BY tool"
    return {row[0]: (int(row[1]), int(row[2])) for row in tx.all(sql, gate, tenant, DAY, since)}


def by_tool(tx: Tx, gate: str, tenant: str, since: int, tools: list[str]) -> dict[str, Totals]:
    """In the order of `tools`. `since` is the start of a day."""
    found = dict.fromkeys(tools, Totals.of())
    for start in range(0, len(tools), _TOOLS_AT_ONCE):
        some = padded(tools[start : start + _TOOLS_AT_ONCE])
        sql = f"SELECT tool, {_SUMS} {_PERIOD} AND tool || '' IN {marks(some)} GROUP BY tool"
        rows = tx.all(sql, gate, tenant, DAY, since, *some)
        found |= {row[0]: Totals.of(row[1:]) for row in rows}
    return found


def prune(tx: Tx, gate: str, before: float) -> None:
    tx.run("DELETE FROM audit_totals WHERE gate = ? AND start + span < ?", gate, int(before))
