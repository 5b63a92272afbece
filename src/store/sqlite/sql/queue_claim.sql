UPDATE webhook_queue
SET attempts = attempts + (state <> 'completed'), crashes = crashes + (state = 'processing'),
    state = iif(state = 'completed', state, 'processing'), token = ?2, due_at = ?3
WHERE number = ?1
