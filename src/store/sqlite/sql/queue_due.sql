SELECT due_at, number FROM webhook_queue INDEXED BY webhook_queue_due WHERE receiver = ?1 AND due_at <= ?2 ORDER BY due_at
