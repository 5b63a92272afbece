-- Claims a receipt. Returns the verdict, the key of the claimed receipt and the attempt's number.
--
-- Format version 1: a receipt is a hash with the fields state, attempts, token, lease_ends (ms) and
-- fingerprint. The last is the name of a string key that points back to the receipt. Both keys have
-- the same hash tag, so they are in the same cluster slot.
local receipt_key = KEYS[1]
local fingerprint_key = KEYS[2] -- nil if the delivery has no fingerprint
local new_token = ARGV[1]
local lease_ms = ARGV[2]
local ttl_ms = ARGV[3]

-- A lease that outlasts the caller's by this much is taken to come from a wrong clock.
local CLOCK_JUMP_MS = 2 * 3600 * 1000

local function state(key)
    return key and redis.call('HGET', key, 'state')
end

local by_key = state(receipt_key) and receipt_key
local by_fingerprint = fingerprint_key and redis.call('GET', fingerprint_key)
-- Eviction can leave a fingerprint without its receipt.
if by_fingerprint and redis.call('HGET', by_fingerprint, 'fingerprint') ~= fingerprint_key then
    by_fingerprint = false
end

if state(by_key) == 'completed' then
    return { 'duplicate', '', 0 }
end
if state(by_fingerprint) == 'completed' then
    return { 'replay', '', 0 }
end

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local key = by_key or by_fingerprint or receipt_key
local token, lease_ends, attempts, fingerprint =
    unpack(redis.call('HMGET', key, 'token', 'lease_ends', 'attempts', 'fingerprint'))
local new_lease_ends = string.format('%d', now + lease_ms)

-- The same claim is sent again if its reply was lost.
local is_repeat = token == new_token

if token and not is_repeat and tonumber(lease_ends) > now then
    if tonumber(lease_ends) > now + lease_ms + CLOCK_JUMP_MS then
        -- The clock was ahead when the lease began. A holder that is alive will renew it in time.
        redis.call('HSET', key, 'lease_ends', new_lease_ends)
    else
        -- This changes nothing, but fails on a replica, whose answer could be out of date.
        redis.call('HDEL', key, '')
    end
    return { 'in progress', '', 0 }
end

local attempt = tonumber(attempts or 0)
if not is_repeat then
    attempt = attempt + 1
end
redis.call('HSET', key, 'state', 'processing', 'attempts', attempt, 'token', new_token,
    'lease_ends', new_lease_ends)
redis.call('PEXPIRE', key, ttl_ms)
if fingerprint then
    redis.call('PEXPIRE', fingerprint, ttl_ms)
elseif fingerprint_key and not attempts then
    redis.call('HSET', key, 'fingerprint', fingerprint_key)
    redis.call('SET', fingerprint_key, key, 'PX', ttl_ms)
end
return { 'granted', key, attempt }
