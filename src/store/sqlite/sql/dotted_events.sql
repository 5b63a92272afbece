-- The event names among the jobs that start with :event and a dot.
--
-- It takes one index lookup for each name, however many deliveries have it. In byte order '/'
-- follows '.', so the names that start with 'a.' are the range from 'a.' up to 'a/'.
WITH RECURSIVE names (name) AS (
    SELECT min(event) FROM webhook_jobs INDEXED BY webhook_jobs_event_due
    WHERE subscriber = :subscriber AND event >= :event || '.' AND event < :event || '/' AND due_at IS NOT NULL
    UNION ALL
    SELECT (
        SELECT min(event) FROM webhook_jobs INDEXED BY webhook_jobs_event_due
        WHERE subscriber = :subscriber AND event > name AND event < :event || '/' AND due_at IS NOT NULL
    )
    FROM names WHERE name IS NOT NULL
)
SELECT name FROM names WHERE name IS NOT NULL
