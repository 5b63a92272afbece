-- tower-webhook's schema, version 1, for PostgreSQL 13 and later. Run it once, in one transaction.
-- The store does so by itself unless your own migrator has.
--
-- Each step of the store is one call of a function here, so it is atomic, takes one round trip and
-- needs no session state. Locks are taken in one order: lines first, then rows.

DO $$ BEGIN
    -- IF NOT EXISTS would need the right to create schemas even when an administrator has made this one.
    IF to_regnamespace('tower_webhook') IS NULL THEN CREATE SCHEMA tower_webhook; END IF;
END $$;

CREATE TABLE tower_webhook.versions (version bigint PRIMARY KEY);
INSERT INTO tower_webhook.versions VALUES (1);

-- Inline deduplication. Digests are 16 bytes.
CREATE TABLE tower_webhook.receipts (
    key         bytea PRIMARY KEY,
    fingerprint bytea,
    state       text        NOT NULL, -- processing, failed or completed
    attempts    integer     NOT NULL,
    token       bigint,
    lease_ends  timestamptz NOT NULL,
    expires_at  timestamptz NOT NULL
) WITH (fillfactor = 90);
CREATE UNIQUE INDEX receipts_fingerprint ON tower_webhook.receipts (fingerprint) WHERE fingerprint IS NOT NULL;
CREATE INDEX receipts_expiry ON tower_webhook.receipts (expires_at);

-- Numbers entries, and their positions in lines.
CREATE SEQUENCE tower_webhook.numbers;

-- Every delivery in an inbox, until it is pruned. The last three columns are NULL until it is finished.
CREATE TABLE tower_webhook.deliveries (
    number        bigint PRIMARY KEY,
    key           bytea       NOT NULL UNIQUE,
    fingerprint   bytea,
    line          bytea,
    receiver      text        COLLATE "C" NOT NULL,
    id            text        NOT NULL,
    event         text        NOT NULL,
    action        text,
    repository    text,
    repository_id bigint,
    tenant        text,
    secret_label  text        NOT NULL,
    size          bigint      NOT NULL,
    received_at   timestamptz NOT NULL,
    state         text, -- completed or discarded
    attempts      integer,
    finished_at   timestamptz
) WITH (fillfactor = 90);
CREATE UNIQUE INDEX deliveries_fingerprint ON tower_webhook.deliveries (fingerprint) WHERE fingerprint IS NOT NULL;
CREATE INDEX deliveries_time ON tower_webhook.deliveries (receiver, received_at, number);

