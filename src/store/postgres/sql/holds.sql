SELECT EXISTS (SELECT FROM tower_webhook.deliveries WHERE key = $1) OR tower_webhook.suppression($1, NULL) IS NOT NULL
