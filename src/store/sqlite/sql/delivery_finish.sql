UPDATE webhook_deliveries SET state = ?2, attempts = ?3, finished_at = ?4 WHERE number = ?1
