--
-- PostgreSQL database dump
--


-- Dumped from database version 15.18 (Debian 15.18-0+deb12u1)
-- Dumped by pg_dump version 15.18 (Debian 15.18-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: tower_webhook; Type: SCHEMA; Schema: -; Owner: -
--

CREATE SCHEMA tower_webhook;


--
-- Name: accept(bytea[], bytea[], bytea[], text[], text[], text[], text[], text[], bigint[], text[], text[], bigint[], bytea[], boolean[]); Type: FUNCTION; Schema: tower_webhook; Owner: -
--

CREATE FUNCTION tower_webhook.accept(keys bytea[], fingerprints bytea[], lines bytea[], receivers text[], ids text[], events text[], actions text[], repositories text[], repository_ids bigint[], tenants text[], secret_labels text[], sizes bigint[], payloads bytea[], has_room boolean[]) RETURNS text[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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


--
-- Name: advance_lines(bytea[]); Type: FUNCTION; Schema: tower_webhook; Owner: -
--

CREATE FUNCTION tower_webhook.advance_lines(lines bytea[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    each_line bytea;
BEGIN
    FOREACH each_line IN ARRAY lines LOOP
        UPDATE tower_webhook.queue SET due_at = queued_at WHERE due_at IS NULL AND number = (
            SELECT number FROM tower_webhook.queue WHERE line = each_line AND position IS NOT NULL ORDER BY position LIMIT 1);
    END LOOP;
END $$;


--
-- Name: after(bigint); Type: FUNCTION; Schema: tower_webhook; Owner: -
--

CREATE FUNCTION tower_webhook.after(micros bigint) RETURNS timestamp with time zone
    LANGUAGE sql
    AS $$ SELECT clock_timestamp() + micros * interval '1 microsecond' $$;


--
-- Name: be_durable(); Type: FUNCTION; Schema: tower_webhook; Owner: -
--

CREATE FUNCTION tower_webhook.be_durable() RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    -- Any other setting waits for the disk already, and is the administrator's choice about replicas.
    IF current_setting('synchronous_commit') = 'off' THEN PERFORM set_config('synchronous_commit', 'on', true); END IF;
END $$;


--
-- Name: claim(text, text[], text[], bigint, bigint, bigint, bigint); Type: FUNCTION; Schema: tower_webhook; Owner: -
--

CREATE FUNCTION tower_webhook.claim(name text, events text[], actions text[], most bigint, bytes bigint, lease bigint, new_token bigint) RETURNS TABLE(entry bigint, receipt_key bytea, attempt integer, crash_count integer, is_completed boolean, body_size bigint, record bytea)
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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


--
-- Name: complete(bigint, bigint); Type: FUNCTION; Schema: tower_webhook; Owner: -
--

CREATE FUNCTION tower_webhook.complete(entry bigint, ticket_token bigint) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
    PERFORM tower_webhook.be_durable();
    -- Only this row is touched, so any isolation level will do. The worker's settlement does the rest.
    UPDATE tower_webhook.queue SET state = 'completed', error = NULL
    WHERE number = entry AND token = ticket_token AND state = 'processing';
    IF NOT FOUND THEN
        RAISE 'the delivery is completed already, or another worker has taken it over' USING ERRCODE = 'TW001';
    END IF;
END $$;


--
-- Name: discard(bigint[]); Type: FUNCTION; Schema: tower_webhook; Owner: -
--

CREATE FUNCTION tower_webhook.discard(entries bigint[]) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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


--
-- Name: finish(bigint[], text, boolean); Type: FUNCTION; Schema: tower_webhook; Owner: -
--

CREATE FUNCTION tower_webhook.finish(entries bigint[], final_state text, keep_payloads boolean) RETURNS void
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: lock_lines(bytea[]); Type: FUNCTION; Schema: tower_webhook; Owner: -
--

CREATE FUNCTION tower_webhook.lock_lines(lines bytea[]) RETURNS bytea[]
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: prune(text, bigint, bigint); Type: FUNCTION; Schema: tower_webhook; Owner: -
--

CREATE FUNCTION tower_webhook.prune(name text, age bigint, most bigint) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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


--
-- Name: readmit(bytea, bytea, boolean); Type: FUNCTION; Schema: tower_webhook; Owner: -
--

CREATE FUNCTION tower_webhook.readmit(new_key bytea, new_fingerprint bytea, has_room boolean) RETURNS text
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: renew(bigint[], bigint[], bigint); Type: FUNCTION; Schema: tower_webhook; Owner: -
--

CREATE FUNCTION tower_webhook.renew(entries bigint[], tokens bigint[], lease bigint) RETURNS boolean[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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


--
-- Name: replay(bigint[], boolean); Type: FUNCTION; Schema: tower_webhook; Owner: -
--

CREATE FUNCTION tower_webhook.replay(entries bigint[], also_completed boolean) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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


--
-- Name: settle(bigint[], bigint[], text[], bigint[], text[], boolean[], boolean); Type: FUNCTION; Schema: tower_webhook; Owner: -
--

CREATE FUNCTION tower_webhook.settle(entries bigint[], tokens bigint[], states text[], delays bigint[], errors text[], counts boolean[], keep_payloads boolean) RETURNS text[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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


--
-- Name: step_receipts(bytea[], bytea[], bigint[], text[], bigint[], bigint[]); Type: FUNCTION; Schema: tower_webhook; Owner: -
--

CREATE FUNCTION tower_webhook.step_receipts(keys bytea[], fingerprints bytea[], tokens bigint[], states text[], leases bigint[], retentions bigint[]) RETURNS TABLE(step integer, verdict text, held_key bytea, held_token bigint, attempt integer)
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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


--
-- Name: suppression(bytea, bytea); Type: FUNCTION; Schema: tower_webhook; Owner: -
--

CREATE FUNCTION tower_webhook.suppression(new_key bytea, new_fingerprint bytea) RETURNS text
    LANGUAGE plpgsql
    AS $$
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


SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: deliveries; Type: TABLE; Schema: tower_webhook; Owner: -
--

CREATE TABLE tower_webhook.deliveries (
    number bigint NOT NULL,
    key bytea NOT NULL,
    fingerprint bytea,
    line bytea,
    receiver text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL,
    event text NOT NULL,
    action text,
    repository text,
    repository_id bigint,
    tenant text,
    secret_label text NOT NULL,
    size bigint NOT NULL,
    received_at timestamp with time zone NOT NULL,
    state text,
    attempts integer,
    finished_at timestamp with time zone
)
WITH (fillfactor='90');


--
-- Name: numbers; Type: SEQUENCE; Schema: tower_webhook; Owner: -
--

CREATE SEQUENCE tower_webhook.numbers
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


--
-- Name: payloads; Type: TABLE; Schema: tower_webhook; Owner: -
--

CREATE TABLE tower_webhook.payloads (
    number bigint NOT NULL,
    payload bytea NOT NULL
)
WITH (toast_tuple_target='8160', autovacuum_vacuum_scale_factor='0.05', vacuum_truncate='false');
ALTER TABLE ONLY tower_webhook.payloads ALTER COLUMN payload SET STORAGE EXTERNAL;


--
-- Name: queue; Type: TABLE; Schema: tower_webhook; Owner: -
--

CREATE TABLE tower_webhook.queue (
    number bigint NOT NULL,
    key bytea NOT NULL,
    receiver text NOT NULL COLLATE pg_catalog."C",
    event text NOT NULL COLLATE pg_catalog."C",
    action text,
    size bigint NOT NULL,
    line bytea,
    "position" bigint,
    state text DEFAULT 'received'::text NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    crashes integer DEFAULT 0 NOT NULL,
    token bigint,
    queued_at timestamp with time zone NOT NULL,
    due_at timestamp with time zone,
    error text
)
WITH (autovacuum_vacuum_scale_factor='0.01', autovacuum_vacuum_threshold='1000', vacuum_truncate='false');


--
-- Name: receipts; Type: TABLE; Schema: tower_webhook; Owner: -
--

CREATE TABLE tower_webhook.receipts (
    key bytea NOT NULL,
    fingerprint bytea,
    state text NOT NULL,
    attempts integer NOT NULL,
    token bigint,
    lease_ends timestamp with time zone NOT NULL,
    expires_at timestamp with time zone NOT NULL
)
WITH (fillfactor='90');


--
-- Name: versions; Type: TABLE; Schema: tower_webhook; Owner: -
--

CREATE TABLE tower_webhook.versions (
    version bigint NOT NULL
);


--
-- Data for Name: deliveries; Type: TABLE DATA; Schema: tower_webhook; Owner: -
--

COPY tower_webhook.deliveries (number, key, fingerprint, line, receiver, id, event, action, repository, repository_id, tenant, secret_label, size, received_at, state, attempts, finished_at) FROM stdin;
1	\\x1d22552207d2dcea6198b3de9b55f52c	\\x1d222d1e0c4f7646d82db0213ae9dd55	\\xc28aae90f4efe4441ea7436a892cfa67	frozen	kept	push	\N	acme/app	436	\N	first	96	2027-01-04 11:43:11.63729+00	completed	1	2027-01-04 11:43:11.656473+00
3	\\x1d22e80a0da36ed3aa52eeb6d62e0898	\\x1d22e4739697c3899d0a2a2db3c0b976	\\xc28a49296cdfedde1ab729472629457a	frozen	dead	push	\N	acme/app	398	\N	first	96	2027-01-04 11:43:11.661874+00	\N	\N	\N
5	\\x1d22e6ab747398d52243e139cac9d327	\\x1d22e58b21efc0c7e682db3dcefd6458	\\xc28aae4d2822c011dedca5d1e203c4af	frozen	failed	push	\N	acme/app	613	\N	first	98	2027-01-04 11:43:11.66426+00	\N	\N	\N
6	\\x1d22142786e288bc2b01e4ec445861c3	\\x1d22c692394deec71007ab08e96691db	\\xc28aae4d2822c011dedca5d1e203c4af	frozen	behind the failed	push	\N	acme/app	613	\N	first	109	2027-01-04 11:43:11.665372+00	\N	\N	\N
2	\\x1d227964646eee7865ed85343bfb2cdf	\\x1d2205e88923df5fc5cfe6deb704cfde	\\xc28ae12173270297614418e4d8cf8ee4	frozen	completed	push	\N	acme/app	957	\N	first	101	2027-01-04 11:43:11.658577+00	completed	1	2027-01-04 11:43:11.668348+00
4	\\x1d22fbf7adba0032a731fc34ff7e1d29	\\x1d2212987bb82e18971e4fbbb4ed0327	\\xc28a10cbc1bf8c32b42d490bad875914	frozen	discarded	push	\N	acme/app	931	\N	first	101	2027-01-04 11:43:11.663048+00	discarded	1	2027-01-04 11:43:11.670895+00
7	\\x1d2276f45557c689f2b70723837b7f6b	\\x1d220b51200d07f027877ac061d8dc22	\\xc28a45ef820e00177e2b5f6bd8cc9add	frozen	processing	push	\N	acme/app	1085	\N	first	103	2027-01-04 11:43:11.672066+00	\N	\N	\N
8	\\x1d22b9a47c3a6de36e4beec4d96fceb4	\\x1d227f89b4a51360a1194f6328d29077	\\xc28a53105a0f8b32b5155d031e6a5c64	frozen	completed but unsettled	push	\N	acme/app	2336	\N	first	116	2027-01-04 11:43:11.673425+00	\N	\N	\N
9	\\x1d221564d92e354d55bbe3c664847826	\\x1d2299ad36a93214ce22dd960d5e981c	\\xc28aae90f4efe4441ea7436a892cfa67	frozen	form	push	\N	acme/app	436	\N	first	174	2027-01-04 11:43:11.687664+00	\N	\N	\N
10	\\x8c5ecbe65576a9959bed5b80fc737fcf	\\x8c5e0b83d06188437a2d8e63b89ced99	\\x0887d5992533e9daeefd6476a7719611	frozen	tenant	push	\N	acme/app	650	acme	first	98	2027-01-04 11:43:11.689666+00	\N	\N	\N
11	\\xf97016e42b7d2df1160199a69a5d1e3c	\N	\N	frozen	custom	message	\N	\N	\N	\N	first	98	2027-01-04 11:43:11.692657+00	\N	\N	\N
12	\\x1d22ac4fda1fafdcc252b1d7a559baf2	\\x1d229b1e45fcac4102e5277ea53b554d	\\xc28a8b53f82645d17597ace6bcff992a	frozen	encrypted	push	\N	acme/app	974	\N	first	101	2027-01-04 11:43:11.694091+00	\N	\N	\N
\.


--
-- Data for Name: payloads; Type: TABLE DATA; Schema: tower_webhook; Owner: -
--

COPY tower_webhook.payloads (number, payload) FROM stdin;
1	\\x016c000000600000005b22676974687562222c226b657074222c2270757368222c6e756c6c2c6e756c6c2c226669727374222c313739393036323939313633333835312c31353831373633353537303236363130333339332c5b5b22782d6769746875622d686f6f6b2d6964222c223432225d5d5df42d7b226166746572223a226b65707420c3a95c7530303030222c22696e7374616c6c6174696f6e223a7b226964223a377d2c227265706f7369746f72791600f00d3433362c2266756c6c5f6e616d65223a2261636d652f617070227d7d
3	\\x016b000000600000005b22676974687562222c2264656164222c2270757368222c6e756c6c2c6e756c6c2c226669727374222c313739393036323939313636313432312c313435373830323937323739373533353139362c5b5b22782d6769746875622d686f6f6b2d6964222c223432225d5d5df42d7b226166746572223a226465616420c3a95c7530303030222c22696e7374616c6c6174696f6e223a7b226964223a377d2c227265706f7369746f72791600f00d3339382c2266756c6c5f6e616d65223a2261636d652f617070227d7d
5	\\x016e000000620000005b22676974687562222c226661696c6564222c2270757368222c6e756c6c2c6e756c6c2c226669727374222c313739393036323939313636333838322c31353734383133333534333136313336393736362c5b5b22782d6769746875622d686f6f6b2d6964222c223432225d5d5df42f7b226166746572223a226661696c656420c3a95c7530303030222c22696e7374616c6c6174696f6e223a7b226964223a377d2c227265706f7369746f72791600f00d3631332c2266756c6c5f6e616d65223a2261636d652f617070227d7d
6	\\x01780000006d0000005b22676974687562222c22626568696e6420746865206661696c6564222c2270757368222c6e756c6c2c6e756c6c2c226669727374222c313739393036323939313636353034362c383434303736373436313832333935363135312c5b5b22782d6769746875622d686f6f6b2d6964222c223432225d5d5df43a7b226166746572223a22626568696e6420746865206661696c656420c3a95c7530303030222c22696e7374616c6c6174696f6e223a7b226964223a377d2c227265706f7369746f72791600f00d3631332c2266756c6c5f6e616d65223a2261636d652f617070227d7d
7	\\x0171000000670000005b22676974687562222c2270726f63657373696e67222c2270757368222c6e756c6c2c6e756c6c2c226669727374222c313739393036323939313637313631322c363238383836303734383533363838313931372c5b5b22782d6769746875622d686f6f6b2d6964222c223432225d5d5df4337b226166746572223a2270726f63657373696e6720c3a95c7530303030222c22696e7374616c6c6174696f6e223a7b226964223a377d2c227265706f7369746f72791600f00e313038352c2266756c6c5f6e616d65223a2261636d652f617070227d7d
8	\\x017f000000740000005b22676974687562222c22636f6d706c657465642062757420756e736574746c6564222c2270757368222c6e756c6c2c6e756c6c2c226669727374222c313739393036323939313637333036312c31303833353030383030373133313335323833372c5b5b22782d6769746875622d686f6f6b2d6964222c223432225d5d5df4407b226166746572223a22636f6d706c657465642062757420756e736574746c656420c3a95c7530303030222c22696e7374616c6c6174696f6e223a7b226964223a377d2c227265706f7369746f72791600f00e323333362c2266756c6c5f6e616d65223a2261636d652f617070227d7d
9	\\x016c000000ae0000005b22676974687562222c22666f726d222c2270757368222c6e756c6c2c6e756c6c2c226669727374222c313739393036323939313638373038372c31373234373335343634343430353636393935332c5b5b22782d6769746875622d686f6f6b2d6964222c223432225d5d5df3357061796c6f61643d2537422532326166746572253232253341253232666f726d2b2543332541392535437530303030253232253243253232696e7374616c6c6174696f6e31000142002269643f0042372537442a00a27265706f7369746f72791a00026a000428003234333627009366756c6c5f6e616d652600f006323261636d65253246617070253232253744253744
10	\\x0170000000620000005b22676974687562222c2274656e616e74222c2270757368222c6e756c6c2c2261636d65222c226669727374222c313739393036323939313638383833372c31303839393639373733313033313635363233312c5b5b22782d6769746875622d686f6f6b2d6964222c223432225d5d5df42f7b226166746572223a2274656e616e7420c3a95c7530303030222c22696e7374616c6c6174696f6e223a7b226964223a377d2c227265706f7369746f72791600f00d3635302c2266756c6c5f6e616d65223a2261636d652f617070227d7d
11	\\x018b000000620000005b225b5c2261636d655c222c5c22782d7369676e61747572655c222c5c225c222c66616c73652c5b747275652c5c22782d69645c225d2c6e756c6c5d222c22637573746f6d222c226d657373616765222c6e756c6c2c6e756c6c2c226669727374222c313739393036323939313639323232302c313939373535393037373035383534333737322c5b5d5df42f7b226166746572223a22637573746f6d20c3a95c7530303030222c22696e7374616c6c6174696f6e223a7b226964223a377d2c227265706f7369746f72791600f00d3636372c2266756c6c5f6e616d65223a2261636d652f617070227d7d
12	\\x023a4589247912b9bd2272a96cb07748429daa274b2869dafecb362625b04f7c8d73d43d29d72e775a95e81879639e332c133e2bb9f2990dd1354fc6e89dee15a68c1917e17a570523f1349a5d73be672733d152742327a9027520fcc853250ee219b10e30aeeda1fc62d0ec03fa1a0c88d2859f0007fe18324747dcdd7a5ef8364138bfa44cc023e038f5912b084674a03a31897722051851c592a58e8e9243781e9c77c7afd6292548aa009910a2dc6342558971f62524f0a3e30f31bcbf344f38e45b4456da88a241baa48ec50086d5647878eb8cf18e7b8931d9ba735fd903103c659e83a0483bf6fddd1a875cedfea697238fa13493691029169a58f5938343aeb18cda28f3b1200b8ddb
\.


--
-- Data for Name: queue; Type: TABLE DATA; Schema: tower_webhook; Owner: -
--

COPY tower_webhook.queue (number, key, receiver, event, action, size, line, "position", state, attempts, crashes, token, queued_at, due_at, error) FROM stdin;
6	\\x1d22142786e288bc2b01e4ec445861c3	frozen	push	\N	109	\\xc28aae4d2822c011dedca5d1e203c4af	6	received	0	0	\N	2027-01-04 11:43:11.665372+00	\N	\N
3	\\x1d22e80a0da36ed3aa52eeb6d62e0898	frozen	push	\N	96	\\xc28a49296cdfedde1ab729472629457a	\N	dead	1	0	\N	2027-01-04 11:43:11.661874+00	\N	broken
5	\\x1d22e6ab747398d52243e139cac9d327	frozen	push	\N	98	\\xc28aae4d2822c011dedca5d1e203c4af	5	failed	1	0	\N	2027-01-04 11:43:11.66426+00	2126-12-11 11:43:11.668271+00	busy
7	\\x1d2276f45557c689f2b70723837b7f6b	frozen	push	\N	103	\\xc28a45ef820e00177e2b5f6bd8cc9add	7	processing	1	0	508805677858670176	2027-01-04 11:43:11.672066+00	2027-01-04 11:43:14.674869+00	\N
8	\\x1d22b9a47c3a6de36e4beec4d96fceb4	frozen	push	\N	116	\\xc28a53105a0f8b32b5155d031e6a5c64	8	completed	1	0	508805677858670176	2027-01-04 11:43:11.673425+00	2027-01-04 11:43:14.674869+00	\N
9	\\x1d221564d92e354d55bbe3c664847826	frozen	push	\N	174	\\xc28aae90f4efe4441ea7436a892cfa67	9	received	0	0	\N	2027-01-04 11:43:11.687664+00	2027-01-04 11:43:11.687664+00	\N
10	\\x8c5ecbe65576a9959bed5b80fc737fcf	frozen	push	\N	98	\\x0887d5992533e9daeefd6476a7719611	10	received	0	0	\N	2027-01-04 11:43:11.689666+00	2027-01-04 11:43:11.689666+00	\N
11	\\xf97016e42b7d2df1160199a69a5d1e3c	frozen	message	\N	98	\N	\N	received	0	0	\N	2027-01-04 11:43:11.692657+00	2027-01-04 11:43:11.692657+00	\N
12	\\x1d22ac4fda1fafdcc252b1d7a559baf2	frozen	push	\N	101	\\xc28a8b53f82645d17597ace6bcff992a	12	received	0	0	\N	2027-01-04 11:43:11.694091+00	2027-01-04 11:43:11.694091+00	\N
\.


--
-- Data for Name: receipts; Type: TABLE DATA; Schema: tower_webhook; Owner: -
--

COPY tower_webhook.receipts (key, fingerprint, state, attempts, token, lease_ends, expires_at) FROM stdin;
\\xb200f02cff11ec7bc52b55d02d61aa88	\\xb200d7f5141623b6025862f65365346e	completed	1	\N	2027-01-04 11:43:11.698374+00	2126-12-11 11:44:12.195815+00
\\xb20062d8aefbef1c1f54f530cddd49d7	\\xb2006d195f7ae1a203629633db99ff12	failed	1	\N	2027-01-04 11:43:11.701902+00	2126-12-11 11:44:12.200232+00
\\x01010101010101010101010101010101	\N	processing	1	286520436185025871	2027-01-04 11:43:11.703908+00	2126-12-11 11:44:11.703911+00
\.


--
-- Data for Name: versions; Type: TABLE DATA; Schema: tower_webhook; Owner: -
--

COPY tower_webhook.versions (version) FROM stdin;
1
\.


--
-- Name: numbers; Type: SEQUENCE SET; Schema: tower_webhook; Owner: -
--

SELECT pg_catalog.setval('tower_webhook.numbers', 12, true);


--
-- Name: deliveries deliveries_key_key; Type: CONSTRAINT; Schema: tower_webhook; Owner: -
--

ALTER TABLE ONLY tower_webhook.deliveries
    ADD CONSTRAINT deliveries_key_key UNIQUE (key);


--
-- Name: deliveries deliveries_pkey; Type: CONSTRAINT; Schema: tower_webhook; Owner: -
--

ALTER TABLE ONLY tower_webhook.deliveries
    ADD CONSTRAINT deliveries_pkey PRIMARY KEY (number);


--
-- Name: payloads payloads_pkey; Type: CONSTRAINT; Schema: tower_webhook; Owner: -
--

ALTER TABLE ONLY tower_webhook.payloads
    ADD CONSTRAINT payloads_pkey PRIMARY KEY (number);


--
-- Name: queue queue_pkey; Type: CONSTRAINT; Schema: tower_webhook; Owner: -
--

ALTER TABLE ONLY tower_webhook.queue
    ADD CONSTRAINT queue_pkey PRIMARY KEY (number);


--
-- Name: receipts receipts_pkey; Type: CONSTRAINT; Schema: tower_webhook; Owner: -
--

ALTER TABLE ONLY tower_webhook.receipts
    ADD CONSTRAINT receipts_pkey PRIMARY KEY (key);


--
-- Name: versions versions_pkey; Type: CONSTRAINT; Schema: tower_webhook; Owner: -
--

ALTER TABLE ONLY tower_webhook.versions
    ADD CONSTRAINT versions_pkey PRIMARY KEY (version);


--
-- Name: deliveries_fingerprint; Type: INDEX; Schema: tower_webhook; Owner: -
--

CREATE UNIQUE INDEX deliveries_fingerprint ON tower_webhook.deliveries USING btree (fingerprint) WHERE (fingerprint IS NOT NULL);


--
-- Name: deliveries_time; Type: INDEX; Schema: tower_webhook; Owner: -
--

CREATE INDEX deliveries_time ON tower_webhook.deliveries USING btree (receiver, received_at, number);


--
-- Name: queue_due; Type: INDEX; Schema: tower_webhook; Owner: -
--

CREATE INDEX queue_due ON tower_webhook.queue USING btree (receiver, due_at) WHERE (due_at IS NOT NULL);


--
-- Name: queue_event_due; Type: INDEX; Schema: tower_webhook; Owner: -
--

CREATE INDEX queue_event_due ON tower_webhook.queue USING btree (event, receiver, due_at) WHERE (due_at IS NOT NULL);


--
-- Name: queue_line; Type: INDEX; Schema: tower_webhook; Owner: -
--

CREATE INDEX queue_line ON tower_webhook.queue USING btree (line, "position") WHERE ("position" IS NOT NULL);


--
-- Name: receipts_expiry; Type: INDEX; Schema: tower_webhook; Owner: -
--

CREATE INDEX receipts_expiry ON tower_webhook.receipts USING btree (expires_at);


--
-- Name: receipts_fingerprint; Type: INDEX; Schema: tower_webhook; Owner: -
--

CREATE UNIQUE INDEX receipts_fingerprint ON tower_webhook.receipts USING btree (fingerprint) WHERE (fingerprint IS NOT NULL);


--
-- PostgreSQL database dump complete
--


