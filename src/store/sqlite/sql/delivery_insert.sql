INSERT INTO webhook_deliveries
    (key, fingerprint, line, receiver, id, event, action, repository, repository_id, tenant, secret_label, size, received_at)
VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13)
