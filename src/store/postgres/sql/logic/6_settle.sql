-- How attempts end.

-- Completes a delivery in the caller's transaction. It raises TW001, and so undoes that
-- transaction, if another worker has taken over or the delivery is completed already.
--
-- It locks no job, so renewals, settlements and takeovers go on however long the transaction stays
-- open, and any isolation level will do. `fence_completion` checks the ticket again at the commit.
CREATE OR REPLACE FUNCTION tower_webhook.complete(entry bigint, ticket_token bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM tower_webhook.be_durable();
    -- This tells `settle` that the transaction is open.
    PERFORM pg_advisory_xact_lock_shared(hashint8extended(entry, ticket_token));
    INSERT INTO tower_webhook.completions (number, token)
    SELECT number, token FROM tower_webhook.jobs
    WHERE number = entry AND token = ticket_token AND state = 'processing'
    ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN PERFORM tower_webhook.raise_taken_over(); END IF;
EXCEPTION WHEN serialization_failure THEN
    PERFORM tower_webhook.raise_if_repeatable_read();
    RAISE;
END $$;

CREATE OR REPLACE FUNCTION tower_webhook.fence_completion() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM tower_webhook.jobs WHERE number = NEW.number AND token = NEW.token FOR KEY SHARE;
    IF NOT FOUND THEN PERFORM tower_webhook.raise_taken_over(); END IF;
    RETURN NULL;
EXCEPTION WHEN serialization_failure THEN
    PERFORM tower_webhook.raise_if_repeatable_read();
    RAISE;
END $$;

DO $$ BEGIN
    IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = 'tower_webhook.completions'::regclass) THEN
        CREATE CONSTRAINT TRIGGER fence AFTER INSERT ON tower_webhook.completions
        DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION tower_webhook.fence_completion();
        -- Otherwise `session_replication_role = replica` would switch it off.
        ALTER TABLE tower_webhook.completions ENABLE ALWAYS TRIGGER fence;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION tower_webhook.raise_taken_over() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'the delivery is completed already, or another worker has taken it over'
    USING ERRCODE = 'TW001', HINT = 'If neither is so, check that $1 is the entry and $2 the token.';
END $$;

-- At this level, a serialization failure means that the ticket was used up after the snapshot was
-- taken. At SERIALIZABLE it can also come from the caller's own statements.
CREATE OR REPLACE FUNCTION tower_webhook.raise_if_repeatable_read() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_isolation') = 'repeatable read' THEN
        PERFORM tower_webhook.raise_taken_over();
    END IF;
END $$;

-- Marks the jobs whose handlers have committed a completion, and returns their numbers. The caller
-- must have locked the jobs in an earlier statement, so that no such commit is missed.
CREATE OR REPLACE FUNCTION tower_webhook.apply_completions(entries bigint[]) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    completed bigint[];
BEGIN
    WITH gone AS (DELETE FROM tower_webhook.completions WHERE number = ANY (entries) RETURNING number)
    SELECT ARRAY(SELECT number FROM gone) INTO completed;
    IF cardinality(completed) > 0 THEN
        UPDATE tower_webhook.jobs SET state = 'completed' WHERE number = ANY (completed);
    END IF;
    RETURN completed;
END $$;

