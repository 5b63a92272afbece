-- Hops along the index instead of reading it all.
WITH RECURSIVE names (name) AS (
    SELECT min(receiver) FROM tower_webhook.deliveries
    UNION ALL
    SELECT (SELECT min(receiver) FROM tower_webhook.deliveries WHERE receiver > name) FROM names WHERE name IS NOT NULL
)
SELECT name FROM names WHERE name IS NOT NULL
