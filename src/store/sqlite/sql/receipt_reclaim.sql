UPDATE webhook_receipts SET state = 'processing', attempts = attempts + 1, token = ?2, lease_ends = ?3, expires_at = ?3 + ?4
WHERE number = ?1 RETURNING key, attempts
