-- The accepted definition of each upstream tool. A row with no tool says that the server was seen.

CREATE TABLE pins (
    gate TEXT NOT NULL,
    server TEXT NOT NULL,
    tool TEXT NOT NULL,
    definition TEXT NOT NULL, -- JSON text, in ASCII
    accepted DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (gate, server, tool)
);
