-- Adds to the counters that processes share, and grants each request for which they all stay within
-- their ceilings. The caller works those out, so this knows nothing of limits. `message.rs` describes
-- the question in ARGV[1] and the reply.
local question = cjson.decode(ARGV[1])
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6

local records, is_known = {}, true
for i, key in ipairs(KEYS) do
  local stored = not question.replace and redis.call('GET', key)
  local record = stored and cjson.decode(stored)
    or { created = time[1] .. '.' .. time[2], version = 0, read_at = 0, totals = {}, logs = {}, processes = {} }
  record.is_new = not stored
  for _, log in pairs(record.logs) do
    for expiry in pairs(log) do
      if tonumber(expiry) <= now then log[expiry] = nil end
    end
  end
  local asked = question.records[i]
  if asked.note ~= cjson.null and asked.version == record.version then
    record.note, record.version = asked.note, record.version + 1
  end
  if asked.readings ~= cjson.null and asked.read_at > record.read_at then
    record.readings, record.read_at = asked.readings, asked.read_at
  end
  is_known = is_known and asked.created == record.created
  records[i] = record
end

local function add(entries)
  for _, entry in ipairs(entries) do
    local record = records[entry.record + 1]
    record.totals[entry.counter] = (record.totals[entry.counter] or 0) + entry.amount
    if entry.expiry ~= cjson.null then
      local log = record.logs[entry.counter] or {}
      log[entry.expiry] = (log[entry.expiry] or 0) + entry.amount
      record.logs[entry.counter] = log
    end
  end
end

local function fits(entries)
  for _, entry in ipairs(entries) do
    local total = records[entry.record + 1].totals[entry.counter] or 0
    if entry.ceiling ~= cjson.null and total > entry.ceiling then return false end
  end
  return true
end

local processes, count, in_flight = records[1].processes, 1, question.in_flight
processes[question.process] = nil
for process, lease in pairs(processes) do
  if lease[2] <= now then
    processes[process] = nil
  else
    count, in_flight = count + 1, in_flight + lease[1]
  end
end

add(question.sent)
local granted = 0
for _, request in ipairs(question.requests) do
  local is_full = request.max_in_flight ~= cjson.null and in_flight + granted >= request.max_in_flight
  if not is_known or is_full or not fits(request.entries) then break end
  add(request.entries)
  granted = granted + 1
end
if count <= question.max_processes then
  processes[question.process] = { question.in_flight + granted, now + question.lease }
end

for i, key in ipairs(KEYS) do
  local keep = question.records[i].keep
  records[i].keep_until = math.max(records[i].keep_until or 0, now + keep)
  redis.call('SET', key, cjson.encode(records[i]), 'EX', math.ceil(records[i].keep_until - now))
  records[i].processes = nil
end
return cjson.encode({ now = now, granted = granted, processes = count, records = records })
