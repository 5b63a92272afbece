UPDATE webhook_queue SET due_at = queued_at
WHERE due_at IS NULL AND number = (SELECT number FROM webhook_queue WHERE line = ?1 AND position IS NOT NULL ORDER BY position LIMIT 1)
