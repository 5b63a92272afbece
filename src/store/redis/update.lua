-- Renews, completes or fails a receipt. Returns 1 if the token is valid, and 0 if it is not.
local key = KEYS[1]
local caller_token = ARGV[1]
local new_state = ARGV[2]
local lease_ms = ARGV[3]
local ttl_ms = ARGV[4] -- '0' leaves the time to live as it is

-- A receipt that has been evicted has no token, so its lease counts as lost.
local token, fingerprint = unpack(redis.call('HMGET', key, 'token', 'fingerprint'))
if token ~= caller_token then
    return 0
end

if new_state == 'processing' then
    local time = redis.call('TIME')
    local now = time[1] * 1000 + math.floor(time[2] / 1000)
    redis.call('HSET', key, 'lease_ends', string.format('%d', now + lease_ms))
else
    redis.call('HDEL', key, 'token', 'lease_ends')
    redis.call('HSET', key, 'state', new_state)
end

if ttl_ms ~= '0' then
    redis.call('PEXPIRE', key, ttl_ms)
    if fingerprint then
        redis.call('PEXPIRE', fingerprint, ttl_ms)
    end
end
return 1
