-- One pass: GROUP BY would sort the whole backlog.
SELECT count(*) FILTER (WHERE state = 'received'), count(*) FILTER (WHERE state = 'processing'),
       count(*) FILTER (WHERE state = 'failed'), count(*) FILTER (WHERE state = 'dead'), count(*) FILTER (WHERE state = 'completed'),
       sum(size) FILTER (WHERE state NOT IN ('dead', 'completed')), min(queued_at) FILTER (WHERE state NOT IN ('dead', 'completed'))
FROM webhook_queue WHERE receiver = ?1
