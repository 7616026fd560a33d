-- The atomic commit that base.Commit describes. Lua copies and hashes every string that it receives,
-- so the enclosing transaction stages the changes and values under temporary keys. This script
-- renames or deletes them.
-- KEYS: the metadata hash, the outbox set, this commit's outbox entry, the shard's reservation, the
-- destination keys, and one staged key for each destination key.
-- ARGV: the commit as JSON, the packed units, and for each key 1 to write it or 0 to delete it.
local metadata_key, outbox_key, entry_key, reservation_key = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local commit, units, is_written = cjson.decode(ARGV[1]), ARGV[2], ARGV[3]
local key_count = #is_written

local function get_metadata(key)
  return redis.call('HGET', metadata_key, key) or ''
end

local function raise_metadata(values)
  for key, value in pairs(values) do
    if (tonumber(get_metadata(key)) or -math.huge) < tonumber(value) then
      redis.call('HSET', metadata_key, key, value)
    end
  end
end

local function check_preconditions()
  for key, value in pairs(commit.expected_values) do
    if get_metadata(key) ~= value then return false end
  end
  for key, minimum in pairs(commit.minimum_values) do
    if (tonumber(get_metadata(key)) or -1) < tonumber(minimum) then return false end
  end
  return true
end

local function delete_staged_keys(first, last)
  for index = first, last do redis.call('DEL', KEYS[index + key_count]) end
end

local function apply_staged_keys(first, last)
  for index = first, last do
    if is_written:byte(index - 4) == 1 then
      redis.call('RENAME', KEYS[index + key_count], KEYS[index])
    else
      redis.call('DEL', KEYS[index + key_count], KEYS[index])
    end
  end
end

local holder = redis.call('GET', reservation_key)
local is_reserved = holder and holder ~= commit.name
if is_reserved or not check_preconditions() then
  redis.call('DEL', entry_key)
  delete_staged_keys(5, 4 + key_count)
  return is_reserved and 'reserved'
end

-- At maxmemory, Redis rejects only a script's first write, so the commit stays atomic.
local commit_count = redis.call('HINCRBY', metadata_key, 'commits', 1)

local conflicts = {}
local zero_stamp = string.rep('\0', 8)
local key_index = 5
local offset = 0
for unit = 0, #units / 16 - 1 do
  local expected_stamp, unit_key_count, length = struct.unpack('<c8I4I4', units, 16 * unit + 1)
  local stamp = redis.call('GETRANGE', KEYS[key_index], '0', '7')
  if stamp == expected_stamp or (stamp == '' and expected_stamp == zero_stamp) then
    apply_staged_keys(key_index, key_index + unit_key_count - 1)
  else
    conflicts[#conflicts + 1] = unit
    delete_staged_keys(key_index, key_index + unit_key_count - 1)
    if length > 0 then
      redis.call('APPEND', entry_key, struct.pack('<I4I4', offset, offset + length))
    end
  end
  key_index = key_index + unit_key_count
  offset = offset + length
end

if offset > 0 then redis.call('SADD', outbox_key, commit.outbox_name) end
redis.call('HSET', metadata_key, 'last_commit', commit.outbox_name)
for key, value in pairs(commit.set_values) do redis.call('HSET', metadata_key, key, value) end
for key, value in pairs(commit.increments) do redis.call('HINCRBY', metadata_key, key, value) end
for key, increments in pairs(commit.unit_increments) do
  for _, unit in ipairs(conflicts) do increments[unit + 1] = 0 end
  local total = 0
  for _, increment in ipairs(increments) do total = total + increment end
  redis.call('HINCRBY', metadata_key, key, total)
end
raise_metadata(commit.raised_values)
if #conflicts == 0 then raise_metadata(commit.checkpoints) end
return {commit_count, conflicts}
