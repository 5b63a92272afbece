SELECT d.number, d.key, d.id, d.event, d.action, d.repository, d.repository_id, d.tenant, d.secret_label, d.size,
       coalesce(q.state, d.state), coalesce(q.attempts, d.attempts), d.received_at, q.due_at, q.error
FROM {tables} USING (number)
WHERE d.receiver = :receiver
  AND d.received_at >= :after_time AND (d.received_at > :after_time OR d.number > :after_number) AND d.received_at < :until
  AND (:event IS NULL OR d.event = :event OR d.event || '.' || d.action = :event)
  AND (:repository IS NULL OR d.repository = :repository COLLATE NOCASE OR d.repository_id = :repository_id)
  AND (:secret_label IS NULL OR d.secret_label = :secret_label)
  AND (:ids IS NULL OR d.id IN (SELECT value FROM json_each(:ids)))
  AND (:state IS NULL OR {state} = :state)
ORDER BY d.received_at, d.number LIMIT :limit
