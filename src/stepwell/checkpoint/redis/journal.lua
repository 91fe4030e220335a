-- The storage primitives on Redis. Each call of this script is atomic.
--
-- Under the prefix there are:
--   threads              a hash from thread id to the thread's row, in MessagePack
--   records:<id>         a thread's records, each "<ns>\0<seq><rest>", in a sorted set
--   by:<order>:<group>   the threads of a group, as "<thread id>" or "<time><thread id>"
--   ends                 when each thread with a TTL is to be deleted
--   shapes               a hash from a key to the shape of a graph
-- All the sorted sets but `ends` have the score 0 throughout, and so are ordered by their bytes.
--
-- A row and its records lie in different keys, and the row counts the records. So the loss of
-- either to eviction shows.

local verb, prefix, ttl, lease, given = unpack(cmsgpack.unpack(ARGV[1]))
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6
local LOST = -1

local function records(id) return prefix .. 'records:' .. id end
local function entry(time, id) return struct.pack('>d', math.max(time, 0)) .. id end

-- Where a row stands in each of the orders that threads are listed in.
local function places(row)
  local id = row.thread_id
  local due = row.due and entry(row.due, id)
  return {thread_id = id, updated_at = entry(row.updated_at, id), due = due}
end

-- The entry of a row in each index that holds it.
local function entries(row)
  local groups, found = {'all', 'status:' .. row.status, 'graph:' .. row.graph}, {}
  if row.owner ~= '' then groups[4] = 'held' end
  for _, label in pairs(row.labels) do groups[#groups + 1] = 'label:' .. label end
  for order, place in pairs(places(row)) do
    for _, group in ipairs(groups) do found[order .. ':' .. group] = place end
  end
  return found
end

local function reindex(old, new)
  for name, member in pairs(old) do
    if new[name] ~= member then redis.call('ZREM', prefix .. 'by:' .. name, member) end
  end
  for name, member in pairs(new) do
    if old[name] ~= member then redis.call('ZADD', prefix .. 'by:' .. name, 0, member) end
  end
end

local function drop(id, indexed)
  reindex(indexed, {})
  redis.call('HDEL', prefix .. 'threads', id)
  redis.call('ZREM', prefix .. 'ends', id)
  redis.call('UNLINK', records(id))
end

local function save(row)
  -- A thread keeps its TTL under a saver that has none, such as the command line's.
  if ttl > 0 then row.ttl = ttl end
  if row.ttl then
    row.ends = now + row.ttl + (row.owner == '' and 0 or lease)
    redis.call('ZADD', prefix .. 'ends', row.ends, row.thread_id)
    redis.call('PEXPIREAT', records(row.thread_id), string.format('%.0f', row.ends * 1000 + 1000))
  end
  redis.call('HSET', prefix .. 'threads', row.thread_id, cmsgpack.pack(row))
end

local function fresh(id, epoch)
  return {thread_id = id, epoch = epoch, seq = 0, sealed = 0, count = 0, status = '', graph = '',
    labels = {}, owner = '', expires = 0, created_at = now, updated_at = now}
end

local function load(id)
  local packed = redis.call('HGET', prefix .. 'threads', id)
  if not packed then
    if redis.call('EXISTS', records(id)) == 0 then return nil end
    local row = fresh(id, '')
    row.seq, row.count = 1, LOST
    return row
  end
  local row = cmsgpack.unpack(packed)
  if not row.ends or row.ends > now then return row end
  drop(id, entries(row))
end

local function is_whole(row) return redis.call('ZCARD', records(row.thread_id)) == row.count end

local function held(id, owner)
  local row = load(id)
  return row and row.owner == owner and row
end

local function shown(row)
  row.lapsed = row.owner ~= '' and row.expires < now
  -- No head in a cache has this epoch, so the thread is read, and the loss is reported.
  if not is_whole(row) then row.epoch = 'lost' end
  return cmsgpack.pack(row)
end

local taken = 1
local function store(id, count)
  for _ = 1, count do
    taken = taken + 1
    redis.call('ZADD', records(id), 0, ARGV[taken])
  end
end

local verbs = {}

function verbs.claim()
  local due = redis.call('ZRANGEBYSCORE', prefix .. 'ends', 0, now, 'LIMIT', 0, 10 + #given)
  for _, id in ipairs(due) do
    if not load(id) then redis.call('ZREM', prefix .. 'ends', id) end
  end
  local rows = {}
  for i, claim in ipairs(given) do
    local row = load(claim.thread_id)
    local indexed = row and entries(row) or {}
    row = row or fresh(claim.thread_id, claim.owner)
    local is_free = row.owner == '' or row.owner == claim.owner
    if is_free or row.owner == claim.replaces or row.expires < now then
      if not is_free then row.status = 'crashed' end
      row.owner, row.expires = claim.owner, now + lease
      save(row)
      reindex(indexed, entries(row))
    end
    rows[i] = shown(row)
  end
  return rows
end

function verbs.renew()
  for _, claim in ipairs(given) do
    local row = held(claim.thread_id, claim.owner)
    if row then
      row.expires = now + lease
      save(row)
    end
  end
end

local function release(row, ending, labels)
  local indexed = entries(row)
  row.owner, row.sealed = '', ending.sealed
  if ending.status then
    row.status, row.graph, row.due, row.updated_at = ending.status, ending.graph, ending.due, now
    for name, label in pairs(labels) do row.labels[name] = label end
  end
  if row.seq == 0 and row.status == '' then return drop(row.thread_id, indexed) end
  save(row)
  reindex(indexed, entries(row))
end

local function append(item)
  local row = held(item.thread_id, item.owner)
  if not row then return 0 end
  if item.count > 0 then
    if not is_whole(row) then return LOST end
    -- A failover may have lost records. A whole thread may have been pruned, so starts anywhere.
    local is_whole_thread = row.seq == 0 and item.release and item.release.status
    if row.seq ~= item.first - 1 and not is_whole_thread then return 0 end
    store(item.thread_id, item.count)
    row.seq, row.count = item.last, row.count + item.count
  end
  if item.release then release(row, item.release, item.labels) else save(row) end
  return 1
end

function verbs.append()
  local outcomes = {}
  for i, item in ipairs(given) do
    local after = taken + item.count
    outcomes[i] = append(item)
    taken = after
  end
  return outcomes
end

function verbs.rewrite()
  local row = held(given.thread_id, given.owner)
  if not row then return 0 end
  local indexed = entries(row)
  row.epoch, row.sealed, row.count = given.epoch, given.sealed, given.count
  row.seq = math.max(row.seq, given.last)
  row.labels = given.labels
  -- A full server refuses a script's first write or none, and it never refuses a deletion.
  redis.call('UNLINK', records(row.thread_id))
  store(row.thread_id, given.count)
  save(row)
  reindex(indexed, entries(row))
  return 1
end

function verbs.delete()
  local row = held(given.thread_id, given.owner)
  if row then drop(row.thread_id, entries(row)) end
  return row and 1 or 0
end

function verbs.thread()
  local row = load(given.thread_id)
  if row and row.ttl and given.refresh then save(row) end
  return row and shown(row) or false
end

function verbs.read()
  local row = load(given.thread_id)
  if row and not is_whole(row) then return LOST end
  return redis.call(given.command, records(given.thread_id), ARGV[2], ARGV[3],
    'LIMIT', 0, given.limit)
end

function verbs.namespaces()
  local row, names, from = load(given.thread_id), {}, '-'
  if row and not is_whole(row) then return LOST end
  while true do
    local member = redis.call('ZRANGEBYLEX', records(given.thread_id), from, '+', 'LIMIT', 0, 1)[1]
    if not member then return names end
    names[#names + 1] = member:sub(1, member:find('\0', 1, true) - 1)
    from = '[' .. names[#names] .. '\1'
  end
end

function verbs.put_shape() return redis.call('HSET', prefix .. 'shapes', given, ARGV[2]) end

function verbs.shape() return redis.call('HGET', prefix .. 'shapes', given) end

-- Looks at a bounded stretch of the shortest index, so that other clients do not wait long.
-- Returns where to go on, if anywhere, and the rows that are in all the indexes.
function verbs.threads()
  local keys, sizes = {}, {}
  for i, name in ipairs(given.groups) do
    keys[i] = prefix .. 'by:' .. given.order .. ':' .. name
    sizes[keys[i]] = redis.call('ZCARD', keys[i])
  end
  table.sort(keys, function(a, b) return sizes[a] < sizes[b] end)
  local members = redis.call(given.command, keys[1], ARGV[2], ARGV[3], 'LIMIT', 0, given.stretch)
  local found = {#members == given.stretch and members[#members]}
  for _, member in ipairs(members) do
    local is_wanted = true
    for i = 2, #keys do is_wanted = is_wanted and redis.call('ZSCORE', keys[i], member) end
    local row = is_wanted and load(given.order == 'thread_id' and member or member:sub(9))
    -- A row that was evicted has left its entries behind.
    if row and places(row)[given.order] == member then found[#found + 1] = shown(row) end
    if #found > given.limit then
      found[1] = member
      break
    end
  end
  return found
end

return verbs[verb]()
