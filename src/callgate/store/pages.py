"""Long results, kept in chunks so that a page is read without loading the whole."""

import msgspec

from callgate.core.values.limits import Limits
from callgate.store.database import Tx, marks

CHUNK_CHARS = 2**17


class Kept(msgspec.Struct, frozen=True):
    id: str
    owner: str
    tool: str
    chars: int
    untrusted: bool


def describe(tx: Tx, kept: Kept, size: int, limits: Limits) -> None:
    """Goes before the chunks, so that they are pruned even if the last of them never comes."""
    held = tx.all("SELECT SUM(bytes) FROM results WHERE owner = ?", kept.owner)[0][0] or 0
    while held + size > limits.kept_bytes_per_caller and (
        oldest := tx.one(
            "SELECT id, bytes FROM results WHERE owner = ? ORDER BY expires LIMIT 1", kept.owner
        )
    ):
        _remove(tx, [oldest[0]])
        held -= oldest[1]
    row = (kept.id, kept.owner, kept.tool, kept.chars, size, int(kept.untrusted))
    tx.insert(
        "results",
        ("id", "owner", "tool", "chars", "bytes", "untrusted", "expires"),
        [(*row, tx.now + limits.kept_seconds)],
    )


def add(tx: Tx, id: str, first: int, chunks: list[bytes]) -> None:
    rows = [(id, *each) for each in enumerate(chunks, first)]
    tx.insert("pages", ("result", "number", "body"), rows)


def find(tx: Tx, id: str, owner: str) -> Kept | None:
    row = tx.one(
        "SELECT tool, chars, untrusted FROM results WHERE id = ? AND owner = ? AND expires > ?",
        id,
        owner,
        tx.now,
    )
    return row and Kept(id, owner, row[0], row[1], bool(row[2]))  # type: ignore[return-value]


def text(tx: Tx, id: str, start: int, end: int) -> str:
    first = start // CHUNK_CHARS
    rows = tx.all(
        "SELECT body FROM pages WHERE result = ? AND number BETWEEN ? AND ? ORDER BY number",
        id,
        first,
        max(end - 1, start) // CHUNK_CHARS,
    )
    skip = first * CHUNK_CHARS
    return b"".join(body for (body,) in rows).decode()[start - skip : end - skip]


def prune(tx: Tx) -> bool:
    """Removes a few expired results, and says whether there may be more."""
    expired = [id for (id,) in tx.all("SELECT id FROM results WHERE expires < ? LIMIT 8", tx.now)]
    if expired:
        _remove(tx, expired)
    return bool(expired)


def remove_some(tx: Tx, owner: str) -> bool:
    """Says whether this owner may have more."""
    ids = [id for (id,) in tx.all("SELECT id FROM results WHERE owner = ? LIMIT 8", owner)]
    if ids:
        _remove(tx, ids)
    return bool(ids)


def _remove(tx: Tx, ids: list[str]) -> None:
    tx.run(f"DELETE FROM pages WHERE result IN {marks(ids)}", *ids)
    tx.run(f"DELETE FROM results WHERE id IN {marks(ids)}", *ids)
