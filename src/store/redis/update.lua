-- Renews, completes or fails a receipt. Returns 'updated' if the token is valid. Otherwise it
-- returns the receipt's state.
local key = KEYS[1]
local caller_token = ARGV[1]
local new_state = ARGV[2]
local lease_ms = ARGV[3]
local ttl_ms = ARGV[4] -- '0' leaves the time to live as it is

-- A receipt that has been evicted has no token, so its lease counts as lost.
local token, state, fingerprint = unpack(redis.call('HMGET', key, 'token', 'state', 'fingerprint'))
if token ~= caller_token then
    -- This changes nothing, but fails on a replica, whose answer could be out of date.
    redis.call('HDEL', key, '')
    return state or 'missing'
end

-- This comes first because a server that is out of memory refuses HSET only as a script's first
-- write. A running delivery can then keep its lease.
if ttl_ms ~= '0' then
    redis.call('PEXPIRE', key, ttl_ms)
    if fingerprint then
        redis.call('PEXPIRE', fingerprint, ttl_ms)
    end
end

if new_state == 'processing' then
    local time = redis.call('TIME')
    local now = time[1] * 1000 + math.floor(time[2] / 1000)
    redis.call('HSET', key, 'lease_ends', string.format('%d', now + lease_ms))
else
    redis.call('HDEL', key, 'token', 'lease_ends')
    redis.call('HSET', key, 'state', new_state)
end
return 'updated'
