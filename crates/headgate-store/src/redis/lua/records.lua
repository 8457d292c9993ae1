-- The directory's records. Each collection is one sorted set, whose members all score 0 and so sort by their bytes. A
-- member is a record's id in hexadecimal, a space and the record. One key is all that a moving slot can serve.

local key, action = KEYS[1], ARGV[1]

---@param id string
---@return string|nil
local function member_of(id)
  return redis.call('ZRANGE', key, '[' .. id .. ' ', '(' .. id .. '!', 'BYLEX')[1]
end

if action == 'page' then
  return redis.call('ZRANGE', key, '(' .. ARGV[2] .. '!', '+', 'BYLEX', 'LIMIT', '0', ARGV[3])
elseif action == 'get' then
  local members = {}
  for position = 2, #ARGV do
    members[position - 1] = member_of(ARGV[position]) or ''
  end
  return members
end

-- An empty record stands for none.
local head, old, new = ARGV[2] .. ' ', ARGV[3], ARGV[4]
if (member_of(ARGV[2]) or head) ~= head .. old then
  return 0
end
if new ~= old then
  -- Adding comes first, because only adding can fail for want of memory.
  if new ~= '' then
    redis.call('ZADD', key, '0', head .. new)
  end
  redis.call('ZREM', key, head .. old)
end
return 1
