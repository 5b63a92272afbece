-- Recognizing deliveries that have finished, and inline deduplication.

-- Returns 'duplicate' or 'replay' if a finished delivery matches. It reads both kinds of receipt,
-- so that what completed inline stays completed after a move to the inbox, and back.
CREATE OR REPLACE FUNCTION tower_webhook.finished_match(new_key bytea, new_fingerprint bytea)
RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT min(verdict) FROM (
            SELECT 'duplicate' FROM tower_webhook.receipts
            WHERE key = new_key AND state = 'completed'
            UNION ALL
            SELECT 'replay' FROM tower_webhook.receipts
            WHERE fingerprint = new_fingerprint AND state = 'completed'
            UNION ALL
            SELECT verdict FROM (
                SELECT 'duplicate', number FROM tower_webhook.inbox_receipts
                WHERE key = tower_webhook.as_uuid(new_key)
                UNION ALL
                SELECT 'replay', number FROM tower_webhook.inbox_receipts
                WHERE fingerprint = tower_webhook.as_uuid(new_fingerprint)
            ) inbox (verdict, number)
            WHERE NOT EXISTS (
                -- OFFSET keeps this a lookup by number, whatever the statistics say.
                SELECT FROM tower_webhook.job_states j
                WHERE j.number = inbox.number AND j.state <> 'completed' OFFSET 0
            )
        ) matches (verdict)
    );
END $$;

CREATE OR REPLACE FUNCTION tower_webhook.look_up(call bigint, wanted bytea)
RETURNS TABLE (is_finished boolean, is_in_inbox boolean) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM tower_webhook.enter(call);
    IF tower_webhook.is_migrating() THEN
        PERFORM tower_webhook.move_matches(ARRAY[wanted], '{}');
    END IF;
    RETURN QUERY SELECT
        tower_webhook.finished_match(wanted, NULL) IS NOT NULL,
        EXISTS (SELECT FROM tower_webhook.inbox_receipts WHERE key = tower_webhook.as_uuid(wanted));
END $$;

-- Claims one inline receipt. Repeating a claim with the same token grants it again.
CREATE OR REPLACE FUNCTION tower_webhook.claim_receipt(
    new_key bytea, new_fingerprint bytea, new_token bigint, ends timestamptz, expires timestamptz,
    OUT verdict text, OUT held_key bytea, OUT attempt bigint
) LANGUAGE plpgsql AS $$
DECLARE
    known tower_webhook.receipts;
BEGIN
    LOOP
        verdict := tower_webhook.finished_match(new_key, new_fingerprint);
        IF verdict IS NOT NULL THEN RETURN; END IF;

        verdict := 'granted';
        INSERT INTO tower_webhook.receipts
            (key, fingerprint, state, attempts, token, lease_ends, expires_at)
        VALUES (new_key, new_fingerprint, 'processing', 1, new_token, ends, expires)
        ON CONFLICT DO NOTHING RETURNING key, attempts INTO held_key, attempt;
        IF FOUND THEN RETURN; END IF;

        SELECT * INTO known FROM tower_webhook.receipts WHERE key = new_key FOR UPDATE;
        IF NOT FOUND THEN
            SELECT * INTO known FROM tower_webhook.receipts
            WHERE fingerprint = new_fingerprint FOR UPDATE;
        END IF;
        -- Otherwise it was completed or pruned a moment ago.
        EXIT WHEN FOUND AND known.state <> 'completed';
    END LOOP;

    -- A lease that ends more than an hour after a new one would was taken while the clock was ahead.
    IF known.token <> new_token AND known.lease_ends > clock_timestamp()
        AND known.lease_ends < ends + interval '1 hour'
    THEN
        verdict := 'in progress';
        RETURN;
    END IF;
    UPDATE tower_webhook.receipts
    SET state = 'processing', attempts = attempts + (token IS DISTINCT FROM new_token)::integer,
        token = new_token, lease_ends = ends, expires_at = expires
    WHERE key = known.key RETURNING key, attempts INTO held_key, attempt;
END $$;

-- A step without a state is a claim. One with a state renews, completes or fails its receipt, and
-- only a renewal keeps the token.
CREATE OR REPLACE FUNCTION tower_webhook.step_receipts(
    call bigint, keys bytea[], fingerprints bytea[], tokens bigint[], states text[],
    leases bigint[], retentions bigint[]
) RETURNS TABLE (step integer, verdict text, held_key bytea, held_token bigint, attempt bigint)
LANGUAGE plpgsql AS $$
DECLARE
    start        timestamptz;
    ends         timestamptz;
    expires      timestamptz;
    cutoff       timestamptz;
    prunes       integer := 0;
    has_finished boolean := false;
BEGIN
    PERFORM tower_webhook.enter(call);
    IF tower_webhook.is_migrating() THEN
        PERFORM tower_webhook.move_matches(keys, fingerprints);
    END IF;
    start := tower_webhook.retention_start();

    -- In key order, which keeps batches that hold the same deliveries from deadlocking.
    FOR step IN SELECT i FROM generate_subscripts(keys, 1) i ORDER BY keys[i], i LOOP
        held_token := tokens[step];
        ends := tower_webhook.after(leases[step]);
        expires := start + tower_webhook.duration(leases[step] + retentions[step]);
        IF states[step] IS NULL THEN
            -- The spare minute lets most completions leave this indexed column alone.
            expires := expires + tower_webhook.duration(least(retentions[step], 60000000));
            SELECT * INTO verdict, held_key, attempt
            FROM tower_webhook.claim_receipt(keys[step], fingerprints[step], held_token, ends, expires);
            prunes := prunes + (verdict = 'granted' AND held_token % 32 = 0)::integer;
            has_finished := has_finished OR verdict IN ('duplicate', 'replay');
        ELSE
            UPDATE tower_webhook.receipts
            SET state = states[step], token = CASE WHEN states[step] = 'processing' THEN token END,
                lease_ends = ends, expires_at = greatest(expires_at, expires)
            WHERE key = keys[step] AND token = held_token
            RETURNING key, attempts INTO held_key, attempt;
            verdict := CASE WHEN FOUND THEN 'granted' ELSE 'lost' END;
        END IF;
        RETURN NEXT;
    END LOOP;

    IF has_finished THEN PERFORM tower_webhook.confirm_earlier_commits(); END IF;
    -- One claim in 32 makes way for up to 128 old receipts, so retention needs no task.
    IF prunes > 0 THEN
        cutoff := tower_webhook.trusted_now();
        DELETE FROM tower_webhook.receipts WHERE key = ANY (ARRAY(
            SELECT key FROM tower_webhook.receipts WHERE expires_at < cutoff
            ORDER BY expires_at LIMIT 128 * prunes FOR UPDATE SKIP LOCKED
        ));
    END IF;
END $$;
