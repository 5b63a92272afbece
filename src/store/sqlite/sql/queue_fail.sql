-- ?2 is the new state, ?3 the attempts, ?4 whether this one counts, ?5 the error, ?6 the time and ?7 the delay.
UPDATE webhook_queue
SET state = ?2, attempts = ?3, crashes = iif(?4, 0, crashes), error = coalesce(?5, error), token = NULL,
    position = iif(?2 = 'dead', NULL, position),
    due_at = CASE WHEN ?2 = 'dead' THEN NULL WHEN ?7 = 0 AND NOT ?4 THEN queued_at ELSE ?6 + ?7 END
WHERE number = ?1
