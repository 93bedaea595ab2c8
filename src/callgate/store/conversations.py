"""Histories. One run at a time holds a conversation, and only the holder can change it."""

from collections.abc import Iterable

import msgspec

from callgate.core.values.caller import Caller
from callgate.core.values.keys import owned
from callgate.store.database import Tx, marks, padded

_PRUNED_AT_ONCE = 4  # More than one for each new conversation, so a backlog shrinks.


class Change(msgspec.Struct, frozen=True):
    start: int
    """Entries from this position on are replaced."""
    entries: list[bytes]
    tools: bytes | None
    watching: bytes
    keep_seconds: float
    erases_secrets: bool


def name_of(gate: str, caller: Caller, conversation: str) -> str:
    return owned(gate, caller, "conversation", conversation)


def claim(
    tx: Tx, name: str, owner: str, holder: str, seconds: float
) -> tuple[bytes | None, bytes | None, list[bytes]] | None:
    """Its tools, the tickets it watches and its entries. None while another run holds it."""
    tx.serialize(name)
    row = tx.one(
        "SELECT held_until, expires, tools, watching FROM conversations WHERE name = ?", name
    )
    until = tx.now + seconds
    if row and row[0] > tx.now:
        return None
    if row and row[1] > tx.now:
        tx.run(
            "UPDATE conversations SET owner = ?, holder = ?, held_until = ? WHERE name = ?",
            owner,
            holder,
            until,
            name,
        )
        return row[2], row[3], entries(tx, name)
    if row:
        forget(tx, name)
    _prune(tx)
    columns = ("name", "owner", "holder", "held_until", "expires")
    tx.insert("conversations", columns, [(name, owner, holder, until, until)])
    return None, None, []


def hold(tx: Tx, name: str, holder: str, seconds: float) -> bool:
    """Holds it for this much longer, or lets go with 0. False if another run has taken over."""
    tx.serialize(name)
    return bool(
        tx.run(
            "UPDATE conversations SET holder = ?, held_until = ? WHERE name = ? AND holder = ?",
            *((holder, tx.now + seconds) if seconds else (None, 0)),
            name,
            holder,
        )
    )


def save(tx: Tx, name: str, holder: str, seconds: float, change: Change) -> bool:
    if not hold(tx, name, holder, seconds):
        return False
    tx.run(
        "UPDATE conversations SET expires = ?, tools = ?, watching = ? WHERE name = ?",
        tx.now + change.keep_seconds,
        change.tools,
        change.watching,
        name,
    )
    tx.run("DELETE FROM conversation_entries WHERE name = ? AND position >= ?", name, change.start)
    rows = [(name, *each) for each in enumerate(change.entries, change.start)]
    tx.insert("conversation_entries", ("name", "position", "body"), rows)
    if change.erases_secrets:
        tx.scrub()
    return True


def entries(tx: Tx, name: str) -> list[bytes]:
    rows = tx.all(
        "SELECT body FROM conversation_entries JOIN conversations USING (name) "
        "WHERE name = ? AND expires > ? ORDER BY position",
        name,
        tx.now,
    )
    return [body for (body,) in rows]


def forget(tx: Tx, name: str) -> None:
    tx.serialize(name)
    tx.run("DELETE FROM conversations WHERE name = ?", name)
    if tx.run("DELETE FROM conversation_entries WHERE name = ?", name):
        tx.scrub()


def forget_some(tx: Tx, owner: str) -> bool:
    """Says whether this owner may have more."""
    names = tx.all("SELECT name FROM conversations WHERE owner = ? LIMIT 16", owner)
    for (name,) in names:
        forget(tx, name)
    return bool(names)


def forget_named(tx: Tx, gate: str, caller: Caller, ids: Iterable[str | None]) -> None:
    """Finds, by their ids, conversations that were stored before they had an owner."""
    names = [name_of(gate, caller, id) for id in ids if id]
    if names:
        listed = padded(names)
        sql = f"SELECT name FROM conversations WHERE name IN {marks(listed)} AND owner IS NULL"
        for (name,) in sorted(tx.all(sql, *listed)):
            forget(tx, name)


def _prune(tx: Tx) -> None:
    idle = "expires < ? AND held_until < ?"
    query = f"SELECT name FROM conversations WHERE {idle} ORDER BY expires LIMIT {_PRUNED_AT_ONCE}"
    for (name,) in tx.all(query, tx.now, tx.now):
        if tx.run(f"DELETE FROM conversations WHERE name = ? AND {idle}", name, tx.now, tx.now):
            tx.run("DELETE FROM conversation_entries WHERE name = ?", name)
