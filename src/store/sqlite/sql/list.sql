-- A template for `format!`, which fills in the join and the column that the state is compared with.
SELECT d.number, d.key, d.id, d.event, d.action, d.repository, d.repository_id, d.tenant,
       d.secret_label, d.size, d.received_at, q.due_at, q.error,
       coalesce(q.state, d.state) AS state,
       coalesce(q.attempts, d.attempts) AS attempts
FROM {join} USING (number)
WHERE d.receiver = :receiver
  AND d.received_at >= :after_time AND (d.received_at > :after_time OR d.number > :after_number)
  AND d.received_at < :until
  AND (:event IS NULL
       OR instr(d.event || '.', :event || '.') = 1
       OR d.event || '.' || d.action = :event)
  AND (:repository IS NULL
       OR d.repository = :repository COLLATE NOCASE
       OR d.repository_id = :repository_id)
  AND (:secret_label IS NULL OR d.secret_label = :secret_label)
  AND (:ids IS NULL OR d.id IN (SELECT value FROM json_each(:ids)))
  AND (:state IS NULL OR {state} = :state)
ORDER BY d.received_at, d.number
LIMIT :limit
