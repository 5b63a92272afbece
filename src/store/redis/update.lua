-- Renews, completes or fails. A receipt that has vanished has no token, so its lease counts as lost.
-- KEYS: the receipt. ARGV: token, new state, lease (ms), time to live (ms; 0 leaves it as it is).
local token, fingerprint = unpack(redis.call('HMGET', KEYS[1], 'token', 'fingerprint'))
if token ~= ARGV[1] then return 0 end

if ARGV[2] == 'processing' then
    local time = redis.call('TIME')
    redis.call('HSET', KEYS[1], 'lease_ends', string.format('%d', time[1] * 1000 + math.floor(time[2] / 1000) + ARGV[3]))
else
    redis.call('HDEL', KEYS[1], 'token', 'lease_ends')
    redis.call('HSET', KEYS[1], 'state', ARGV[2])
end
if ARGV[4] ~= '0' then
    redis.call('PEXPIRE', KEYS[1], ARGV[4])
    if fingerprint then redis.call('PEXPIRE', fingerprint, ARGV[4]) end
end
return 1
