-- How deliveries enter the queue.

CREATE OR REPLACE FUNCTION tower_webhook.add_default_subscriber(inbox text) RETURNS integer
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO tower_webhook.subscribers (receiver) VALUES (inbox) ON CONFLICT DO NOTHING;
    RETURN tower_webhook.default_subscriber(inbox);
END $$;

-- Returns one verdict for each element of the arrays.
CREATE OR REPLACE FUNCTION tower_webhook.accept(
    call bigint, keys bytea[], fingerprints bytea[], ordering_keys bytea[], receivers text[],
    ids text[], events text[], actions text[], repositories text[], repository_ids bigint[],
    tenants text[], secret_labels text[], sizes bigint[], payloads bytea[], key_ids bytea[],
    has_room boolean[]
) RETURNS TABLE (verdict text) LANGUAGE plpgsql AS $$
DECLARE
    locked      bytea[];
    moment      timestamptz;
    numbers     bigint[];
    subscribers integer[];
    stored      bigint[];
BEGIN
    PERFORM tower_webhook.enter(call);
    locked := tower_webhook.lock_ordering_keys(ordering_keys);
    IF tower_webhook.is_migrating() THEN
        PERFORM tower_webhook.move_matches(keys, fingerprints);
    END IF;
    moment := clock_timestamp();
    FOR i IN 1 .. cardinality(keys) LOOP
        numbers[i] := nextval('tower_webhook.numbers');
        subscribers[i] := CASE WHEN receivers[i] = receivers[i - 1] THEN subscribers[i - 1] ELSE
            coalesce(
                tower_webhook.default_subscriber(receivers[i]),
                tower_webhook.add_default_subscriber(receivers[i])
            )
        END;
    END LOOP;

    -- New deliveries, all at once. Inserting in key order keeps batches that hold the same
    -- deliveries from deadlocking.
    WITH new_receipts AS (
        INSERT INTO tower_webhook.inbox_receipts (key, fingerprint, number)
        SELECT tower_webhook.as_uuid(keys[i]), tower_webhook.as_uuid(fingerprints[i]), numbers[i]
        FROM generate_subscripts(keys, 1) i
        WHERE has_room[i] AND (
            NOT EXISTS (SELECT FROM tower_webhook.receipts)
            OR tower_webhook.finished_match(keys[i], fingerprints[i]) IS NULL
        )
        ORDER BY keys[i], i
        ON CONFLICT DO NOTHING RETURNING number
    ), added AS (
        SELECT number, array_position(numbers, number) AS i FROM new_receipts ORDER BY number
    ), new_history AS (
        INSERT INTO tower_webhook.history (
            number, received_at, size, repository_id, key, ordering_key, key_id, receiver, id,
            event, action, repository, tenant, secret_label
        )
        SELECT number, moment, sizes[i], repository_ids[i], keys[i], ordering_keys[i], key_ids[i],
               receivers[i], ids[i], events[i], actions[i], repositories[i], tenants[i],
               secret_labels[i]
        FROM added
    ), new_jobs AS (
        INSERT INTO tower_webhook.jobs (
            number, subscriber, size, key, ordering_key, key_id, event, action,
            queued_at, scheduled_at, due_at, position
        )
        SELECT number, subscribers[i], sizes[i], keys[i], ordering_keys[i], key_ids[i], events[i],
               actions[i], moment, moment,
               CASE WHEN ordering_keys[i] IS NULL THEN moment END,
               CASE WHEN ordering_keys[i] IS NOT NULL THEN number END
        FROM added
    ), new_payloads AS (
        INSERT INTO tower_webhook.payloads SELECT number, payloads[i] FROM added
    )
    SELECT ARRAY(SELECT number FROM added) INTO stored;

    FOR i IN 1 .. cardinality(keys) LOOP
        verdict := CASE WHEN numbers[i] = ANY (stored) THEN 'stored' ELSE
            tower_webhook.redeliver(keys[i], fingerprints[i], has_room[i])
        END;
        RETURN NEXT;
    END LOOP;
    IF cardinality(locked) > 0 THEN PERFORM tower_webhook.unblock(locked); END IF;
    IF cardinality(stored) = 0 THEN PERFORM tower_webhook.confirm_earlier_commits(); END IF;
