-- Undoes a claim whose caller never heard the reply, if that claim was granted.
local receipt_key = KEYS[1]
local fingerprint_key = KEYS[2] -- nil if the delivery has no fingerprint
local abandoned_token = ARGV[1]

local function release(key)
    local token, attempts = unpack(redis.call('HMGET', key, 'token', 'attempts'))
    if token == abandoned_token then
        redis.call('HDEL', key, 'token', 'lease_ends')
        redis.call('HSET', key, 'state', 'failed', 'attempts', attempts - 1)
    end
end

release(receipt_key)
local by_fingerprint = fingerprint_key and redis.call('GET', fingerprint_key)
if by_fingerprint then
    release(by_fingerprint)
end
return 0
