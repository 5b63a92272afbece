-- A template for `format!`. `source` joins the history `h` with the jobs `j`, `first` is the one of
-- the two whose index gives the order, and `start` is where in that index the page starts.
SELECT h.number, h.key, h.id, h.event, h.action, h.repository, h.repository_id, h.tenant,
       h.secret_label, h.size, h.received_at, j.error,
       iif(j.state = 'completed', NULL, j.due_at) AS due_at,
       coalesce(j.state, o.state) AS state,
       coalesce(j.attempts, o.attempts) AS attempts
FROM {source}
LEFT JOIN webhook_outcomes o ON o.number = h.number AND o.subscriber = :subscriber
WHERE h.receiver = :receiver
  AND {start}
  AND (:event IS NULL
       OR instr(h.event || '.', :event || '.') = 1
       OR h.event || '.' || h.action = :event)
  AND (:repository IS NULL
       OR h.repository = :repository COLLATE NOCASE
       OR h.repository_id = :repository_id)
  AND (:secret_label IS NULL OR h.secret_label = :secret_label)
  AND (:ids IS NULL OR h.id IN (SELECT value FROM json_each(:ids)))
  AND (:state IS NULL OR coalesce(j.state, o.state) = :state)
ORDER BY {first}.received_at, {first}.number
