-- What an operator asks, and the workers' upkeep.

CREATE OR REPLACE FUNCTION tower_webhook.receivers(call bigint) RETURNS TABLE (inbox text)
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM tower_webhook.enter(call);
    RETURN QUERY SELECT DISTINCT receiver FROM tower_webhook.subscribers ORDER BY receiver;
END $$;

CREATE OR REPLACE FUNCTION tower_webhook.stats(call bigint, inbox text, with_finished boolean)
RETURNS TABLE (state text, entries bigint, bytes bigint, oldest bigint) LANGUAGE plpgsql AS $$
DECLARE
    owner integer;
BEGIN
    PERFORM tower_webhook.enter(call);
    owner := tower_webhook.default_subscriber(inbox);
    RETURN QUERY
    SELECT j.state, count(*), sum(size)::bigint,
           tower_webhook.epoch_micros(clock_timestamp()) - tower_webhook.epoch_micros(min(queued_at))
    FROM tower_webhook.job_states j WHERE subscriber = owner GROUP BY j.state
    UNION ALL
    SELECT o.state, count(*), 0, 0
    FROM tower_webhook.outcomes o WHERE with_finished AND subscriber = owner GROUP BY o.state;
END $$;

-- Every delivery with its state, for `list` and for an operator's own queries.
CREATE OR REPLACE VIEW tower_webhook.entries AS
SELECT h.*, j.due_at, j.error, 
       coalesce(j.state, o.state) AS state, coalesce(j.attempts, o.attempts) AS attempts
FROM tower_webhook.history h
LEFT JOIN tower_webhook.job_states j USING (number)
LEFT JOIN tower_webhook.outcomes o USING (number);

-- The parameters after `inbox` are the fields of a `Filter`, each NULL if it is not set.
CREATE OR REPLACE FUNCTION tower_webhook.list(
    call bigint, inbox text, after_time bigint, after_number bigint, until bigint, pattern text,
    repository_name text, repository_number bigint, label text, ids text[], wanted_state text,
    most bigint
) RETURNS TABLE (
    number bigint, key bytea, id text, event text, action text, repository text,
    repository_id bigint, tenant text, secret_label text, size bigint, received_at bigint,
    due_at bigint, error text, state text, attempts bigint
) LANGUAGE plpgsql AS $$
DECLARE
    start  timestamptz := 'epoch'::timestamptz + tower_webhook.duration(after_time);
    finish timestamptz := 'epoch'::timestamptz + tower_webhook.duration(until);
    owner  integer;
    few    bigint[];
BEGIN
    PERFORM tower_webhook.enter(call);
    -- A few jobs are fetched by number and sorted. Sorting many for every page would take quadratic
    -- time, so those are found by walking the history in order.
    IF wanted_state NOT IN ('completed', 'discarded') THEN
        owner := tower_webhook.default_subscriber(inbox);
        few := ARRAY(
            SELECT j.number FROM tower_webhook.jobs j
            WHERE j.subscriber = owner AND j.state = wanted_state LIMIT 5001
        );
        IF cardinality(few) > 5000 THEN few := NULL; END IF;
        -- The first page need not walk through all that is older than the first job.
        IF few IS NULL AND start IS NULL THEN
            after_number := 0;
            SELECT min((SELECT h.received_at FROM tower_webhook.history h WHERE h.number = j.number))
            INTO start FROM tower_webhook.jobs j WHERE j.subscriber = owner AND j.state = wanted_state;
        END IF;
    END IF;
    IF few IS NULL AND ids IS NULL THEN
        PERFORM set_config('enable_sort', 'off', true);
    END IF;

    RETURN QUERY
    SELECT e.number, e.key, e.id, e.event, e.action, e.repository, e.repository_id, e.tenant,
           e.secret_label, e.size, tower_webhook.epoch_micros(e.received_at),
           tower_webhook.epoch_micros(e.due_at), e.error, e.state, e.attempts::bigint
    FROM tower_webhook.entries e
    WHERE e.receiver = inbox
      AND (start IS NULL OR (e.received_at, e.number) > (start, after_number))
      AND (finish IS NULL OR e.received_at < finish)
      AND (pattern IS NULL
           OR e.event = pattern
           OR starts_with(e.event, pattern || '.')
           OR e.event || '.' || e.action = pattern)
      AND (repository_name IS NULL
           OR lower(e.repository COLLATE "C") = lower(repository_name COLLATE "C")
           OR e.repository_id = repository_number)
      AND (label IS NULL OR e.secret_label = label)
      AND (ids IS NULL OR e.id = ANY (ids))
      AND (wanted_state IS NULL OR e.state = wanted_state)
      AND (few IS NULL OR e.number = ANY (few))
    ORDER BY e.received_at, e.number
    LIMIT most;
