-- Applies a batch of requests. `wire.rs` writes the arguments and reads the result.
--
-- KEYS holds the counters and receipts, which are strings, and then the sets. Redis checks for a full memory and for a
-- replica before the script starts, so nothing stops it between two writes.

local decide = require('counter').decide

local call, byte, decode = redis.call, string.byte, struct.unpack

local LONE_CHECK, PROBE = 0, 11
--- A counter that expired at the epoch, which is the same as none.
local ABSENT = '\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0'

local requests = ARGV[1]
local now, string_count, position = decode('<dH', requests)
if byte(requests, position) == PROBE then
  require('permissions')
end

-- Redis counts a key's life in milliseconds, from a moment before `now`.
local slack = 2e3
if now < 0 then
  local time = call('TIME')
  now = time[1] * 1e6 + time[2]
else
  -- A custom clock may stand still.
  slack = 600e6
end

local written_seconds = {}

--- The seconds for which Redis is to keep a key that is needed for `span` more microseconds.
---@param span number
---@return string
local function lifetime(span)
  local seconds = span + slack
  seconds = (seconds - seconds % 1e6) / 1e6 + 1
  local text = written_seconds[seconds]
  if not text then
    -- 68 years, the most that `%d` can write on any platform. It is several times quicker than `%.0f`.
    text = string.format('%d', seconds < 2 ^ 31 and seconds or 2 ^ 31 - 1)
    written_seconds[seconds] = text
  end
  return text
end

---@type (string|false)[]
local values = string_count > 0 and call('MGET', unpack(KEYS, 1, string_count)) or {}
--- When each value that has changed expires.
---@type table<integer, number>
local expiries = {}

---@type Groups?
local groups
local replies, reply_count, size = { struct.pack('<d', now) }, 1, #requests
while position <= size do
  reply_count = reply_count + 1
  if byte(requests, position) == LONE_CHECK then
    -- Nearly every request is one of these, so it builds no tables.
    local key, times, cost, kind, capacity, a, b, c
    key, times, cost, kind, capacity, a, b, c, position = decode('<HI4dBdddd', requests, position + 1)
    local stored = values[key] or ABSENT
    local _, value, expires = decide(stored, now, cost, times, kind, capacity, a, b, c)
    if value then
      values[key], expiries[key] = value, expires
    end
    replies[reply_count] = stored
  else
    groups = groups
      or require('groups') {
        now = now,
        values = values,
        expiries = expiries,
        string_count = string_count,
        lifetime = lifetime,
        decide = decide,
        absent = ABSENT,
      }
    replies[reply_count], position = groups.apply(requests, position)
  end
end

for key, expires in pairs(expiries) do
  if expires > now then
    call('SET', KEYS[key], values[key], 'EX', lifetime(expires - now))
  else
    call('UNLINK', KEYS[key])
  end
end
if groups then
  groups.close()
end
return table.concat(replies)
