-- One pass over the jobs. GROUP BY would sort the whole backlog.
SELECT count(*) FILTER (WHERE state = 'received') AS received,
       count(*) FILTER (WHERE state = 'processing') AS processing,
       count(*) FILTER (WHERE state = 'failed') AS failed,
       count(*) FILTER (WHERE state = 'dead') AS dead,
       count(*) FILTER (WHERE state = 'completed') AS completed,
       coalesce(sum(size) FILTER (WHERE state NOT IN ('dead', 'completed')), 0) AS pending_bytes,
       coalesce(min(queued_at) FILTER (WHERE state NOT IN ('dead', 'completed')), 0) AS oldest_queued_at
FROM webhook_jobs
WHERE subscriber = :subscriber
