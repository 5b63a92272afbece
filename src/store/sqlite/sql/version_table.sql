-- Not `PRAGMA user_version`, which the application's own migrator may be using.
CREATE TABLE IF NOT EXISTS webhook_schema (version INTEGER PRIMARY KEY) STRICT;
