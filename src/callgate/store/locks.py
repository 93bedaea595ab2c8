"""Locks that make a write's checks and its run one step. All of a write's are taken at once."""

from collections.abc import Sequence

from callgate.store.database import Tx, marks


def lease(
    tx: Tx, names: Sequence[str], attempt: str, seconds: float, ticket: str | None
) -> str | None:
    """Takes the locks for a while. Returns None, or the ticket in the way ("" if it has none).

    Locks that `ticket` already keeps, because it is in doubt, count as taken.
    """
    _serialize(tx, names)
    rows = tx.all(f"SELECT name, ticket, expires FROM locks WHERE name IN {marks(names)}", *names)
    kept = {name for name, holder, expires in rows if expires is None and holder == ticket}
    for name, holder, expires in rows:
        if name not in kept and (expires is None or expires > tx.now):
            return str(holder or "")
    tx.insert(
        "locks",
        ("name", "attempt", "expires"),
        [(name, attempt, tx.now + seconds) for name in names if name not in kept],
        "ON CONFLICT (name) DO UPDATE SET attempt = excluded.attempt, expires = excluded.expires",
    )
    return None


def hand_over(tx: Tx, names: Sequence[str], attempt: str, ticket: str) -> bool:
    """Gives leased locks to a ticket. False if one was lost, so that the checks no longer hold."""
    _serialize(tx, names)
    return len(names) == tx.run(
        f"UPDATE locks SET ticket = ?, expires = NULL WHERE name IN {marks(names)} "
        "AND (attempt = ? OR ticket = ?)",
        ticket,
        *names,
        attempt,
        ticket,
    )


def give_back(tx: Tx, names: Sequence[str], attempt: str) -> None:
    tx.run(
        f"DELETE FROM locks WHERE name IN {marks(names)} AND attempt = ? AND ticket IS NULL",
        *names,
        attempt,
    )


def release(tx: Tx, ticket: str) -> None:
    tx.run("DELETE FROM locks WHERE ticket = ?", ticket)


def _serialize(tx: Tx, names: Sequence[str]) -> None:
    """Names are digests. One mutex for each would overflow PostgreSQL's table of locks."""
    for stripe in sorted({name[:2] for name in names}):
        tx.serialize(f"locks {stripe}")
