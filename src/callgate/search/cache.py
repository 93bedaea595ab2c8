"""Embeddings on disk, by content. Every function blocks, and may raise one of `FAULTS`."""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from time import time

import numpy as np
from platformdirs import user_cache_path

from callgate.search.lexical import Floats

FAULTS = (OSError, sqlite3.Error)
_SAME_MODEL = 0.9995  # Hosted models do not repeat their last digits.
_MOST_KEPT = 100_000  # About 200 MB for a small model.
_TABLES = """
CREATE TABLE IF NOT EXISTS models (id TEXT PRIMARY KEY, probe BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS embeddings (key BLOB PRIMARY KEY, used INTEGER, vector BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS embeddings_by_use ON embeddings (used);
"""


def identify(probe: Floats) -> str | None:
    """The id of the model that gave this unit vector for the probe text, if it can be told.

    A function's name says nothing of the model behind it, so a model is known by its answers.
    """
    if probe.any():
        with _database() as database:
            for model, known in database.execute("SELECT id, probe FROM models").fetchall():
                if len(known) == probe.nbytes and _vector(known) @ probe > _SAME_MODEL:
                    return str(model)
            model = sha256(probe.tobytes()).hexdigest()
            database.execute("INSERT OR IGNORE INTO models VALUES (?, ?)", (model, probe.tobytes()))
            return model
    return None


def load(model: str, texts: Iterable[str]) -> dict[str, Floats]:
    found, today = {}, _today()
    with _database() as database:
        for text in texts:
            key = _key(model, text)
            query = "SELECT used, vector FROM embeddings WHERE key = ?"
            if row := database.execute(query, (key,)).fetchone():
                found[text] = _vector(row[1])
                if row[0] != today:
                    with suppress(sqlite3.OperationalError):  # A read-only cache still serves.
                        database.execute(
                            "UPDATE embeddings SET used = ? WHERE key = ?", (today, key)
                        )
    return found


def save(model: str, vectors: Mapping[str, Floats]) -> None:
    """Past the limit, those go that have not been used for longest."""
    rows = [(_key(model, text), _today(), vector.tobytes()) for text, vector in vectors.items()]
    with _database() as database:
        database.executemany("INSERT OR IGNORE INTO embeddings VALUES (?, ?, ?)", rows)
        database.execute(
            "DELETE FROM embeddings WHERE rowid IN "
            "(SELECT rowid FROM embeddings ORDER BY used DESC, rowid DESC LIMIT -1 OFFSET ?)",
            (_MOST_KEPT,),
        )


def _today() -> int:
    return int(time() // 86_400)


def _key(model: str, text: str) -> bytes:
    return sha256(f"{model}:{text}".encode(errors="replace")).digest()


def _vector(packed: bytes) -> Floats:
    return np.frombuffer(packed, np.float32)


def location() -> Path:
    return Path(os.environ.get("CALLGATE_CACHE") or user_cache_path("callgate")) / "embeddings.db"


@contextmanager
def _database() -> Iterator[sqlite3.Connection]:
    path = location()
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(_TABLES)
        yield database
