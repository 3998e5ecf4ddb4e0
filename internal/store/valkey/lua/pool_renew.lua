-- Follows pool.lua. Returns 1 if the slot still exists.
if not exists then
  return 0
end
extend(ARGV[3], ARGV[4])
return 1
