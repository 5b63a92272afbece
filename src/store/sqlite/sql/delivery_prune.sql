-- Nothing finishes before it is received, so the index on that time bounds the search.
DELETE FROM webhook_deliveries WHERE number IN (
    SELECT number FROM webhook_deliveries WHERE receiver = ?1 AND received_at <= ?2 AND finished_at <= ?2 LIMIT ?3
) RETURNING number
