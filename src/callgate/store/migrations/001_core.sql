-- Times are seconds since the epoch. "No tenant" and "no conversation" are the empty string.

CREATE TABLE tickets (
    id TEXT PRIMARY KEY,
    gate TEXT NOT NULL,
    tenant TEXT NOT NULL,
    caller TEXT NOT NULL,
    packed_caller TEXT NOT NULL,
    conversation TEXT NOT NULL,
    call_id TEXT,
    tool TEXT NOT NULL,
    kind TEXT NOT NULL,
    schema_digest TEXT NOT NULL,
    fingerprint TEXT NOT NULL,       -- the same for identical calls by one caller
    arguments TEXT NOT NULL,         -- JSON text, with secrets masked
    sealed TEXT,                     -- the unmasked text, until the ticket ends
    summary TEXT,
    approval TEXT NOT NULL,
    state TEXT NOT NULL,
    created DOUBLE PRECISION NOT NULL,
    due DOUBLE PRECISION,            -- when it expires or, while it runs, falls in doubt
    decided_by TEXT,
    attempt TEXT,                    -- names the one run that may end it
    runs BIGINT NOT NULL,
    alive DOUBLE PRECISION NOT NULL, -- until when its function is known to be running
    result BLOB                      -- MessagePack
);
CREATE INDEX tickets_by_fingerprint ON tickets (fingerprint, state, created);
CREATE INDEX tickets_by_caller ON tickets (caller, created);
CREATE INDEX tickets_by_state ON tickets (state, created);
CREATE INDEX tickets_by_time ON tickets (created);
CREATE INDEX tickets_due ON tickets (due) WHERE due IS NOT NULL;
CREATE INDEX tickets_open ON tickets (caller) WHERE state IN ('pending', 'approved', 'in_doubt');

-- Which ticket answers which call. Never pruned: this is what makes a write run once.
CREATE TABLE calls (identity TEXT PRIMARY KEY, ticket TEXT NOT NULL, turn TEXT);
CREATE INDEX calls_by_turn ON calls (turn, ticket) WHERE turn IS NOT NULL;

-- A lock is a lease while its checks run, then its ticket's, with no expiry, until that ends.
CREATE TABLE locks (
    name TEXT PRIMARY KEY,
    attempt TEXT NOT NULL,
    ticket TEXT,
    expires DOUBLE PRECISION
);
CREATE INDEX locks_by_ticket ON locks (ticket);

-- A row holds the records of one second that agree in every column, so that a busy gate writes
-- few rows. `entries` is a MessagePack list of [time, seconds, call id, arguments, detail].
CREATE TABLE audit (
    id ROW_ID,
    gate TEXT NOT NULL,
    tenant TEXT NOT NULL,
    caller TEXT NOT NULL,
    packed_caller TEXT NOT NULL,
    conversation TEXT NOT NULL,
    tool TEXT NOT NULL,
    kind TEXT NOT NULL,
    event TEXT NOT NULL,
    status TEXT NOT NULL,
    ticket TEXT,
    actor TEXT,
    first_at DOUBLE PRECISION NOT NULL,
    last_at DOUBLE PRECISION NOT NULL,
    entries BLOB NOT NULL
);
CREATE INDEX audit_by_time ON audit (last_at);
CREATE INDEX audit_by_ticket ON audit (ticket) WHERE ticket IS NOT NULL;

CREATE TABLE results (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    tool TEXT NOT NULL,
    chars BIGINT NOT NULL,
    bytes BIGINT NOT NULL,
    untrusted BIGINT NOT NULL,
    expires DOUBLE PRECISION NOT NULL
);
CREATE INDEX results_by_owner ON results (owner, expires);
CREATE INDEX results_by_expiry ON results (expires);
CREATE TABLE pages (
    result TEXT NOT NULL,
    number BIGINT NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (result, number)
);

-- The last calls that count toward a rate limit.
CREATE TABLE hits (
    name TEXT NOT NULL,
    number BIGINT NOT NULL,
    expires DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (name, number)
);
CREATE INDEX hits_by_expiry ON hits (expires);

-- Where untrusted output has been. A conversation's mark never expires.
CREATE TABLE distrust (name TEXT PRIMARY KEY, expires DOUBLE PRECISION);

-- Counts of writes, which outdate cached reads. Slots keep writers from queueing on one row.
CREATE TABLE changes (
    tenant TEXT NOT NULL,
    tool TEXT NOT NULL,
    slot BIGINT NOT NULL,
    count BIGINT NOT NULL,
    PRIMARY KEY (tenant, tool, slot)
);
