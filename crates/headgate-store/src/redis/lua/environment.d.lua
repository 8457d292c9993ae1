---@meta
-- What Redis gives a script, for the type checker. This file is not sent.

---@type string[]
KEYS = {}
---@type string[]
ARGV = {}

redis = {}

---@param command string
---@param ... string|number|false
---@return any
function redis.call(command, ...) end

---@param ... string
---@return boolean
function redis.acl_check_cmd(...) end

struct = {}

---@param format string
---@param ... string|number
---@return string
function struct.pack(format, ...) end

---@param format string
---@param data string
---@param position integer?
---@return any ...
function struct.unpack(format, data, position) end
