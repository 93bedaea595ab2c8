"""Brings a store up to this release. Each file in `migrations/` is applied once, by name."""

import re
from pathlib import Path

from callgate.core.errors import StoreError
from callgate.store.database import Database

_FOLDER = Path(__file__).with_name("migrations")


def migrate(database: Database) -> None:
    known = {file.stem: file for file in sorted(_FOLDER.glob("*.sql"))}
    with database.transaction(write=True, patient=True) as tx:
        tx.serialize("migrations")
        database.prepare(tx)
        tx.run("CREATE TABLE IF NOT EXISTS callgate_migrations (name TEXT PRIMARY KEY)")
        applied = {name for (name,) in tx.all("SELECT name FROM callgate_migrations")}
        if unknown := sorted(applied - known.keys()):
            raise StoreError(
                f"This store was written by a newer callgate (it has migration {unknown[-1]}). "
                "Upgrade callgate to open it."
            )
        for name, file in known.items():
            if name not in applied:
                script = re.sub(r"--.*", "", file.read_text(encoding="utf-8"))
                script = re.sub(r"\w+", lambda word: database.types.get(word[0], word[0]), script)
                for statement in filter(str.strip, script.split(";")):
                    tx.run(statement)
                tx.run("INSERT INTO callgate_migrations (name) VALUES (?)", name)
