SELECT q.state, d.state, q.attempts, d.line, EXISTS (SELECT 1 FROM webhook_payloads WHERE number = ?1)
FROM webhook_deliveries d LEFT JOIN webhook_queue q USING (number) WHERE d.number = ?1
