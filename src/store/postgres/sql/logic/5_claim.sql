-- How workers take jobs and hold them.

-- Returns the event names of due or delayed jobs that start with `prefix` and a dot. It takes one
-- index lookup for each name, however many jobs have it. In byte order '/' follows '.', so the
-- names that start with 'a.' are the range from 'a.' up to 'a/'.
CREATE OR REPLACE FUNCTION tower_webhook.dotted_events(prefix text) RETURNS SETOF text
LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE names (name) AS (
        SELECT (
            SELECT event FROM tower_webhook.jobs
            WHERE event >= prefix || '.' AND event < prefix || '/' AND due_at IS NOT NULL
            ORDER BY event LIMIT 1
        )
        UNION ALL
        SELECT (
            SELECT event FROM tower_webhook.jobs
            WHERE event > name AND event < prefix || '/' AND due_at IS NOT NULL
            ORDER BY event LIMIT 1
        )
        FROM names WHERE name IS NOT NULL
    )
    SELECT name FROM names WHERE name IS NOT NULL;
END $$;

-- Locks and returns up to `most` due jobs for each topic, the most overdue first. Topics are the
-- pairs of `events` and `actions`, and NULL stands for all.
--
-- The result is an array because the planner could run a subquery again for each row.
CREATE OR REPLACE FUNCTION tower_webhook.lock_due_jobs(
    owner integer, events text[], actions text[], skipped_keys bytea[], most bigint
) RETURNS tower_webhook.jobs[] LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := clock_timestamp();
BEGIN
    IF events IS NULL THEN
        RETURN ARRAY(
            SELECT j FROM tower_webhook.jobs j
            WHERE subscriber = owner AND due_at <= moment
              AND (key_id IS NULL OR key_id <> ALL (skipped_keys))
            ORDER BY due_at LIMIT most FOR UPDATE SKIP LOCKED
        );
    END IF;
    RETURN ARRAY(
        WITH given (event, action) AS (
            SELECT * FROM unnest(events, actions)
        ), topics AS (
            SELECT * FROM given
            UNION ALL
            SELECT tower_webhook.dotted_events(event), NULL FROM given WHERE action IS NULL
        )
        SELECT due.j FROM topics, LATERAL (
            SELECT j, j.due_at FROM tower_webhook.jobs j
            -- As an array, so that only the index by event can give the order.
            WHERE j.event = ANY (ARRAY[topics.event]) AND subscriber = owner AND due_at <= moment
              AND (topics.action IS NULL OR j.action = topics.action)
              AND (key_id IS NULL OR key_id <> ALL (skipped_keys))
            ORDER BY j.event, subscriber, due_at LIMIT most FOR UPDATE SKIP LOCKED
        ) due
        ORDER BY due.due_at
    );
END $$;

-- Payloads come with the answer until their bodies add up to `payload_bytes`.
CREATE OR REPLACE FUNCTION tower_webhook.claim(
    call bigint, inbox text, events text[], actions text[], skipped_keys bytea[], most bigint,
    bytes bigint, payload_bytes bigint, lease bigint, new_token bigint
) RETURNS TABLE (
    entry bigint, receipt_key bytea, attempt bigint, crash_count bigint, is_completed boolean,
    body_size bigint, record bytea
) LANGUAGE plpgsql AS $$
DECLARE
    candidate       tower_webhook.jobs;
    picked          bigint[] := '{}';
    abandoned       bigint[] := '{}';
    without_payload bigint[] := '{}';
    moment          timestamptz;
BEGIN
    PERFORM tower_webhook.enter(call);
    FOREACH candidate IN ARRAY tower_webhook.lock_due_jobs(
        tower_webhook.default_subscriber(inbox), events, actions, skipped_keys, most
    ) LOOP
        EXIT WHEN bytes <= 0 OR cardinality(picked) >= most;
        CONTINUE WHEN candidate.number = ANY (picked);
        picked := picked || candidate.number;
        bytes := bytes - candidate.size;
        IF candidate.token <> 0 THEN abandoned := abandoned || candidate.number; END IF;
        IF candidate.size < payload_bytes THEN
            payload_bytes := payload_bytes - candidate.size;
        ELSE
            without_payload := without_payload || candidate.number;
        END IF;
    END LOOP;
    IF cardinality(picked) = 0 THEN RETURN; END IF;

    -- The answer is sent before the commit. If the worker freezes and stops reading it, this ends
    -- the session, which would otherwise keep the jobs locked.
    PERFORM set_config('tcp_user_timeout', '10s', true);
    IF cardinality(abandoned) > 0 THEN PERFORM tower_webhook.apply_completions(abandoned); END IF;
    moment := clock_timestamp();
    RETURN QUERY
    UPDATE tower_webhook.jobs j
    SET attempts = attempts + (state <> 'completed')::integer,
        crashes = crashes + (state = 'processing')::integer,
        state = CASE WHEN state = 'completed' THEN state ELSE 'processing' END,
        token = new_token, due_at = moment + tower_webhook.duration(lease), scheduled_at = moment
    WHERE number = ANY (picked)
    RETURNING number, key, attempts::bigint, crashes::bigint, state = 'completed', size, (
        SELECT payload FROM tower_webhook.payloads p
        WHERE p.number = j.number AND j.number <> ALL (without_payload)
    );
END $$;

-- Returns `length` bytes of a payload, starting at the zero-based `start`.
CREATE OR REPLACE FUNCTION tower_webhook.read_payload(
    call bigint, entry bigint, start bigint, length bigint
) RETURNS TABLE (total bigint, part bytea) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM tower_webhook.enter(call);
    RETURN QUERY
    SELECT octet_length(payload)::bigint,
           substring(payload FROM start::integer + 1 FOR length::integer)
    FROM tower_webhook.payloads WHERE number = entry;
END $$;

-- Returns whether each lease was extended. A job that another transaction keeps locked loses its
-- lease, so that it holds up no others.
CREATE OR REPLACE FUNCTION tower_webhook.renew(
    call bigint, entries bigint[], tokens bigint[], lease bigint
) RETURNS TABLE (is_renewed boolean) LANGUAGE plpgsql AS $$
DECLARE
    may_wait boolean := true;
BEGIN
    PERFORM tower_webhook.enter(call);
    FOR i IN 1 .. cardinality(entries) LOOP
        PERFORM FROM tower_webhook.jobs
        WHERE number = entries[i] AND token = tokens[i] FOR NO KEY UPDATE SKIP LOCKED;
        is_renewed := FOUND;
        IF NOT is_renewed AND may_wait THEN
            BEGIN
                PERFORM FROM tower_webhook.jobs
                WHERE number = entries[i] AND token = tokens[i] FOR NO KEY UPDATE;
                is_renewed := FOUND;
            EXCEPTION WHEN lock_not_available THEN
                may_wait := false;
            END;
        END IF;
        IF is_renewed THEN
            UPDATE tower_webhook.jobs
            SET due_at = tower_webhook.after(lease), scheduled_at = clock_timestamp()
            WHERE number = entries[i];
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;
