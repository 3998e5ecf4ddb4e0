-- Follows ledger.lua. Returns the scores of the members ARGV[3...], as ZMSCORE
-- would if unpack took that many.
local scores = {}
for i = 3, #ARGV do
  scores[i - 2] = redis.call('ZSCORE', key, ARGV[i])
end
return scores
