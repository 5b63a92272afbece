INSERT INTO webhook_payloads (number, payload) VALUES (?1, ?2)
