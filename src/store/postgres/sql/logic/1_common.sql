-- tower-webhook's functions, version 1, for PostgreSQL 13 and later. Run the files of this folder
-- in the order of their names, in one transaction.
--
-- The functions have a version of their own, apart from the tables. A newer version replaces the
-- bodies but keeps every signature working, so old and new replicas can run side by side.
--
-- Each step of the store is one call of a function, so it is atomic, takes one round trip and needs
-- no session state. Locks are taken in one order: ordering keys first, then rows.

DO $$ BEGIN
    IF EXISTS (SELECT FROM tower_webhook.logic_versions WHERE version >= 1) THEN
        RAISE 'these functions, or newer ones, are installed already';
    END IF;
    INSERT INTO tower_webhook.logic_versions VALUES (1);
END $$;

CREATE OR REPLACE FUNCTION tower_webhook.be_durable() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- Any other setting waits for the disk already, and is the administrator's choice of replicas.
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
END $$;

-- Starts every function that the store calls. `call` is a random number. Its lock lasts through the
-- commit, so that a store that has given the call up can find its backend in pg_locks and end it.
CREATE OR REPLACE FUNCTION tower_webhook.enter(call bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(call), tower_webhook.be_durable(),
            -- This frees the call's locks if the store freezes before its COMMIT. Set any earlier,
            -- it would also cut off a slow upload of the parameters.
            set_config('idle_in_transaction_session_timeout', '2s', true);
END $$;

-- Makes the commit wait for the disk and the synchronous standbys, even if nothing has changed. A
-- call needs that when its answer vouches for an earlier commit, which may have been cut off while
-- it waited. Locking a row is the smallest thing that is written to the log.
CREATE OR REPLACE FUNCTION tower_webhook.confirm_earlier_commits() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM tower_webhook.versions WHERE version = 2 FOR KEY SHARE;
END $$;

CREATE OR REPLACE FUNCTION tower_webhook.announce(call bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(call), pg_notify('tower_webhook', '');
END $$;

CREATE OR REPLACE FUNCTION tower_webhook.as_uuid(digest bytea) RETURNS uuid LANGUAGE sql IMMUTABLE
AS $$ SELECT encode(digest, 'hex')::uuid $$;

-- Times and durations cross to the store as microseconds.
CREATE OR REPLACE FUNCTION tower_webhook.duration(micros bigint) RETURNS interval
LANGUAGE sql IMMUTABLE AS $$ SELECT micros * interval '1 microsecond' $$;

CREATE OR REPLACE FUNCTION tower_webhook.after(micros bigint) RETURNS timestamptz LANGUAGE sql
AS $$ SELECT clock_timestamp() + tower_webhook.duration(micros) $$;

CREATE OR REPLACE FUNCTION tower_webhook.epoch_micros(moment timestamptz) RETURNS bigint
LANGUAGE sql STABLE AS $$ SELECT (extract(epoch FROM moment) * 1000000)::bigint $$;

-- The time up to which receipts may expire. It follows the clock, but believes a jump of more than
-- an hour only once that has lasted for a day.
CREATE OR REPLACE FUNCTION tower_webhook.trusted_now() RETURNS timestamptz LANGUAGE plpgsql AS $$
DECLARE
    moment  timestamptz := clock_timestamp();
    stored  tower_webhook.clock;
    trusted timestamptz;
    suspect timestamptz;
BEGIN
    SELECT * INTO stored FROM tower_webhook.clock;
    trusted := stored.trusted_at;
    suspect := stored.suspect_since;
    IF moment >= suspect + interval '24 hours' THEN
        trusted := suspect + interval '24 hours';
        suspect := NULL;
    END IF;
    IF moment BETWEEN trusted - interval '1 hour' AND trusted + interval '1 hour' THEN
        trusted := moment;
        suspect := NULL;
    ELSE
        suspect := least(suspect, moment);
    END IF;

    IF suspect IS DISTINCT FROM stored.suspect_since
        OR abs(extract(epoch FROM trusted - stored.trusted_at)) > 60
    THEN
        UPDATE tower_webhook.clock SET trusted_at = trusted, suspect_since = suspect
        WHERE EXISTS (SELECT FROM tower_webhook.clock FOR UPDATE SKIP LOCKED);
    END IF;
    RETURN least(moment, trusted);
END $$;

-- The time from which a retention counts. A clock that has jumped back does not shorten it.
CREATE OR REPLACE FUNCTION tower_webhook.retention_start() RETURNS timestamptz
LANGUAGE plpgsql AS $$
BEGIN
    RETURN greatest(clock_timestamp(), (SELECT trusted_at FROM tower_webhook.clock));
END $$;

-- Returns NULL until the receiver has accepted a delivery.
CREATE OR REPLACE FUNCTION tower_webhook.default_subscriber(inbox text) RETURNS integer
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT id FROM tower_webhook.subscribers WHERE receiver = inbox AND name = '');
END $$;

-- The jobs, with the state that a handler's own transaction may have given them.
CREATE OR REPLACE VIEW tower_webhook.job_states AS
SELECT j.number, j.subscriber, j.size, j.attempts, j.queued_at,
       CASE WHEN c.number IS NULL THEN j.state ELSE 'completed' END AS state,
       CASE WHEN c.number IS NULL AND j.state <> 'completed' THEN j.due_at END AS due_at,
       CASE WHEN c.number IS NULL AND j.state <> 'completed' THEN j.error END AS error
FROM tower_webhook.jobs j LEFT JOIN tower_webhook.completions c USING (number, token);

-- Whoever adds or removes a job with an ordering key holds that key's lock until the commit, so
-- each sees what the one before did. Returns the keys that it has locked.
CREATE OR REPLACE FUNCTION tower_webhook.lock_ordering_keys(keys bytea[]) RETURNS bytea[]
LANGUAGE plpgsql AS $$
DECLARE
    key bytea;
BEGIN
    keys := array_remove(keys, NULL);
    IF cardinality(keys) > 1 THEN
        keys := ARRAY(SELECT DISTINCT unnest(keys) ORDER BY 1);
    END IF;
    FOREACH key IN ARRAY keys LOOP
        PERFORM pg_advisory_xact_lock(('x' || encode(substr(key, 9), 'hex'))::bit(64)::bigint);
    END LOOP;
    RETURN keys;
END $$;

-- Makes the first job of each ordering key due, if it is not.
CREATE OR REPLACE FUNCTION tower_webhook.unblock(keys bytea[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    each_key bytea;
    moment   timestamptz := clock_timestamp();
BEGIN
    FOREACH each_key IN ARRAY keys LOOP
        UPDATE tower_webhook.jobs SET due_at = least(queued_at, moment), scheduled_at = moment
        WHERE due_at IS NULL AND number = (
            SELECT number FROM tower_webhook.jobs
            WHERE ordering_key = each_key AND position IS NOT NULL
            ORDER BY position LIMIT 1
        );
    END LOOP;
END $$;

-- Replaces jobs, which the caller has locked, with their outcomes.
CREATE OR REPLACE FUNCTION tower_webhook.finish(
    entries bigint[], final_state text, keep_payloads boolean
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := tower_webhook.retention_start();
BEGIN
    WITH gone AS (DELETE FROM tower_webhook.jobs WHERE number = ANY (entries) RETURNING *)
    INSERT INTO tower_webhook.outcomes (number, finished_at, subscriber, attempts, state)
    SELECT number, moment, subscriber, attempts, final_state FROM gone;
    IF NOT keep_payloads THEN
        DELETE FROM tower_webhook.payloads WHERE number = ANY (entries);
    END IF;
END $$;