-- The unfinished ones. It stays small and narrow, whatever the history holds. It is vacuumed early,
-- and never truncated, which would take a lock that stops every delivery.
CREATE TABLE tower_webhook.queue (
    number    bigint PRIMARY KEY,
    key       bytea       NOT NULL,
    receiver  text        COLLATE "C" NOT NULL,
    event     text        COLLATE "C" NOT NULL,
    action    text,
    size      bigint      NOT NULL,
    line      bytea,
    position  bigint, -- in its line; NULL when it has none or is dead
    state     text        NOT NULL DEFAULT 'received', -- also 'completed', between a handler's transaction and its settlement
    attempts  integer     NOT NULL DEFAULT 0,
    crashes   integer     NOT NULL DEFAULT 0,
    token     bigint,
    queued_at timestamptz NOT NULL,
    due_at    timestamptz, -- the lease's end while claimed; NULL when dead or behind in its line, so claims never see those
    error     text
) WITH (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 1000, vacuum_truncate = false);
CREATE INDEX queue_due ON tower_webhook.queue (receiver, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX queue_event_due ON tower_webhook.queue (event, receiver, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX queue_line ON tower_webhook.queue (line, position) WHERE position IS NOT NULL;

-- Apart, so that a change of state never rewrites a payload. They come compressed, and most fit in the row.
CREATE TABLE tower_webhook.payloads (
    number  bigint PRIMARY KEY,
    payload bytea NOT NULL
) WITH (toast_tuple_target = 8160, autovacuum_vacuum_scale_factor = 0.05, vacuum_truncate = false);
ALTER TABLE tower_webhook.payloads ALTER payload SET STORAGE EXTERNAL;

-- Completes a delivery in the caller's transaction. Raises an error, and so undoes that transaction,
-- when another worker has taken over or the delivery is completed already.
CREATE FUNCTION tower_webhook.complete(entry bigint, ticket_token bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM tower_webhook.be_durable();
    -- Only this row is touched, so any isolation level will do. The worker's settlement does the rest.
    UPDATE tower_webhook.queue SET state = 'completed', error = NULL
    WHERE number = entry AND token = ticket_token AND state = 'processing';
    IF NOT FOUND THEN
        RAISE 'the delivery is completed already, or another worker has taken it over' USING ERRCODE = 'TW001';
    END IF;
END $$;

-- What follows is the store's own, and may change with the schema's version.

CREATE FUNCTION tower_webhook.be_durable() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- Any other setting waits for the disk already, and is the administrator's choice about replicas.
    IF current_setting('synchronous_commit') = 'off' THEN PERFORM set_config('synchronous_commit', 'on', true); END IF;
END $$;

CREATE FUNCTION tower_webhook.after(micros bigint) RETURNS timestamptz LANGUAGE sql
AS $$ SELECT clock_timestamp() + micros * interval '1 microsecond' $$;

-- Whether a finished receipt suppresses this request. It reads both tables, so that what completed
-- inline stays completed after a move to the inbox, and back.
CREATE FUNCTION tower_webhook.suppression(new_key bytea, new_fingerprint bytea) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT 'duplicate' FROM tower_webhook.receipts WHERE key = new_key AND state = 'completed'
        UNION ALL
        SELECT 'duplicate' FROM tower_webhook.deliveries d WHERE key = new_key
            AND (state IS NOT NULL OR (SELECT q.state = 'completed' FROM tower_webhook.queue q WHERE q.number = d.number))
        UNION ALL
        SELECT 'replay' FROM tower_webhook.receipts WHERE fingerprint = new_fingerprint AND state = 'completed'
        UNION ALL
        SELECT 'replay' FROM tower_webhook.deliveries d WHERE fingerprint = new_fingerprint
            AND (state IS NOT NULL OR (SELECT q.state = 'completed' FROM tower_webhook.queue q WHERE q.number = d.number))
        ORDER BY 1 LIMIT 1
    );
END $$;

-- A step without a state is a claim. With one it renews, completes or fails, and only a renewal keeps the token.
CREATE FUNCTION tower_webhook.step_receipts(
    keys bytea[], fingerprints bytea[], tokens bigint[], states text[], leases bigint[], retentions bigint[]
) RETURNS TABLE (step integer, verdict text, held_key bytea, held_token bigint, attempt integer) LANGUAGE plpgsql AS $$
DECLARE
    known   tower_webhook.receipts;
    ends    timestamptz;
    expires timestamptz;
    prunes  integer := 0;
BEGIN
    PERFORM tower_webhook.be_durable();
    -- In key order, which keeps batches that hold twins from deadlocking.
    FOR step IN SELECT i FROM generate_subscripts(keys, 1) i ORDER BY keys[i], i LOOP
        held_key := keys[step]; held_token := tokens[step]; attempt := 1;
        ends := tower_webhook.after(leases[step]);
        expires := tower_webhook.after(leases[step] + retentions[step]);
        IF states[step] IS NOT NULL THEN
            UPDATE tower_webhook.receipts
            SET state = states[step], token = CASE WHEN states[step] = 'processing' THEN token END, lease_ends = ends,
                expires_at = greatest(expires_at, expires)
            WHERE key = held_key AND token = held_token;
            verdict := CASE WHEN FOUND THEN 'granted' ELSE 'lost' END;
            RETURN NEXT;
            CONTINUE;
        END IF;

        -- The spare minute lets most completions leave this indexed column alone.
        expires := expires + least(retentions[step], 60000000) * interval '1 microsecond';
        LOOP
            verdict := tower_webhook.suppression(held_key, fingerprints[step]);
            EXIT WHEN verdict IS NOT NULL;
            verdict := 'granted';
            INSERT INTO tower_webhook.receipts VALUES (held_key, fingerprints[step], 'processing', 1, held_token, ends, expires)
            ON CONFLICT DO NOTHING;
            prunes := prunes + (FOUND AND held_token % 32 = 0)::integer;
            EXIT WHEN FOUND;
            SELECT * INTO known FROM tower_webhook.receipts WHERE key = held_key FOR UPDATE;
            IF NOT FOUND THEN
                SELECT * INTO known FROM tower_webhook.receipts WHERE fingerprint = fingerprints[step] FOR UPDATE;
            END IF;
            -- It was completed or pruned a moment ago.
            CONTINUE WHEN NOT FOUND OR known.state = 'completed';
            IF known.state = 'processing' AND known.lease_ends > clock_timestamp() THEN
                verdict := 'in progress';
            ELSE
                UPDATE tower_webhook.receipts
                SET state = 'processing', attempts = attempts + 1, token = held_token, lease_ends = ends, expires_at = expires
                WHERE key = known.key RETURNING key, attempts INTO held_key, attempt;
            END IF;
            EXIT;
        END LOOP;
        RETURN NEXT;
    END LOOP;
    -- One new receipt in 32 makes way for up to 128 old ones, so retention needs no task.
    IF prunes > 0 THEN
        DELETE FROM tower_webhook.receipts WHERE key = ANY (ARRAY(
            SELECT key FROM tower_webhook.receipts WHERE expires_at < now() ORDER BY expires_at LIMIT 128 * prunes FOR UPDATE SKIP LOCKED));
    END IF;
END $$;

-- Whoever joins or leaves a line holds its lock until the commit, so each sees what the one before did.
CREATE FUNCTION tower_webhook.lock_lines(lines bytea[]) RETURNS bytea[] LANGUAGE plpgsql AS $$
DECLARE
    line bytea;
BEGIN
    lines := array_remove(lines, NULL);
    IF cardinality(lines) > 1 THEN lines := ARRAY(SELECT DISTINCT unnest(lines) ORDER BY 1); END IF;
    FOREACH line IN ARRAY lines LOOP
        PERFORM pg_advisory_xact_lock(('x' || encode(substr(line, 9), 'hex'))::bit(64)::bigint);
    END LOOP;
    RETURN lines;
END $$;

-- Makes the first in each line due, if it is not.
CREATE FUNCTION tower_webhook.advance_lines(lines bytea[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    each_line bytea;
BEGIN
    FOREACH each_line IN ARRAY lines LOOP
        UPDATE tower_webhook.queue SET due_at = queued_at WHERE due_at IS NULL AND number = (
            SELECT number FROM tower_webhook.queue WHERE line = each_line AND position IS NOT NULL ORDER BY position LIMIT 1);
    END LOOP;
END $$;

-- One verdict for each element of the arrays.
CREATE FUNCTION tower_webhook.accept(
    keys bytea[], fingerprints bytea[], lines bytea[], receivers text[], ids text[], events text[], actions text[],
    repositories text[], repository_ids bigint[], tenants text[], secret_labels text[], sizes bigint[], payloads bytea[],
    has_room boolean[]
) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    locked   bytea[] := tower_webhook.lock_lines(lines);
    moment   timestamptz := clock_timestamp();
    numbers  bigint[];
    stored   bigint[];
    verdicts text[] := '{}';
BEGIN
    PERFORM tower_webhook.be_durable();
    FOR i IN 1 .. cardinality(keys) LOOP
        numbers[i] := nextval('tower_webhook.numbers');
    END LOOP;

    -- New deliveries, all at once. Inserting in key order keeps batches that hold twins from deadlocking.
    WITH inserted AS (
        INSERT INTO tower_webhook.deliveries
        SELECT numbers[i], keys[i], fingerprints[i], lines[i], receivers[i], ids[i], events[i], actions[i], repositories[i],
               repository_ids[i], tenants[i], secret_labels[i], sizes[i], moment
        FROM generate_subscripts(keys, 1) i
        WHERE has_room[i] AND (NOT EXISTS (SELECT FROM tower_webhook.receipts) OR tower_webhook.suppression(keys[i], fingerprints[i]) IS NULL)
        ORDER BY keys[i], i
        ON CONFLICT DO NOTHING RETURNING number, key, receiver, event, action, size, line
    ), queued AS (
        INSERT INTO tower_webhook.queue (number, key, receiver, event, action, size, line, position, queued_at, due_at)
        SELECT number, key, receiver, event, action, size, line, CASE WHEN line IS NOT NULL THEN number END, moment,
               CASE WHEN line IS NULL THEN moment END
        FROM inserted ORDER BY number
    ), filled AS (
        INSERT INTO tower_webhook.payloads SELECT number, payloads[array_position(numbers, number)] FROM inserted ORDER BY number
    )
    SELECT ARRAY(SELECT number FROM inserted) INTO stored;

    FOR i IN 1 .. cardinality(keys) LOOP
        verdicts[i] := CASE WHEN numbers[i] = ANY (stored) THEN 'stored' ELSE tower_webhook.readmit(keys[i], fingerprints[i], has_room[i]) END;
    END LOOP;
    IF cardinality(locked) > 0 THEN PERFORM tower_webhook.advance_lines(locked); END IF;
    RETURN verdicts;
END $$;

-- The verdict on a delivery that was not inserted.
CREATE FUNCTION tower_webhook.readmit(new_key bytea, new_fingerprint bytea, has_room boolean) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    verdict text := tower_webhook.suppression(new_key, new_fingerprint);
    known   bigint;
BEGIN
    IF verdict IS NOT NULL THEN RETURN verdict; END IF;
    known := coalesce((SELECT number FROM tower_webhook.deliveries WHERE key = new_key),
                      (SELECT number FROM tower_webhook.deliveries WHERE fingerprint = new_fingerprint));
    IF known IS NULL AND has_room THEN RAISE 'a receipt was pruned during an accept' USING ERRCODE = 'serialization_failure'; END IF;
    IF known IS NULL THEN RETURN 'full'; END IF;

    IF (SELECT state IN ('failed', 'dead') FROM tower_webhook.queue WHERE number = known) THEN
        PERFORM tower_webhook.replay(ARRAY[known], false);
    ELSE
        -- An abandoned entry is due already. A frozen handler's transaction may hold its row, so never wait.
        UPDATE tower_webhook.queue SET attempts = 0, crashes = 0 WHERE number = (
            SELECT number FROM tower_webhook.queue
            WHERE number = known AND state = 'processing' AND due_at <= clock_timestamp() FOR UPDATE SKIP LOCKED);
    END IF;
    RETURN 'known';
END $$;

-- Topics are the pairs of `events` and `actions`; NULL stands for all.
CREATE FUNCTION tower_webhook.claim(name text, events text[], actions text[], most bigint, bytes bigint, lease bigint, new_token bigint)
RETURNS TABLE (entry bigint, receipt_key bytea, attempt integer, crash_count integer, is_completed boolean, body_size bigint, record bytea)
LANGUAGE plpgsql AS $$
DECLARE
    moment     timestamptz := clock_timestamp();
    candidates tower_webhook.queue[];
    candidate  tower_webhook.queue;
    picked     bigint[] := '{}';
BEGIN
    PERFORM tower_webhook.be_durable();
    -- The selection is made once, into an array: as a subquery the planner could run it again for each row.
    IF events IS NULL THEN
        candidates := ARRAY(
            SELECT q FROM tower_webhook.queue q WHERE receiver = name AND due_at <= moment
            ORDER BY due_at LIMIT most FOR UPDATE SKIP LOCKED);
    ELSE
        candidates := ARRAY(
            SELECT due.q FROM unnest(events, actions) topic (event, action), LATERAL (
                SELECT q, q.due_at FROM tower_webhook.queue q
                -- As an array, so that only the index by event can give the order.
                WHERE q.event = ANY (ARRAY[topic.event]) AND receiver = name AND due_at <= moment AND (topic.action IS NULL OR q.action = topic.action)
                ORDER BY q.event, receiver, due_at LIMIT most FOR UPDATE SKIP LOCKED
            ) due ORDER BY due.due_at);
    END IF;
    FOREACH candidate IN ARRAY candidates LOOP
        EXIT WHEN bytes <= 0 OR cardinality(picked) >= most;
        CONTINUE WHEN candidate.number = ANY (picked);
        picked := picked || candidate.number;
        bytes := bytes - candidate.size;
    END LOOP;
    IF cardinality(picked) = 0 THEN RETURN; END IF;

    RETURN QUERY
    UPDATE tower_webhook.queue q
    SET attempts = attempts + (state <> 'completed')::integer, crashes = crashes + (state = 'processing')::integer,
        state = CASE WHEN state = 'completed' THEN state ELSE 'processing' END,
        token = new_token, due_at = moment + lease * interval '1 microsecond'
    WHERE number = ANY (picked)
    RETURNING number, key, attempts, crashes, state = 'completed', size,
              coalesce((SELECT payload FROM tower_webhook.payloads p WHERE p.number = q.number), '');
END $$;

CREATE FUNCTION tower_webhook.renew(entries bigint[], tokens bigint[], lease bigint) RETURNS boolean[] LANGUAGE plpgsql AS $$
DECLARE
    are_good boolean[] := '{}';
BEGIN
    PERFORM tower_webhook.be_durable();
    FOR i IN 1 .. cardinality(entries) LOOP
        -- A row that its handler's transaction has locked cannot be claimed either, so it is as good as renewed.
        UPDATE tower_webhook.queue SET due_at = tower_webhook.after(lease) WHERE number = (
            SELECT number FROM tower_webhook.queue WHERE number = entries[i] AND token = tokens[i] FOR UPDATE SKIP LOCKED);
        are_good[i] := FOUND OR EXISTS (SELECT FROM tower_webhook.queue WHERE number = entries[i] AND token = tokens[i]);
    END LOOP;
    RETURN are_good;
END $$;

CREATE FUNCTION tower_webhook.finish(entries bigint[], final_state text, keep_payloads boolean) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    numbers bigint[];
    counts  integer[];
BEGIN
    WITH gone AS (DELETE FROM tower_webhook.queue WHERE number = ANY (entries) RETURNING number, attempts)
    SELECT array_agg(number), array_agg(attempts) INTO numbers, counts FROM gone;
    UPDATE tower_webhook.deliveries SET state = final_state, attempts = counts[array_position(numbers, number)], finished_at = clock_timestamp()
    WHERE number = ANY (numbers);
    IF NOT keep_payloads THEN DELETE FROM tower_webhook.payloads WHERE number = ANY (numbers); END IF;
END $$;

-- Each entry's new state, or NULL for a ticket that is not good.
CREATE FUNCTION tower_webhook.settle(
    entries bigint[], tokens bigint[], states text[], delays bigint[], errors text[], counts boolean[], keep_payloads boolean
) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    locked    bytea[] := tower_webhook.lock_lines(ARRAY(SELECT line FROM tower_webhook.queue WHERE number = ANY (entries)));
    held      record;
    completed bigint[] := '{}';
    settled   text[] := array_fill(NULL::text, ARRAY[cardinality(entries)]);
    i         integer;
BEGIN
    PERFORM tower_webhook.be_durable();
    FOR held IN
        SELECT number, token, state, attempts FROM tower_webhook.queue WHERE number = ANY (entries) AND token = ANY (tokens) ORDER BY number FOR UPDATE
    LOOP
        FOREACH i IN ARRAY array_positions(entries, held.number) LOOP
            CONTINUE WHEN tokens[i] <> held.token;
            IF held.state = 'completed' OR states[i] = 'completed' THEN
                completed := completed || held.number;
                settled[i] := 'completed';
            ELSE
                settled[i] := CASE WHEN states[i] = 'failed' AND NOT counts[i] AND held.attempts <= 1 THEN 'received' ELSE states[i] END;
                UPDATE tower_webhook.queue
                SET state = settled[i], token = NULL, error = coalesce(errors[i], error),
                    attempts = greatest(attempts - (NOT counts[i])::integer, 0), crashes = CASE WHEN counts[i] THEN 0 ELSE crashes END,
                    position = CASE WHEN states[i] <> 'dead' THEN position END,
                    due_at = CASE WHEN states[i] = 'dead' THEN NULL WHEN delays[i] = 0 AND NOT counts[i] THEN queued_at ELSE tower_webhook.after(delays[i]) END
                WHERE number = held.number;
            END IF;
            EXIT;
        END LOOP;
    END LOOP;
    PERFORM tower_webhook.finish(completed, 'completed', keep_payloads);
    PERFORM tower_webhook.advance_lines(locked);
    RETURN settled;
END $$;

-- A redelivery passes `also_completed` as false: only an operator may run a completed delivery again.
CREATE FUNCTION tower_webhook.replay(entries bigint[], also_completed boolean) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    locked   bytea[] := tower_webhook.lock_lines(ARRAY(SELECT line FROM tower_webhook.deliveries WHERE number = ANY (entries)));
    entry    bigint;
    replayed bigint := 0;
BEGIN
    PERFORM tower_webhook.be_durable();
    FOREACH entry IN ARRAY entries LOOP
        UPDATE tower_webhook.queue SET state = 'received', attempts = 0, crashes = 0, error = NULL, due_at = least(due_at, clock_timestamp())
        WHERE number = entry AND state = 'failed';
        IF NOT FOUND THEN
            DELETE FROM tower_webhook.queue WHERE number = entry AND state = 'dead';
            IF NOT FOUND AND also_completed THEN
                UPDATE tower_webhook.deliveries SET state = NULL, attempts = NULL, finished_at = NULL
                WHERE number = entry AND state = 'completed' AND EXISTS (SELECT FROM tower_webhook.payloads WHERE number = entry);
            END IF;
            CONTINUE WHEN NOT FOUND;
            INSERT INTO tower_webhook.queue (number, key, receiver, event, action, size, line, position, queued_at, due_at)
            SELECT number, key, receiver, event, action, size, line, CASE WHEN line IS NOT NULL THEN nextval('tower_webhook.numbers') END,
                   clock_timestamp(), CASE WHEN line IS NULL THEN clock_timestamp() END
            FROM tower_webhook.deliveries WHERE number = entry;
        END IF;
        replayed := replayed + 1;
    END LOOP;
    PERFORM tower_webhook.advance_lines(locked);
    RETURN replayed;
END $$;

CREATE FUNCTION tower_webhook.discard(entries bigint[]) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    locked bytea[] := tower_webhook.lock_lines(ARRAY(SELECT line FROM tower_webhook.queue WHERE number = ANY (entries)));
BEGIN
    PERFORM tower_webhook.be_durable();
    entries := ARRAY(
        SELECT number FROM tower_webhook.queue WHERE number = ANY (entries) AND state IN ('received', 'failed', 'dead') ORDER BY number FOR UPDATE);
    PERFORM tower_webhook.finish(entries, 'discarded', false);
    PERFORM tower_webhook.advance_lines(locked);
    RETURN cardinality(entries);
END $$;

CREATE FUNCTION tower_webhook.prune(name text, age bigint, most bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    cutoff timestamptz := tower_webhook.after(-age);
    -- Nothing finishes before it is received, so the index on that time bounds the search.
    old bigint[] := ARRAY(
        SELECT number FROM tower_webhook.deliveries WHERE receiver = name AND received_at <= cutoff AND finished_at <= cutoff
        ORDER BY received_at LIMIT most FOR UPDATE SKIP LOCKED);
BEGIN
    PERFORM tower_webhook.be_durable();
    DELETE FROM tower_webhook.deliveries WHERE number = ANY (old);
    DELETE FROM tower_webhook.payloads WHERE number = ANY (old);
    RETURN cardinality(old);
END $$;

-- A queue swings between empty and huge faster than statistics follow, and a function keeps the plan
-- that it made first. Every statement above is meant to walk an index, so leave the planner no other way.
DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY ARRAY['complete', 'step_receipts', 'accept', 'claim', 'renew', 'settle', 'replay', 'discard', 'prune'] LOOP
        EXECUTE format(
            'ALTER FUNCTION tower_webhook.%I SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off '
            'SET jit = off SET plan_cache_mode = force_generic_plan', name);
    END LOOP;
END $$;
