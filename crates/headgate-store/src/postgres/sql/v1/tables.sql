-- Keys are fingerprints, and times are microseconds since the Unix epoch.

-- A row for each counter or set. Whoever changes it, its members or a receipt that names it holds this row's lock.
CREATE TABLE headgate.entries (
    key uuid PRIMARY KEY,
    -- A bucket's whole tokens, what a window has admitted, or the weight of a set's members as of `at`.
    level bigint NOT NULL DEFAULT 0,
    -- A bucket's progress towards its next token, or what a set's own clock showed at `at`.
    remainder bigint NOT NULL DEFAULT 0,
    at bigint NOT NULL DEFAULT 0,
    -- From then on the row is the same as none.
    expires bigint NOT NULL DEFAULT 0,
    -- No member of a set expires before this, on its clock. Renewals leave dead index entries there until a vacuum.
    soonest bigint NOT NULL DEFAULT 0,
    -- When purging next looks at the row. A charge leaves it alone, and so touches no index.
    review_at bigint NOT NULL
) WITH (fillfactor = 70, autovacuum_vacuum_scale_factor = 0.05, vacuum_truncate = false);

CREATE INDEX entries_by_review ON headgate.entries (review_at);

-- Members expire by their set's own clock, which never steps back. So a step of the real clock, or a reset, changes
-- one row however large the set is.
CREATE TABLE headgate.members (
    member uuid NOT NULL,
    set_key uuid NOT NULL,
    weight bigint NOT NULL,
    expires bigint NOT NULL,
    PRIMARY KEY (member, set_key)
) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = false);

-- Every weight is above 0. Only queries that say so can use this index, so no plan finds one member by reading all.
CREATE INDEX members_by_expiry ON headgate.members (set_key, expires) WHERE weight > 0;

CREATE TABLE headgate.receipts (
    key uuid PRIMARY KEY,
    expires bigint NOT NULL,
    answer bigint[] NOT NULL,
    note bytea NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.05, vacuum_truncate = false);

CREATE INDEX receipts_by_expiry ON headgate.receipts (expires);

-- An entry while a batch works on it.
CREATE TYPE headgate.state_v1 AS (
    level bigint,
    remainder bigint,
    at bigint,
    expires bigint,
    soonest bigint,
    -- Whether it has to be written back.
    is_changed boolean,
    -- Whether the latest step on it fitted.
    fits boolean
);

CREATE TYPE headgate.receipt_v1 AS (expires bigint, answer bigint[], note bytea, is_new boolean);
