-- Format version 2. Times are microseconds since the Unix epoch; digests are 16 bytes.
--
-- This only creates the tables, so it is quick however large the file is. The rows of format 1 are
-- moved afterwards, in small transactions.

-- A format 1 process that is still running fails from here on.
ALTER TABLE webhook_deliveries RENAME TO webhook_deliveries_1;
ALTER TABLE webhook_queue RENAME TO webhook_queue_1;

-- Each inbox has a default subscriber, whose name is empty.
CREATE TABLE webhook_subscribers (
    id       INTEGER PRIMARY KEY,
    receiver TEXT NOT NULL,
    name     TEXT NOT NULL,
    UNIQUE (receiver, name)
) STRICT;

-- One index lookup for each name. DISTINCT would read the whole index.
WITH RECURSIVE receivers (name) AS (
    SELECT min(receiver) FROM webhook_deliveries_1
    UNION ALL
    SELECT (SELECT min(receiver) FROM webhook_deliveries_1 WHERE receiver > name)
    FROM receivers WHERE name IS NOT NULL
)
INSERT INTO webhook_subscribers (receiver, name) SELECT name, '' FROM receivers WHERE name IS NOT NULL;

-- Never updated. A delivery is finished if it has no job, or only a job that is 'completed'.
CREATE TABLE webhook_inbox_receipts (
    key         BLOB    PRIMARY KEY,
    fingerprint BLOB,
    number      INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE UNIQUE INDEX webhook_inbox_receipts_fingerprint ON webhook_inbox_receipts (fingerprint)
    WHERE fingerprint IS NOT NULL;

-- Every delivery in an inbox, from its accept until it is pruned.
CREATE TABLE webhook_history (
    number        INTEGER PRIMARY KEY AUTOINCREMENT,
    key           BLOB    NOT NULL,
    ordering_key  BLOB,
    receiver      TEXT    NOT NULL,
    id            TEXT    NOT NULL,
    event         TEXT    NOT NULL,
    action        TEXT,
    repository    TEXT,
    repository_id INTEGER,
    tenant        TEXT,
    secret_label  TEXT    NOT NULL,
    size          INTEGER NOT NULL,
    key_id        BLOB,    -- of the key that the payload is encrypted with
    received_at   INTEGER NOT NULL
) STRICT;
CREATE INDEX webhook_history_time ON webhook_history (receiver, received_at);

-- Numbers are never reused, not even those of deliveries that have been pruned.
INSERT INTO sqlite_sequence (name, seq)
SELECT 'webhook_history', seq FROM sqlite_sequence WHERE name = 'webhook_deliveries_1';

-- Unfinished work. It repeats what a claim needs from the history.
CREATE TABLE webhook_jobs (
    number       INTEGER NOT NULL,
    subscriber   INTEGER NOT NULL,
    key          BLOB    NOT NULL,
    event        TEXT    NOT NULL,
    action       TEXT,
    size         INTEGER NOT NULL,
    key_id       BLOB,
    received_at  INTEGER NOT NULL,
    ordering_key BLOB,
    position     INTEGER, -- among the jobs with its ordering key; NULL if it has none or is dead
    state        TEXT    NOT NULL DEFAULT 'received', -- 'completed' between a handler's transaction and its settlement
    attempts     INTEGER NOT NULL DEFAULT 0,
    crashes      INTEGER NOT NULL DEFAULT 0,
    token        INTEGER,
    queued_at    INTEGER NOT NULL,
    scheduled_at INTEGER NOT NULL, -- when due_at was last set
    due_at       INTEGER, -- the lease's end while claimed; NULL if dead or behind another job, so claims never see those
    error        TEXT,
    PRIMARY KEY (number, subscriber)
) STRICT, WITHOUT ROWID;
CREATE INDEX webhook_jobs_due ON webhook_jobs (subscriber, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX webhook_jobs_event_due ON webhook_jobs (subscriber, event, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX webhook_jobs_order ON webhook_jobs (subscriber, ordering_key, position) WHERE position IS NOT NULL;
CREATE INDEX webhook_jobs_running ON webhook_jobs (subscriber, token) WHERE token IS NOT NULL;
-- These are for lists, and cost nothing for a delivery that succeeds.
CREATE INDEX webhook_jobs_failed ON webhook_jobs (subscriber, received_at) WHERE state = 'failed';
CREATE INDEX webhook_jobs_dead ON webhook_jobs (subscriber, received_at) WHERE state = 'dead';
-- The disk must keep enough room to erase the largest payload.
CREATE INDEX webhook_jobs_large ON webhook_jobs (size) WHERE size > 262144;

-- How each finished job ended.
CREATE TABLE webhook_outcomes (
    number      INTEGER NOT NULL,
    subscriber  INTEGER NOT NULL,
    state       TEXT    NOT NULL, -- completed or discarded
    attempts    INTEGER NOT NULL,
    finished_at INTEGER NOT NULL,
    PRIMARY KEY (number, subscriber)
) STRICT, WITHOUT ROWID;
CREATE INDEX webhook_outcomes_time ON webhook_outcomes (subscriber, finished_at);

-- The oldest program that can use each format.
CREATE TABLE webhook_compatibility (
    version        INTEGER PRIMARY KEY,
    oldest_format  INTEGER NOT NULL,
    oldest_release TEXT    NOT NULL
) STRICT;
INSERT INTO webhook_compatibility VALUES (2, 2, '0.2.0');

-- One row, which keeps a jump of the clock from pruning receipts early.
CREATE TABLE webhook_clock (
    trusted_at    INTEGER NOT NULL,
    suspect_since INTEGER
) STRICT;
INSERT INTO webhook_clock (trusted_at)
SELECT min(time) FROM (
    SELECT unixepoch() * 1000000 AS time
    UNION ALL
    SELECT received_at FROM webhook_deliveries_1 WHERE number = (SELECT max(number) FROM webhook_deliveries_1)
);
