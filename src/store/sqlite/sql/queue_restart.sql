-- A failed entry is due now. An abandoned one is due already, and its token stays good until another claim.
UPDATE webhook_queue
SET attempts = 0, crashes = 0, due_at = min(due_at, ?2), error = iif(state = 'failed', NULL, error),
    state = iif(state = 'failed', 'received', state)
WHERE number = ?1
