SELECT payload FROM webhook_payloads WHERE number = ?1
