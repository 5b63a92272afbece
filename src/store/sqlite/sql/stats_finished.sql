SELECT count(*) FILTER (WHERE state = 'completed'), count(*) FILTER (WHERE state = 'discarded')
FROM webhook_deliveries NOT INDEXED WHERE receiver = ?1
