-- tower-webhook's tables, version 2. Run it once, in one transaction, after version 1 and before
-- the files in logic/. The store does so by itself unless your own migrator has.
--
-- It takes the same time however many deliveries there are, because it only sets the old tables
-- aside. The store moves their rows later, in small steps (logic/2_migration.sql).

INSERT INTO tower_webhook.versions VALUES (2);

-- A version 1 process that is still running finds neither its tables nor its functions.
LOCK TABLE tower_webhook.deliveries, tower_webhook.queue;
ALTER TABLE tower_webhook.deliveries RENAME TO deliveries_1;
ALTER TABLE tower_webhook.queue RENAME TO queue_1;
DROP FUNCTION
    tower_webhook.suppression, tower_webhook.step_receipts, tower_webhook.lock_lines,
    tower_webhook.advance_lines, tower_webhook.accept, tower_webhook.readmit, tower_webhook.claim,
    tower_webhook.renew, tower_webhook.finish, tower_webhook.settle, tower_webhook.replay,
    tower_webhook.discard, tower_webhook.prune;

-- The highest numbers that have been moved out of the old tables. It is dropped with them.
-- Like every table here it has a primary key, without which logical replication forbids updates.
CREATE TABLE tower_webhook.migration_1 (
    queue       bigint  NOT NULL,
    deliveries  bigint  NOT NULL,
    is_only_row boolean PRIMARY KEY DEFAULT true CHECK (is_only_row)
);
INSERT INTO tower_webhook.migration_1 VALUES (0, 0);

-- Which programs can use each version of the tables.
CREATE TABLE tower_webhook.compatibility (
    version        bigint PRIMARY KEY,
    oldest_format  bigint NOT NULL,
    oldest_release text   NOT NULL
);
INSERT INTO tower_webhook.compatibility VALUES (2, 2, '0.2.0');

-- The versions of the functions that have been installed.
CREATE TABLE tower_webhook.logic_versions (version bigint PRIMARY KEY);

-- One row, which guards receipts against a clock that jumps. See `trusted_now`.
CREATE TABLE tower_webhook.clock (
    trusted_at    timestamptz NOT NULL,
    suspect_since timestamptz,
    is_only_row   boolean     PRIMARY KEY DEFAULT true CHECK (is_only_row)
);
INSERT INTO tower_webhook.clock VALUES (now());

-- Whom jobs are for. Each receiver has a default subscriber, whose name is empty.
CREATE TABLE tower_webhook.subscribers (
    id       integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    receiver text COLLATE "C" NOT NULL,
    name     text COLLATE "C" NOT NULL DEFAULT '',
    UNIQUE (receiver, name)
);

-- What recognizes a redelivery. A row is never updated: its delivery is finished once it has no
-- job. The digests are stored as uuid because that is the only 16-byte type without a length.
CREATE TABLE tower_webhook.inbox_receipts (
    key         uuid PRIMARY KEY,
    fingerprint uuid,
    number      bigint NOT NULL
);
CREATE UNIQUE INDEX inbox_receipts_fingerprint ON tower_webhook.inbox_receipts (fingerprint)
WHERE fingerprint IS NOT NULL;

-- What lists show of each delivery. A row is written once, and no claim reads it.
CREATE TABLE tower_webhook.history (
    number        bigint PRIMARY KEY,
    received_at   timestamptz NOT NULL,
    size          bigint      NOT NULL,
    repository_id bigint,
    key           bytea       NOT NULL,
    ordering_key  bytea,
    key_id        bytea, -- of the encryption key
    receiver      text        COLLATE "C" NOT NULL,
    id            text        NOT NULL,
    event         text        NOT NULL,
    action        text,
    repository    text,
    tenant        text,
    secret_label  text        NOT NULL
);
CREATE INDEX history_time ON tower_webhook.history (receiver, received_at, number);

-- The unfinished work. It stays small and narrow, whatever the history holds. It is vacuumed early,
-- and never truncated, which would take a lock that stops every delivery.
CREATE TABLE tower_webhook.jobs (
    number       bigint      NOT NULL,
    token        bigint      NOT NULL DEFAULT 0, -- 0 unless it is claimed
    size         bigint      NOT NULL,
    queued_at    timestamptz NOT NULL,
    scheduled_at timestamptz NOT NULL, -- when due_at was last set
    due_at       timestamptz, -- the lease's end while claimed; NULL when dead or behind another job
    position     bigint, -- among the jobs with its ordering key; NULL when it has none or is dead
    subscriber   integer     NOT NULL,
    attempts     integer     NOT NULL DEFAULT 0,
    crashes      integer     NOT NULL DEFAULT 0,
    state        text        NOT NULL DEFAULT 'received', -- 'completed' until such a job is settled
    key          bytea       NOT NULL,
    ordering_key bytea,
    key_id       bytea,
    event        text        COLLATE "C" NOT NULL,
    action       text,
    error        text,
    -- With the token in the key, a FOR KEY SHARE lock conflicts with a takeover but not with a
    -- renewal. `fence_completion` relies on that.
    PRIMARY KEY (number, subscriber, token)
) WITH (
    autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 1000,
    vacuum_truncate = false
);
CREATE INDEX jobs_due ON tower_webhook.jobs (subscriber, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX jobs_event_due ON tower_webhook.jobs (event, subscriber, due_at)
WHERE due_at IS NOT NULL;
CREATE INDEX jobs_order ON tower_webhook.jobs (ordering_key, position) WHERE position IS NOT NULL;
CREATE INDEX jobs_claimed ON tower_webhook.jobs (token) WHERE token <> 0;

-- Written by a handler's own transaction, and deleted when its job is settled.
CREATE TABLE tower_webhook.completions (
    number bigint NOT NULL,
    token  bigint NOT NULL,
    PRIMARY KEY (number, token)
) WITH (autovacuum_vacuum_threshold = 1000, vacuum_truncate = false);

-- How each finished job ended.
CREATE TABLE tower_webhook.outcomes (
    number      bigint      NOT NULL,
    finished_at timestamptz NOT NULL,
    subscriber  integer     NOT NULL,
    attempts    integer     NOT NULL,
    state       text        NOT NULL, -- completed or discarded
    PRIMARY KEY (number, subscriber)
);

DO $$ BEGIN
    -- At a stricter level, this transaction may not see a delivery that was stored while it waited
    -- for its lock.
    IF current_setting('transaction_isolation') = 'read committed'
        AND NOT EXISTS (SELECT FROM tower_webhook.deliveries_1)
    THEN
        DROP TABLE tower_webhook.deliveries_1, tower_webhook.queue_1, tower_webhook.migration_1;
    END IF;
EXCEPTION WHEN dependent_objects_still_exist THEN
    -- The application has a view on them. They do no harm if they stay.
END $$;
