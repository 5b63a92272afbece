DELETE FROM webhook_receipts WHERE number IN (SELECT number FROM webhook_receipts WHERE expires_at < ?1 LIMIT 128)
