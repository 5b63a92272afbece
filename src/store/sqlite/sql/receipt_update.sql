-- Renews, completes or fails. Only a renewal keeps the token.
UPDATE webhook_receipts
SET state = ?3, token = iif(?3 = 'processing', token, NULL), lease_ends = ?4, expires_at = coalesce(?4 + ?5, expires_at)
WHERE key = ?1 AND token = ?2
