CREATE TABLE conversations (
    name TEXT PRIMARY KEY,
    holder TEXT,
    held_until DOUBLE PRECISION NOT NULL,
    expires DOUBLE PRECISION NOT NULL,
    tools BLOB,
    watching BLOB
);
CREATE INDEX conversations_by_expiry ON conversations (expires);

CREATE TABLE conversation_entries (
    name TEXT NOT NULL,
    position BIGINT NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (name, position)
);
