PRAGMA synchronous = FULL;
-- Plain fsync does not reach the disk on macOS.
PRAGMA fullfsync = ON;
-- An erased payload must not linger in a free page.
PRAGMA secure_delete = ON;
PRAGMA temp_store = MEMORY;
PRAGMA cache_size = -32768;
-- Digests touch index pages at random; a longer log writes each of them back less often.
PRAGMA wal_autocheckpoint = 8192;
PRAGMA journal_size_limit = 67108864;
