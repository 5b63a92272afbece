SELECT coalesce(max(position), 0) FROM webhook_queue WHERE line = ?1 AND position IS NOT NULL
