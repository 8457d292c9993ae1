-- One row for each migration that has been applied.
CREATE TABLE IF NOT EXISTS headgate.versions (
    version integer PRIMARY KEY,
    applied_at timestamptz NOT NULL DEFAULT now()
);
