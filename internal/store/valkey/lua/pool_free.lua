-- Follows pool.lua. Gives up ARGV[3] shares, and returns 1 if they were the last.
if not exists then
  return 0
end
local held = -tonumber(redis.call('ZSCORE', key, sharesOf(slot)) or -1)
if held > tonumber(ARGV[3]) then
  redis.call('ZINCRBY', key, ARGV[3], sharesOf(slot))
  return 0
end
remove(slot)
return 1
