-- Format version 1. A receipt is a hash of state, attempts, token, lease_ends (ms) and fingerprint,
-- which names a string key that points back to it. All of them share a hash tag, and so a cluster slot.
-- KEYS: the receipt, and its fingerprint if any. ARGV: token, lease (ms), time to live (ms).
local function state(key) return key and redis.call('HGET', key, 'state') end

local by_key = state(KEYS[1]) and KEYS[1]
local by_fingerprint = KEYS[2] and redis.call('GET', KEYS[2])
-- Eviction can leave a fingerprint without its receipt.
if by_fingerprint and redis.call('HGET', by_fingerprint, 'fingerprint') ~= KEYS[2] then by_fingerprint = false end

if state(by_key) == 'completed' then return { 'duplicate', '', 0 } end
if state(by_fingerprint) == 'completed' then return { 'replay', '', 0 } end

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local key = by_key or by_fingerprint or KEYS[1]
local token, lease_ends, attempts, fingerprint = unpack(redis.call('HMGET', key, 'token', 'lease_ends', 'attempts', 'fingerprint'))
-- The same claim, sent again after its answer was lost.
if token == ARGV[1] then return { 'granted', key, tonumber(attempts) } end
if token and tonumber(lease_ends) > now then return { 'in progress', '', 0 } end

local attempt = (attempts or 0) + 1
redis.call('HSET', key, 'state', 'processing', 'attempts', attempt, 'token', ARGV[1], 'lease_ends', string.format('%d', now + ARGV[2]))
redis.call('PEXPIRE', key, ARGV[3])
if fingerprint then
    redis.call('PEXPIRE', fingerprint, ARGV[3])
elseif KEYS[2] and not attempts then
    redis.call('HSET', key, 'fingerprint', KEYS[2])
    redis.call('SET', KEYS[2], key, 'PX', ARGV[3])
end
return { 'granted', key, attempt }
