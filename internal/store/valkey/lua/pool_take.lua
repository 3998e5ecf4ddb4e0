-- Follows pool.lua. Returns 1 if the slot is in the pool, else 0, and how many are.
local ending, ttl, shares, limit = ARGV[3], ARGV[4], ARGV[5], tonumber(ARGV[6])

local used = redis.call('ZCOUNT', key, 0, '+inf')
if exists then
  return {1, used}
end
if used >= limit then
  return {0, used}
end
if tonumber(shares) > 1 then
  redis.call('ZADD', key, '-' .. shares, sharesOf(slot))
end
extend(ending, ttl)
return {1, used + 1}
