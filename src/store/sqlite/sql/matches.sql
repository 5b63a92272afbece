-- Both tables, so that what completed inline stays completed after a move to the inbox, and back.
SELECT true, true, d.number, coalesce(q.state, d.state), q.due_at
FROM webhook_deliveries d LEFT JOIN webhook_queue q USING (number) WHERE d.key = ?1
UNION ALL
SELECT true, false, d.number, coalesce(q.state, d.state), q.due_at
FROM webhook_deliveries d LEFT JOIN webhook_queue q USING (number) WHERE d.fingerprint = ?2
UNION ALL
SELECT false, true, number, state, lease_ends FROM webhook_receipts WHERE key = ?1
UNION ALL
SELECT false, false, number, state, lease_ends FROM webhook_receipts WHERE fingerprint = ?2
