-- ?3 is its place in its line, if it has one. Only the first in a line is due.
INSERT OR REPLACE INTO webhook_queue (number, receiver, event, action, size, line, position, queued_at, due_at)
SELECT number, receiver, event, action, size, line, ?3, ?2, iif(?3 > 1, NULL, ?2) FROM webhook_deliveries WHERE number = ?1
