SELECT state, count(*), sum(size)::bigint, (extract(epoch FROM clock_timestamp() - min(queued_at)) * 1000000)::bigint
FROM tower_webhook.queue WHERE receiver = $1 GROUP BY state
UNION ALL
SELECT state, count(*), 0, 0 FROM tower_webhook.deliveries WHERE $2 AND receiver = $1 AND state IS NOT NULL GROUP BY state