END $$;

-- Returns the verdict on a delivery that was not inserted.
CREATE OR REPLACE FUNCTION tower_webhook.redeliver(
    new_key bytea, new_fingerprint bytea, has_room boolean
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    verdict text := tower_webhook.finished_match(new_key, new_fingerprint);
    known   bigint;
    job     tower_webhook.jobs;
BEGIN
    IF verdict IS NOT NULL THEN RETURN verdict; END IF;
    known := coalesce(
        (SELECT number FROM tower_webhook.inbox_receipts WHERE key = tower_webhook.as_uuid(new_key)),
        (SELECT number FROM tower_webhook.inbox_receipts
         WHERE fingerprint = tower_webhook.as_uuid(new_fingerprint))
    );
    IF known IS NULL AND has_room THEN
        RAISE 'a receipt was pruned during an accept' USING ERRCODE = 'serialization_failure';
    END IF;
    IF known IS NULL THEN RETURN 'full'; END IF;

    SELECT * INTO job FROM tower_webhook.jobs WHERE number = known;
    IF job.state IN ('failed', 'dead') THEN
        PERFORM tower_webhook.revive(ARRAY[known], false);
    ELSIF job.state = 'processing' THEN
        -- An abandoned job is due already, and keeps its token until another worker claims it.
        UPDATE tower_webhook.jobs SET attempts = 0, crashes = 0 WHERE number = (
            SELECT number FROM tower_webhook.jobs
            WHERE number = known AND state = 'processing' AND due_at <= clock_timestamp()
            FOR NO KEY UPDATE SKIP LOCKED
        );
    END IF;
    RETURN 'known';
END $$;

-- Makes failed and dead jobs run again, and returns how many there were. Only an operator may pass
-- `also_completed`.
CREATE OR REPLACE FUNCTION tower_webhook.revive(entries bigint[], also_completed boolean)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    locked  bytea[] := tower_webhook.lock_ordering_keys(
        ARRAY(SELECT ordering_key FROM tower_webhook.history WHERE number = ANY (entries))
    );
    entry   bigint;
    owner   integer;
    moment  timestamptz;
    revived bigint := 0;
BEGIN
    FOREACH entry IN ARRAY entries LOOP
        moment := clock_timestamp();
        UPDATE tower_webhook.jobs
        SET state = 'received', attempts = 0, crashes = 0, error = NULL,
            due_at = least(due_at, moment), scheduled_at = moment
        WHERE number = entry AND state = 'failed';
        IF NOT FOUND THEN
            DELETE FROM tower_webhook.jobs WHERE number = entry AND state = 'dead'
            RETURNING subscriber INTO owner;
            IF NOT FOUND AND also_completed THEN
                DELETE FROM tower_webhook.outcomes
                WHERE number = entry AND state = 'completed'
                  AND EXISTS (SELECT FROM tower_webhook.payloads WHERE number = entry)
                RETURNING subscriber INTO owner;
            END IF;
            CONTINUE WHEN NOT FOUND;
            INSERT INTO tower_webhook.jobs (
                number, subscriber, size, key, ordering_key, key_id, event, action,
                queued_at, scheduled_at, due_at, position
            )
            SELECT number, owner, size, key, ordering_key, key_id, event, action, moment, moment,
                   CASE WHEN ordering_key IS NULL THEN moment END,
                   CASE WHEN ordering_key IS NOT NULL THEN nextval('tower_webhook.numbers') END
            FROM tower_webhook.history WHERE number = entry;
        END IF;
        revived := revived + 1;
    END LOOP;
    PERFORM tower_webhook.unblock(locked);
    RETURN revived;
END $$;
