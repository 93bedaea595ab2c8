"""The console's sign-ins."""

from callgate.store.database import Tx


def add(tx: Tx, name: str, sealed: bytes, seconds: float) -> None:
    tx.run("DELETE FROM logins WHERE expires <= ?", tx.now)
    tx.insert("logins", ("name", "sealed", "expires"), [(name, sealed, tx.now + seconds)])


def find(tx: Tx, name: str) -> bytes | None:
    row = tx.one("SELECT sealed FROM logins WHERE name = ? AND expires > ?", name, tx.now)
    return bytes(row[0]) if row else None


def remove(tx: Tx, name: str) -> None:
    tx.run("DELETE FROM logins WHERE name = ?", name)
