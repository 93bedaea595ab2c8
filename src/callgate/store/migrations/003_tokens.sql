CREATE TABLE tokens (
    digest TEXT PRIMARY KEY,         -- SHA-256 of the secret, which is never stored
    id TEXT NOT NULL,
    gate TEXT NOT NULL,
    packed_caller TEXT NOT NULL,
    decides BIGINT NOT NULL,         -- 1: decides tickets. 0: calls tools
    note TEXT NOT NULL,
    created DOUBLE PRECISION NOT NULL,
    expires DOUBLE PRECISION NOT NULL
);

-- Seals the state that an MCP client carries between two requests, to any process of the gate.
CREATE TABLE sealing_keys (gate TEXT PRIMARY KEY, secret BLOB NOT NULL);
