"""The outbox of notices. Whoever moves a row's `due` forward has it until then."""

import msgspec

from callgate.core.tickets.ticket import Ticket
from callgate.core.values.keys import fresh
from callgate.store import ticket_rows
from callgate.store.database import Tx

_DUE = "FROM notices WHERE gate = ? AND hook = ? AND due <= ? ORDER BY due LIMIT 1"


class Notice(msgspec.Struct, frozen=True):
    id: str
    ticket: Ticket
    """As it is now, which may be later than what the notice is about."""
    age: float
    attempt: int
    news: str
    """A state that the ticket reached, "reminder", "escalation", "approval" or "erased"."""


def add(tx: Tx, gate: str, hook: str, ticket: str, news: str, at: float = 0) -> None:
    due = max(at, tx.now)
    row = (fresh("n_"), gate, hook, ticket, due, due, 0, str(news))
    columns = "id", "gate", "hook", "ticket", "created", "due", "attempts", "news"
    tx.insert("notices", columns, [row])


def add_spaced(tx: Tx, gate: str, hook: str, ticket: str, news: str, seconds: float) -> None:
    """For news that comes in bulk: it is due `seconds` after the last notice of its kind."""
    kind = "gate = ? AND hook = ? AND news = ? AND attempts = 0"
    last = tx.one(
        f"SELECT due FROM notices WHERE {kind} ORDER BY due DESC LIMIT 1", gate, hook, news
    )
    add(tx, gate, hook, ticket, news, last[0] + seconds if last else 0)


def any_due(tx: Tx, gate: str, hook: str) -> bool:
    return tx.one(f"SELECT 1 {_DUE}", gate, hook, tx.now) is not None


def claim(tx: Tx, gate: str, hook: str, seconds: float) -> Notice | None:
    tx.serialize(f"notices {gate} {hook}")
    while row := tx.one(f"SELECT id, ticket, created, attempts, news {_DUE}", gate, hook, tx.now):
        id, ticket_id, created, attempts, news = row
        if ticket := ticket_rows.load(tx, gate, ticket_id):
            lease = "UPDATE notices SET due = ?, attempts = attempts + 1 WHERE id = ?"
            tx.run(lease, tx.now + seconds, id)
            return Notice(id, ticket, tx.now - created, attempts + 1, news or ticket.state)
        remove(tx, id)
    return None


def put_off(tx: Tx, id: str, seconds: float) -> None:
    tx.run("UPDATE notices SET due = ? WHERE id = ?", tx.now + seconds, id)


def remove(tx: Tx, id: str) -> None:
    tx.run("DELETE FROM notices WHERE id = ?", id)


def prune(tx: Tx, gate: str, seconds: float) -> None:
    """Drops what was left for a hook that no process has any more."""
    tx.run("DELETE FROM notices WHERE gate = ? AND due < ?", gate, tx.now - seconds)
