UPDATE webhook_queue SET state = 'completed', error = NULL WHERE number = ?1 AND token = ?2 AND state = 'processing'
