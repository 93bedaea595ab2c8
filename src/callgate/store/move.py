"""Moves a SQLite store to PostgreSQL, whole.

The two must never both be in use, or one approval could run on each. So the file is marked as
moved, which makes it refuse every query, before the copy commits.
"""

from collections.abc import Iterator

from callgate.core.values.errors import StoreError
from callgate.core.values.keys import fresh
from callgate.store.database import Row, Tx
from callgate.store.migrate import APPLIED, migrate
from callgate.store.postgres import Postgres
from callgate.store.postgres_tx import PostgresTx
from callgate.store.sqlite import MOVED, SQLite

_ROWS = 200


def move(path: str, url: str) -> dict[str, int]:
    """Returns how many rows each table had. If it is interrupted, run it again."""
    source, target = SQLite(path, even_if_moved=True), Postgres(url)
    try:
        with source.transaction(write=False) as old:
            if APPLIED not in source.tables(old):
                raise StoreError(f"{path} is not a callgate store.")
        migrate(source)
        migrate(target)
        with target.transaction(write=True, patient=True) as new:
            new.serialize("move")
            # The file's write lock is held until it is marked, so that nothing can be left behind.
            with source.transaction(write=True) as old:
                tables = [name for name in source.tables(old) if name != APPLIED]
                counts = {table: _count(old, table) for table in tables}
                if not _claim(old, new, path, target.label):
                    return counts
                new.run(f"LOCK TABLE {', '.join(tables)} IN EXCLUSIVE MODE")
                if used := [table for table in tables if new.one(f"SELECT 1 FROM {table} LIMIT 1")]:
                    raise StoreError(
                        f"{target.label} is in use: it has rows in {used[0]}. Move to a new "
                        "database, or add ?schema=NAME to the URL."
                    )
                for table in tables:
                    _copy(old, new, table)
                    if (copied := _count(new, table)) != counts[table]:
                        raise StoreError(f"Only {copied} of {counts[table]} rows of {table} came.")
        return counts
    finally:
        source.close()
        target.close()


def _claim(old: Tx, new: PostgresTx, path: str, label: str) -> bool:
    """Marks both stores with one name. False if the move was already made."""
    if old.one("PRAGMA user_version") != (MOVED,):  # Someone may have taken a move back.
        old.run(f"DELETE FROM {APPLIED} WHERE name LIKE 'move/%'")
    mark = old.one(f"SELECT name FROM {APPLIED} WHERE name LIKE 'move/%'")
    identity = new.all("SELECT current_schema()")[0][0]
    if mark and not mark[0].endswith(f" {label} {identity}"):
        raise StoreError(f"{path} has already been moved, to {mark[0].split()[1]}.")
    name = mark[0] if mark else f"move/{fresh()} {label} {identity}"
    old.insert(APPLIED, ("name",), [(name,)], "ON CONFLICT DO NOTHING")
    old.run(f"PRAGMA user_version = {MOVED}")
    return new.run(f"INSERT INTO {APPLIED} (name) VALUES (?) ON CONFLICT DO NOTHING", name) > 0


def _count(tx: Tx, table: str) -> int:
    return int(tx.all(f"SELECT COUNT(*) FROM {table}")[0][0])


def _copy(old: Tx, new: PostgresTx, table: str) -> None:
    columns = ", ".join(f'"{row[1]}"' for row in old.all(f"PRAGMA table_info({table})"))
    with new.connection.cursor().copy(f"COPY {table} ({columns}) FROM STDIN".encode()) as copy:
        for row in _rows(old, table, columns):
            copy.write_row(row)
    counted = "SELECT attname FROM pg_attribute WHERE attrelid = ?::regclass AND attidentity <> ''"
    for (column,) in new.all(counted, table):  # New rows are numbered after those that came.
        sequence = f"pg_get_serial_sequence('{table}', '{column}')"
        new.all(f"SELECT setval({sequence}, MAX({column})) FROM {table}")


def _rows(old: Tx, table: str, columns: str) -> Iterator[Row]:
    last = -(2**63)
    sql = f"SELECT rowid, {columns} FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT {_ROWS}"
    while rows := old.all(sql, last):
        yield from (row[1:] for row in rows)
        last = rows[-1][0]
