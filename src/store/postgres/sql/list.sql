-- $1 is the receiver. The other parameters are a `Filter`'s fields, each NULL if it is not set.
SELECT d.number, d.key, d.id, d.event, d.action, d.repository, d.repository_id, d.tenant,
       d.secret_label, d.size, d.received_at, q.due_at, q.error,
       coalesce(q.state, d.state) AS state,
       coalesce(q.attempts, d.attempts) AS attempts
FROM tower_webhook.deliveries d LEFT JOIN tower_webhook.queue q USING (number)
WHERE d.receiver = $1
  AND ($2 IS NULL OR (d.received_at, d.number) > ($2, $3))
  AND ($4 IS NULL OR d.received_at < $4)
  AND ($5 IS NULL
       OR d.event = $5
       OR starts_with(d.event, $5 || '.')
       OR d.event || '.' || d.action = $5)
  AND ($6 IS NULL
       OR lower(d.repository COLLATE "C") = lower($6 COLLATE "C")
       OR d.repository_id = $7)
  AND ($8 IS NULL OR d.secret_label = $8)
  AND ($9 IS NULL OR d.id = ANY ($9))
  -- The planner knows $10, so it keeps one branch. With the last one it can start from the queue.
  AND CASE
      WHEN $10 IS NULL THEN true
      WHEN $10 IN ('completed', 'discarded') THEN d.state = $10 OR q.state = $10
      ELSE q.state = $10
  END
ORDER BY d.received_at, d.number
LIMIT $11
