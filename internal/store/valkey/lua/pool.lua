-- Drops a pool's ended slots; the start of every pool script. A pool is a sorted
-- set of slots scored by their end. A slot that several leases share has a second
-- member, whose score is their number, negated.
local key = KEYS[1]
local slot = ARGV[1]
local now = ARGV[2]

local function sharesOf(id)
  return 'shares:' .. id
end

local function remove(id)
  redis.call('ZREM', key, id, sharesOf(id))
end

-- Moves the slot's end if that is later, and keeps the pool as long.
local function extend(ending, ttl)
  redis.call('ZADD', key, 'GT', ending, slot)
  if redis.call('PTTL', key) < tonumber(ttl) then
    redis.call('PEXPIRE', key, ttl)
  end
end

if redis.call('TYPE', key).ok ~= 'zset' then
  redis.call('DEL', key)
end
for _, ended in ipairs(redis.call('ZRANGE', key, 0, now, 'BYSCORE')) do
  remove(ended)
end
local exists = redis.call('ZSCORE', key, slot)

