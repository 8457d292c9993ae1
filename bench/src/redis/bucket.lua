-- The usual token bucket, one check a call, at its leanest: one read and one write of a packed string.

local burst, per_second = tonumber(ARGV[1]), tonumber(ARGV[2])
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6

local tokens, stored = burst, redis.call('GET', KEYS[1])
if stored then
  local level, at = struct.unpack('dd', stored)
  tokens = math.min(burst, level + (now - at) * per_second)
end
if tokens < 1 then
  return 0
end
local seconds_to_refill = string.format('%d', (burst - tokens + 1) / per_second + 1)
redis.call('SET', KEYS[1], struct.pack('dd', tokens - 1, now), 'EX', seconds_to_refill)
return 1
