-- The settings of the functions that are called from outside. Those that they call inherit them.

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
