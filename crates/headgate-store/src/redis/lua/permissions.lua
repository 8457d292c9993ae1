-- Fails unless the user may run every command that a batch can need, so that none is refused halfway through one.

local key = KEYS[1]
for _, command in ipairs {
  { 'EVAL', '', '0' },
  { 'TIME' },
  { 'MGET', key },
  { 'SET', key, '' },
  { 'EXPIRE', key, '1' },
  { 'UNLINK', key },
  { 'ZADD', key, '0', '' },
  { 'ZCOUNT', key, '0', '0' },
  { 'ZMSCORE', key, '' },
  { 'ZRANGE', key, '0', '0' },
  { 'ZREM', key, '' },
  { 'ZREMRANGEBYRANK', key, '0', '0' },
  { 'ZREMRANGEBYSCORE', key, '0', '0' },
} do
  if not redis.acl_check_cmd(unpack(command)) then
    error({ err = 'NOPERM this user may not run ' .. command[1] })
  end
end
