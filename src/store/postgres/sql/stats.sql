-- $1 is the receiver, and $2 says whether to count the finished deliveries too.
SELECT state,
       count(*) AS entries,
       sum(size)::bigint AS bytes,
       (extract(epoch FROM clock_timestamp() - min(queued_at)) * 1000000)::bigint AS oldest_micros
FROM tower_webhook.queue
WHERE receiver = $1
GROUP BY state

UNION ALL
SELECT state, count(*), 0, 0
FROM tower_webhook.deliveries
WHERE $2 AND receiver = $1 AND state IS NOT NULL
GROUP BY state
