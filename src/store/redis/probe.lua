-- Fails unless this user can run the other scripts on this server. It changes nothing.
local missing_key = KEYS[1]

local commands = {
    { 'GET', missing_key },
    { 'HDEL', missing_key, 'field' },
    { 'HGET', missing_key, 'field' },
    { 'HMGET', missing_key, 'field' },
    { 'HSET', missing_key, 'field', 'value' },
    { 'PEXPIRE', missing_key, '1' },
    { 'SCRIPT', 'LOAD', '' },
    { 'SET', missing_key, 'value' },
    { 'TIME' },
}
-- Before version 7, Redis cannot check a command without running it.
if redis.acl_check_cmd then
    for _, command in ipairs(commands) do
        if not redis.acl_check_cmd(unpack(command)) then
            return redis.error_reply('NOPERM ' .. command[1] .. ' is not allowed')
        end
    end
end

-- A server that takes no writes refuses this.
return redis.call('HDEL', missing_key, 'field')
