-- The rows that match a receipt: by key and by fingerprint, in the inbox and among inline receipts.
SELECT true AS is_in_inbox, true AS is_by_key, d.number AS number,
       coalesce(q.state, d.state) AS state, q.due_at AS lease_ends
FROM webhook_deliveries d LEFT JOIN webhook_queue q USING (number)
WHERE d.key = :key

UNION ALL
SELECT true, false, d.number, coalesce(q.state, d.state), q.due_at
FROM webhook_deliveries d LEFT JOIN webhook_queue q USING (number)
WHERE d.fingerprint = :fingerprint

UNION ALL
SELECT false, true, number, state, lease_ends FROM webhook_receipts WHERE key = :key

UNION ALL
SELECT false, false, number, state, lease_ends FROM webhook_receipts WHERE fingerprint = :fingerprint