-- Records an ending other than a completion for a locked job, and returns the job's new state.
CREATE OR REPLACE FUNCTION tower_webhook.record_ending(
    job tower_webhook.jobs, ending text, delay bigint, new_error text
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := clock_timestamp();
BEGIN
    IF job.state = 'completed' THEN
        -- A release. Only a worker knows whether to keep the payload, so the next claim settles it.
        NULL;
    ELSIF ending IN ('retry', 'dead') THEN
        job.state := 'failed';
        job.crashes := 0;
    ELSE
        job.attempts := greatest(job.attempts - 1, 0);
        job.state := CASE WHEN job.attempts = 0 THEN 'received' ELSE 'failed' END;
    END IF;
    IF ending IN ('dead', 'reject') THEN
        job.state := 'dead';
        job.position := NULL;
        job.due_at := NULL;
    ELSIF ending = 'release' THEN
        job.due_at := least(job.queued_at, moment);
    ELSE
        job.due_at := moment + tower_webhook.duration(delay);
    END IF;
    UPDATE tower_webhook.jobs
    SET state = job.state, token = 0, attempts = job.attempts, crashes = job.crashes,
        position = job.position, due_at = job.due_at, scheduled_at = moment,
        error = coalesce(new_error, error)
    WHERE number = job.number;
    RETURN job.state;
END $$;

-- Returns a result for each entry: its new state, 'stale', 'locked' or 'uncommitted'.
CREATE OR REPLACE FUNCTION tower_webhook.settle(
    call bigint, entries bigint[], tokens bigint[], endings text[], delays bigint[], errors text[],
    keep_payloads boolean
) RETURNS TABLE (result text) LANGUAGE plpgsql AS $$
DECLARE
    locked    bytea[];
    held      tower_webhook.jobs[];
    job       tower_webhook.jobs;
    numbers   bigint[] := '{}';
    is_open   boolean[];
    committed bigint[];
    completed bigint[] := '{}';
    results   text[] := array_fill(NULL::text, ARRAY[cardinality(entries)]);
    i         integer;
BEGIN
    PERFORM tower_webhook.enter(call);
    locked := tower_webhook.lock_ordering_keys(
        ARRAY(SELECT ordering_key FROM tower_webhook.jobs WHERE number = ANY (entries))
    );
    held := ARRAY(
        SELECT j FROM tower_webhook.jobs j
        WHERE number = ANY (entries) AND array_position(tokens, token) IS NOT NULL
        FOR UPDATE SKIP LOCKED
    );
    FOREACH job IN ARRAY held LOOP
        numbers := numbers || job.number;
        is_open := is_open || NOT pg_try_advisory_xact_lock(hashint8extended(job.number, job.token));
    END LOOP;
    committed := tower_webhook.apply_completions(numbers);

    FOR h IN 1 .. cardinality(held) LOOP
        job := held[h];
        FOREACH i IN ARRAY array_positions(entries, job.number) LOOP
            CONTINUE WHEN tokens[i] <> job.token;
            IF job.state = 'completed' OR job.number = ANY (committed)
                OR (endings[i] = 'complete' AND NOT is_open[h])
            THEN
                completed := completed || job.number;
                results[i] := 'completed';
            ELSIF endings[i] = 'complete' THEN
                results[i] := 'uncommitted';
            ELSE
                results[i] := tower_webhook.record_ending(job, endings[i], delays[i], errors[i]);
            END IF;
            EXIT;
        END LOOP;
    END LOOP;
    PERFORM tower_webhook.finish(completed, 'completed', keep_payloads);
    PERFORM tower_webhook.unblock(locked);

    FOR i IN 1 .. cardinality(entries) LOOP
        result := results[i];
        IF result IS NULL THEN
            PERFORM FROM tower_webhook.jobs WHERE number = entries[i] AND token = tokens[i];
            result := CASE WHEN FOUND THEN 'locked' ELSE 'stale' END;
        END IF;
        RETURN NEXT;
    END LOOP;
    -- A stale ticket may mean that an earlier try of this call was recorded.
    IF array_position(results, NULL) IS NOT NULL THEN
        PERFORM tower_webhook.confirm_earlier_commits();
    END IF;
END $$;

-- Undoes a claim whose answer was lost. It always waits for the synchronous standbys, so a worker
-- makes no further claims while those are away.
CREATE OR REPLACE FUNCTION tower_webhook.release(call bigint, inbox text, lost_token bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    owner integer;
    job   tower_webhook.jobs;
BEGIN
    PERFORM tower_webhook.enter(call);
    owner := tower_webhook.default_subscriber(inbox);
    FOREACH job IN ARRAY ARRAY(
        SELECT j FROM tower_webhook.jobs j
        WHERE token = lost_token AND token <> 0 AND subscriber = owner FOR UPDATE SKIP LOCKED
    ) LOOP
        IF cardinality(tower_webhook.apply_completions(ARRAY[job.number])) > 0 THEN
            job.state := 'completed';
        END IF;
        PERFORM tower_webhook.record_ending(job, 'release', NULL, NULL);
    END LOOP;
    PERFORM tower_webhook.confirm_earlier_commits();
END $$;
