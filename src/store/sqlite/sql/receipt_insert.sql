INSERT INTO webhook_receipts (key, fingerprint, state, attempts, token, lease_ends, expires_at)
VALUES (?1, ?2, 'processing', 1, ?3, ?4, ?4 + ?5)