END $$;

CREATE OR REPLACE FUNCTION tower_webhook.replay(call bigint, entries bigint[]) RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM tower_webhook.enter(call);
    RETURN tower_webhook.revive(entries, true);
END $$;

CREATE OR REPLACE FUNCTION tower_webhook.discard(call bigint, entries bigint[]) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    locked bytea[];
BEGIN
    PERFORM tower_webhook.enter(call);
    locked := tower_webhook.lock_ordering_keys(
        ARRAY(SELECT ordering_key FROM tower_webhook.jobs WHERE number = ANY (entries))
    );
    entries := ARRAY(
        SELECT number FROM tower_webhook.jobs
        WHERE number = ANY (entries) AND state IN ('received', 'failed', 'dead')
        ORDER BY number FOR UPDATE
    );
    PERFORM tower_webhook.finish(entries, 'discarded', false);
    PERFORM tower_webhook.unblock(locked);
    RETURN cardinality(entries);
END $$;

CREATE OR REPLACE FUNCTION tower_webhook.delete_finished(inbox text, cutoff timestamptz, most bigint)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    -- Nothing finishes before it is received, so the index on that time bounds the search.
    old  bigint[] := ARRAY(
        SELECT finished.number FROM tower_webhook.history h, LATERAL (
            SELECT number FROM tower_webhook.outcomes o
            WHERE o.number = h.number AND finished_at <= cutoff FOR UPDATE SKIP LOCKED
        ) finished
        WHERE receiver = inbox AND received_at <= cutoff
        ORDER BY received_at LIMIT most
    );
    keys uuid[];
BEGIN
    IF cardinality(old) = 0 THEN RETURN 0; END IF;
    WITH gone AS (DELETE FROM tower_webhook.history WHERE number = ANY (old) RETURNING key)
    SELECT array_agg(tower_webhook.as_uuid(key)) INTO keys FROM gone;
    DELETE FROM tower_webhook.inbox_receipts WHERE key = ANY (keys);
    DELETE FROM tower_webhook.outcomes WHERE number = ANY (old);
    DELETE FROM tower_webhook.payloads WHERE number = ANY (old);
    RETURN cardinality(old);
END $$;

CREATE OR REPLACE FUNCTION tower_webhook.prune(call bigint, inbox text, age bigint, most bigint)
RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    PERFORM tower_webhook.enter(call);
    RETURN tower_webhook.delete_finished(inbox, tower_webhook.after(-age), most);
END $$;

-- Prunes by the trusted time, and brings back the jobs that were scheduled while the clock was
-- ahead. Returns how many rows it changed.
CREATE OR REPLACE FUNCTION tower_webhook.expire(
    call bigint, inbox text, retention bigint, most bigint
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    owner    integer;
    moment   timestamptz;
    early    bigint[];
    cutoff   timestamptz;
BEGIN
    PERFORM tower_webhook.enter(call);
    owner := tower_webhook.default_subscriber(inbox);
    moment := clock_timestamp();
    early := ARRAY(
        SELECT number FROM tower_webhook.jobs
        WHERE subscriber = owner AND due_at > moment AND scheduled_at > moment + interval '5 seconds'
        ORDER BY due_at LIMIT most FOR NO KEY UPDATE SKIP LOCKED
    );
    UPDATE tower_webhook.jobs
    SET due_at = moment + (due_at - scheduled_at), scheduled_at = moment,
        queued_at = least(queued_at, moment)
    WHERE number = ANY (early);

    cutoff := tower_webhook.trusted_now() - tower_webhook.duration(retention);
    RETURN cardinality(early) + tower_webhook.delete_finished(inbox, cutoff, most);
END $$;
