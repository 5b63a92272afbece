SELECT due_at, number FROM webhook_queue INDEXED BY webhook_queue_event_due
WHERE receiver = ?1 AND due_at <= ?2 AND event = ?3 AND (?4 IS NULL OR action = ?4) ORDER BY due_at
