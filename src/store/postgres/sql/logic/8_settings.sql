-- Settings and rights, which apply to all that the earlier files have made.

-- Only the functions that are called from outside need settings. Those that they call inherit them.
DO $$
DECLARE
    -- A queue swings between empty and huge faster than its statistics follow, and a function keeps
    -- the plan that it made first. These are meant to walk an index, so leave them no other way.
    by_index text := 'SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off '
        'SET enable_hashjoin = off SET enable_mergejoin = off SET jit = off '
        'SET plan_cache_mode = force_generic_plan';
    by_value text := 'SET jit = off SET plan_cache_mode = force_custom_plan';
    -- A call that waits for a lock ends by itself before the store gives it up.
    impatient text := 'SET lock_timeout = ''2s''';
    routine record;
BEGIN
    FOR routine IN
        SELECT oid::regprocedure AS signature, CASE
            WHEN proname IN ('complete', 'fence_completion') THEN by_index
            WHEN proname IN ('list', 'stats', 'receivers') THEN by_value || ' ' || impatient
            WHEN proname <> 'enter' AND proargnames[1] = 'call' THEN by_index || ' ' || impatient
        END AS settings
        FROM pg_proc WHERE pronamespace = 'tower_webhook'::regnamespace
    LOOP
        CONTINUE WHEN routine.settings IS NULL;
        EXECUTE format('ALTER FUNCTION %s %s', routine.signature, routine.settings);
    END LOOP;
END $$;

-- Gives everything the owner and the grants that the payloads have, so that every role that could
-- use the store before an upgrade still can, whoever runs it.
DO $$
DECLARE
    model   pg_class;
    command text;
BEGIN
    SELECT * INTO model FROM pg_class WHERE oid = 'tower_webhook.payloads'::regclass;
    FOR command IN
        SELECT format('ALTER TABLE %s OWNER TO %s', oid::regclass, model.relowner::regrole)
        FROM pg_class
        WHERE relnamespace = model.relnamespace AND relkind IN ('r', 'v') AND relowner <> model.relowner
        UNION ALL
        SELECT format('ALTER FUNCTION %s OWNER TO %s', oid::regprocedure, model.relowner::regrole)
        FROM pg_proc WHERE pronamespace = model.relnamespace AND proowner <> model.relowner
        UNION ALL
        SELECT format(
            'GRANT %s TO %s', rights,
            CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
        )
        FROM aclexplode(model.relacl), unnest(ARRAY[
            privilege_type || ' ON ALL TABLES IN SCHEMA tower_webhook',
            'EXECUTE ON ALL FUNCTIONS IN SCHEMA tower_webhook'
        ]) rights
        WHERE grantee <> model.relowner
    LOOP
        EXECUTE command;
    END LOOP;
END $$;
