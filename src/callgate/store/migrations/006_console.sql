-- Each audit index goes on with (tenant, status, last_at), and a search merges the few runs that a
-- missing tenant or status leaves open. Columns after `id` are tested without reading the row.
CREATE INDEX audit_by_status ON audit (gate, tenant, status, last_at);
CREATE INDEX audit_by_tool ON audit (gate, tool, tenant, status, last_at);
CREATE INDEX audit_by_caller ON audit (gate, caller, tenant, status, last_at);
CREATE INDEX audit_by_caller_and_tool ON audit (gate, caller, tool, tenant, status, last_at);
CREATE INDEX audit_by_conversation
    ON audit (gate, conversation, tenant, status, last_at, id, caller, tool) WHERE conversation <> '';
CREATE INDEX audit_by_actor
    ON audit (gate, actor, tenant, status, last_at, id, caller, tool, conversation)
    WHERE actor <> '';

-- Calls counted ahead, so that a chart never reads the audit: each tool by the day, and all tools
-- (as '') by the hour. The `took` columns are the latency buckets.
CREATE TABLE audit_totals (
    gate TEXT NOT NULL,
    tenant TEXT NOT NULL,
    span BIGINT NOT NULL,
    start BIGINT NOT NULL,
    tool TEXT NOT NULL,
    ok BIGINT NOT NULL,
    waiting BIGINT NOT NULL,
    refused BIGINT NOT NULL,
    failed BIGINT NOT NULL,
    took0 BIGINT NOT NULL,
    took1 BIGINT NOT NULL,
    took2 BIGINT NOT NULL,
    took3 BIGINT NOT NULL,
    took4 BIGINT NOT NULL,
    took5 BIGINT NOT NULL,
    took6 BIGINT NOT NULL,
    took7 BIGINT NOT NULL,
    took8 BIGINT NOT NULL,
    took9 BIGINT NOT NULL,
    took10 BIGINT NOT NULL,
    PRIMARY KEY (gate, tenant, span, start, tool)
);

-- A sign-in to the console. `name` is a digest of the cookie, and only the cookie unseals the token.
CREATE TABLE logins (name TEXT PRIMARY KEY, sealed BLOB NOT NULL, expires DOUBLE PRECISION NOT NULL);
