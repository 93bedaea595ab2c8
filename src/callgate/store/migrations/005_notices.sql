-- The outbox: a row commits with its ticket, and goes when its hook has been told.
CREATE TABLE notices (
    id TEXT PRIMARY KEY,
    gate TEXT NOT NULL,
    hook TEXT NOT NULL,
    ticket TEXT NOT NULL,
    created DOUBLE PRECISION NOT NULL,
    due DOUBLE PRECISION NOT NULL, -- the next attempt or, during one, the end of its lease
    attempts BIGINT NOT NULL
);
CREATE INDEX notices_due ON notices (gate, hook, due);
