-- The rows that match a receipt: by key and by fingerprint, in the inbox and among inline receipts.
-- The state is NULL for a delivery that has no job.
SELECT true AS is_in_inbox, true AS is_by_key, r.number AS number,
       j.state AS state, j.due_at AS lease_ends, j.token AS token
FROM webhook_inbox_receipts r LEFT JOIN webhook_jobs j USING (number)
WHERE r.key = :key

UNION ALL
SELECT true, false, r.number, j.state, j.due_at, j.token
FROM webhook_inbox_receipts r LEFT JOIN webhook_jobs j USING (number)
WHERE r.fingerprint = :fingerprint

UNION ALL
SELECT false, true, number, state, lease_ends, token FROM webhook_receipts WHERE key = :key

UNION ALL
SELECT false, false, number, state, lease_ends, token FROM webhook_receipts WHERE fingerprint = :fingerprint
