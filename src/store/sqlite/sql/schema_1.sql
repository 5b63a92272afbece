-- Format version 1. Times are microseconds since the Unix epoch; digests are 16 bytes.

-- Inline deduplication.
CREATE TABLE webhook_receipts (
    number       INTEGER PRIMARY KEY,
    key          BLOB    NOT NULL UNIQUE,
    fingerprint  BLOB,
    state        TEXT    NOT NULL, -- processing, failed or completed
    attempts     INTEGER NOT NULL,
    token        INTEGER,
    lease_ends   INTEGER NOT NULL,
    expires_at   INTEGER NOT NULL
) STRICT;
CREATE UNIQUE INDEX webhook_receipts_fingerprint ON webhook_receipts (fingerprint) WHERE fingerprint IS NOT NULL;
CREATE INDEX webhook_receipts_expiry ON webhook_receipts (expires_at);

-- Every delivery in an inbox, until it is pruned. The last three columns are NULL until it is finished.
CREATE TABLE webhook_deliveries (
    number        INTEGER PRIMARY KEY AUTOINCREMENT,
    key           BLOB    NOT NULL UNIQUE,
    fingerprint   BLOB,
    line          BLOB,
    receiver      TEXT    NOT NULL,
    id            TEXT    NOT NULL,
    event         TEXT    NOT NULL,
    action        TEXT,
    repository    TEXT,
    repository_id INTEGER,
    tenant        TEXT,
    secret_label  TEXT    NOT NULL,
    size          INTEGER NOT NULL,
    received_at   INTEGER NOT NULL,
    state         TEXT, -- completed or discarded
    attempts      INTEGER,
    finished_at   INTEGER
) STRICT;
CREATE UNIQUE INDEX webhook_deliveries_fingerprint ON webhook_deliveries (fingerprint) WHERE fingerprint IS NOT NULL;
CREATE INDEX webhook_deliveries_time ON webhook_deliveries (receiver, received_at);

-- The unfinished ones. It stays small and narrow, whatever the history holds.
CREATE TABLE webhook_queue (
    number    INTEGER PRIMARY KEY,
    receiver  TEXT    NOT NULL,
    event     TEXT    NOT NULL,
    action    TEXT,
    size      INTEGER NOT NULL,
    line      BLOB,
    position  INTEGER, -- in its line; NULL when it has none or is dead
    state     TEXT    NOT NULL DEFAULT 'received', -- also 'completed', between a handler's transaction and its settlement
    attempts  INTEGER NOT NULL DEFAULT 0,
    crashes   INTEGER NOT NULL DEFAULT 0,
    token     INTEGER,
    queued_at INTEGER NOT NULL,
    due_at    INTEGER, -- the lease's end while claimed; NULL when dead or behind in its line, so claims never see those
    error     TEXT
) STRICT;
CREATE INDEX webhook_queue_due ON webhook_queue (receiver, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX webhook_queue_event_due ON webhook_queue (receiver, event, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX webhook_queue_line ON webhook_queue (line, position) WHERE position IS NOT NULL;

-- Apart, so that a change of state never rewrites a payload.
CREATE TABLE webhook_payloads (
    number  INTEGER PRIMARY KEY,
    payload BLOB NOT NULL
) STRICT;
