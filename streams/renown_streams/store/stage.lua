-- A prefix for commit.lua that stages its values. It replaces the enclosing transaction for a commit
-- that must succeed at maxmemory, where Redis rejects every command after MULTI.
-- ARGV, after those of commit.lua: the outbox entry, and the value of each destination key.
do
  local key_count = #ARGV[3]
  local max_growth_bytes = 1024
  local growth_bytes = 0
  for index = 1, key_count do
    growth_bytes = growth_bytes + #ARGV[4 + index] - redis.call('STRLEN', KEYS[4 + index])
  end
  -- Redis checks maxmemory only at a script's first write, and never rejects DEL.
  if growth_bytes <= max_growth_bytes then redis.call('DEL', KEYS[3]) end
  if #ARGV[4] > 0 then redis.call('SET', KEYS[3], ARGV[4]) end
  for index = 1, key_count do
    if #ARGV[4 + index] > 0 then
      redis.call('SET', KEYS[4 + key_count + index], ARGV[4 + index])
    end
  end
end
