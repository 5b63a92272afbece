UPDATE webhook_queue SET due_at = ?3 WHERE number = ?1 AND token = ?2
