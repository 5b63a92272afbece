SELECT state, attempts, line FROM webhook_queue WHERE number = ?1 AND token = ?2
