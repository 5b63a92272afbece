-- Moves the rows of version 1's tables into those of version 2, while the store is in use. Each
-- step moves whole deliveries in one transaction, so it can be killed at any point.

CREATE OR REPLACE FUNCTION tower_webhook.is_migrating() RETURNS boolean LANGUAGE sql STABLE
AS $$ SELECT to_regclass('tower_webhook.deliveries_1') IS NOT NULL $$;

CREATE OR REPLACE FUNCTION tower_webhook.move_deliveries(entries bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM tower_webhook.add_default_subscriber(receiver)
    FROM (SELECT DISTINCT receiver FROM tower_webhook.deliveries_1 WHERE number = ANY (entries)) old
    WHERE tower_webhook.default_subscriber(receiver) IS NULL;

    WITH moved AS (
        DELETE FROM tower_webhook.deliveries_1 d WHERE number = ANY (entries)
        RETURNING *, (
            SELECT tower_webhook.stored_key_id(p.number) FROM tower_webhook.payloads p
            WHERE p.number = d.number
        ) AS key_id
    ), queued AS (
        DELETE FROM tower_webhook.queue_1 WHERE number = ANY (entries) RETURNING *
    ), new_receipts AS (
        INSERT INTO tower_webhook.inbox_receipts (key, fingerprint, number)
        SELECT tower_webhook.as_uuid(key), tower_webhook.as_uuid(fingerprint), number FROM moved
    ), new_history AS (
        INSERT INTO tower_webhook.history (
            number, received_at, size, repository_id, key, ordering_key, key_id, receiver, id,
            event, action, repository, tenant, secret_label
        )
        SELECT number, received_at, size, repository_id, key, line, key_id, receiver, id,
               event, action, repository, tenant, secret_label
        FROM moved
    ), new_outcomes AS (
        INSERT INTO tower_webhook.outcomes (number, finished_at, subscriber, attempts, state)
        SELECT number, finished_at, s.id, attempts, state
        FROM moved JOIN tower_webhook.subscribers s ON s.receiver = moved.receiver AND s.name = ''
        WHERE state IS NOT NULL
    )
    INSERT INTO tower_webhook.jobs (
        number, token, size, queued_at, scheduled_at, due_at, position, subscriber, attempts,
        crashes, state, key, ordering_key, key_id, event, action, error
    )
    SELECT number, coalesce(token, 0), size, queued_at, queued_at, due_at, position, s.id, attempts,
           crashes, state, key, line, tower_webhook.stored_key_id(number), event, action, error
    FROM queued JOIN tower_webhook.subscribers s ON s.receiver = queued.receiver AND s.name = '';
END $$;

-- An encrypted payload starts with the byte 2 and its key's id.
CREATE OR REPLACE FUNCTION tower_webhook.stored_key_id(entry bigint) RETURNS bytea
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT substring(payload FROM 2 FOR 8) FROM tower_webhook.payloads
        WHERE number = entry AND substring(payload FOR 1) = '\x02'
    );
EXCEPTION WHEN data_corrupted THEN
    RETURN NULL;
END $$;

-- Moves the deliveries that match these digests, so that the caller finds them in the new tables.
CREATE OR REPLACE FUNCTION tower_webhook.move_matches(keys bytea[], fingerprints bytea[])
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM tower_webhook.move_deliveries(ARRAY(
        SELECT number FROM tower_webhook.deliveries_1 WHERE key = ANY (keys)
        UNION ALL
        SELECT number FROM tower_webhook.deliveries_1 WHERE fingerprint = ANY (fingerprints)
    ));
EXCEPTION WHEN undefined_table THEN
    -- Another process has just finished the migration.
END $$;

-- Moves up to `most` deliveries, the unfinished ones first. Returns 'queue' or 'history' for what
-- it has moved, or 'done'.
CREATE OR REPLACE FUNCTION tower_webhook.migrate(call bigint, most bigint) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    entries bigint[];
BEGIN
    PERFORM tower_webhook.enter(call);
    IF NOT tower_webhook.is_migrating() THEN RETURN 'done'; END IF;
    -- Processes take turns.
    PERFORM pg_advisory_xact_lock(hashtext('tower_webhook'), 0);

    entries := ARRAY(
        SELECT number FROM tower_webhook.queue_1
        WHERE number > (SELECT queue FROM tower_webhook.migration_1) ORDER BY number LIMIT most
    );
    IF cardinality(entries) > 0 THEN
        PERFORM tower_webhook.move_deliveries(entries);
        UPDATE tower_webhook.migration_1 SET queue = entries[cardinality(entries)];
        RETURN 'queue';
    END IF;

    entries := ARRAY(
        SELECT number FROM tower_webhook.deliveries_1
        WHERE number > (SELECT deliveries FROM tower_webhook.migration_1) ORDER BY number LIMIT most
    );
    IF cardinality(entries) > 0 THEN
        PERFORM tower_webhook.move_deliveries(entries);
        UPDATE tower_webhook.migration_1 SET deliveries = entries[cardinality(entries)];
        RETURN 'history';
    END IF;

    BEGIN
        -- Waiting for this lock would hold up accepts. The empty tables do no harm if they stay.
        LOCK TABLE tower_webhook.deliveries_1, tower_webhook.queue_1 NOWAIT;
        DROP TABLE tower_webhook.deliveries_1, tower_webhook.queue_1, tower_webhook.migration_1;
    EXCEPTION WHEN insufficient_privilege OR lock_not_available OR dependent_objects_still_exist THEN
    END;
    RETURN 'done';
EXCEPTION WHEN undefined_table THEN
    -- Another process has just finished the migration.
    RETURN 'done';
END $$;
