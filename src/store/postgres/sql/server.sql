SELECT to_regclass('tower_webhook.versions') IS NOT NULL,
       current_setting('default_transaction_isolation') = 'read committed',
       current_setting('fsync') = 'on'
