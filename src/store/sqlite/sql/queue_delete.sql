DELETE FROM webhook_queue WHERE number = ?1
