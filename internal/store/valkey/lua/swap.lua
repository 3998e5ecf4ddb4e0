-- Replaces a record if it is at the expected revision. Returns 1 if it did.
local key = KEYS[1]
local expected = ARGV[1] -- 8 bytes
local head = ARGV[2]     -- the new revision and metadata; empty deletes the record
local ttl = ARGV[3]
local field = ARGV[4]    -- 'v' or 'V' sets the value there; 'keep' and 'drop' set none
local value = ARGV[5]

local ABSENT, DAMAGED = string.rep('\0', 8), string.rep('\255', 8)

local revision = ABSENT
local stored = redis.pcall('HGET', key, 'm')
if type(stored) == 'table' then
  if not string.find(stored.err, 'WRONGTYPE', 1, true) then
    return stored
  end
  revision = DAMAGED
elseif stored then
  revision = string.sub(stored, 1, 8)
  if #stored <= 8 or revision == ABSENT then
    revision = DAMAGED
  end
end

-- Finding the new head means that this is a repeat of a swap whose answer was lost.
if revision ~= expected and (head == '' or stored ~= head) then
  return 0
end

if head == '' then
  if redis.call('DEL', key) == 0 then
    -- WAIT covers only what precedes this connection's last write, and the
    -- deletion that left nothing here may not have reached a replica yet.
    redis.call('HSET', key, 'm', '')
    redis.call('DEL', key)
  end
  return 1
end

if revision == ABSENT or revision == DAMAGED then
  redis.call('DEL', key)
elseif field ~= 'keep' then
  redis.call('HDEL', key, 'v', 'V')
end
if field == 'keep' or field == 'drop' then
  redis.call('HSET', key, 'm', head)
else
  redis.call('HSET', key, 'm', head, field, value)
end
redis.call('PEXPIRE', key, ttl)
return 1
