-- Opens a ledger; the start of both ledger scripts. A ledger is a sorted set.
-- Marks have positive scores, and the header's numbers are stored negated.
local key = KEYS[1]
local incarnation = ARGV[1] -- used if there is no ledger
local keep = tonumber(ARGV[2])

-- Lua's own formatting keeps only 14 digits.
local function digits(number)
  return string.format('%.0f', number)
end

local function get(name)
  return math.abs(tonumber(redis.call('ZSCORE', key, name) or 0))
end

local function set(name, number)
  redis.call('ZADD', key, digits(0 - number), name)
end

if redis.call('TYPE', key).ok ~= 'zset' or get('incarnation') == 0 then
  redis.call('DEL', key)
  set('incarnation', tonumber(incarnation))
end
local horizon = get('horizon')
if keep > horizon then
  horizon = keep
  set('horizon', horizon)
end
if redis.call('PTTL', key) < keep then
  redis.call('PEXPIRE', key, ARGV[2])
end

