INSERT INTO webhook_schema (version) VALUES (?1)
