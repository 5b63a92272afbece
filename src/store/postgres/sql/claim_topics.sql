-- Claims by topic. The parameters are those of `tower_webhook.claim`: $2 and $3 hold each topic's
-- event and action.
--
-- That function compares event names exactly, but a topic without an action also covers the
-- names that start with its own and a dot. `dotted` finds those names in the index by event, with
-- one lookup for each name, however many deliveries have it. In byte order '/' follows '.', so the
-- names that start with 'a.' are the range from 'a.' up to 'a/'.
WITH RECURSIVE topics (event, action) AS (
    SELECT * FROM unnest($2, $3)
), dotted (event, range_end) AS (
    SELECT (
        SELECT q.event FROM tower_webhook.queue q
        WHERE q.event >= topics.event || '.' AND q.event < topics.event || '/' AND q.due_at IS NOT NULL
        ORDER BY q.event LIMIT 1
    ), topics.event || '/'
    FROM topics WHERE topics.action IS NULL
    UNION ALL
    SELECT (
        SELECT q.event FROM tower_webhook.queue q
        WHERE q.event > dotted.event AND q.event < dotted.range_end AND q.due_at IS NOT NULL
        ORDER BY q.event LIMIT 1
    ), dotted.range_end
    FROM dotted WHERE dotted.event IS NOT NULL
), expanded (events, actions) AS (
    SELECT array_agg(event), array_agg(action) FROM (
        SELECT event, action FROM topics
        UNION ALL
        SELECT event, NULL FROM dotted WHERE event IS NOT NULL
    ) exact
)
-- With no topics the aggregates are NULL, which the function would take to mean every event.
SELECT job.*
FROM expanded, tower_webhook.claim($1, coalesce(events, '{}'), actions, $4, $5, $6, $7) job
