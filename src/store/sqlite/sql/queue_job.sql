SELECT d.key, q.attempts, q.crashes, q.state = 'completed', q.size, coalesce(p.payload, x'')
FROM webhook_queue q JOIN webhook_deliveries d USING (number) LEFT JOIN webhook_payloads p USING (number) WHERE q.number = ?1
