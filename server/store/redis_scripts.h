// The Lua scripts of the Redis store. A script is atomic, so no other server can write between a
// check of an epoch and the write that depends on it. Each touches only the keys that it is given.
//
// An entry is a string with a time to live. It starts with a letter, the era in 2 hexadecimal
// digits, the epoch in 14, and the serial in 16 decimal digits. The letter is C for a session that
// was closed, X for one that expired, and R for a record. A new record that replaced a tombstone
// has that tombstone's letter in lower case until it is written again, so that kErase can put it
// back.
//
// An era is a stretch of time in which Redis has lost no write. An entry has the era in which its
// history began, or ff if it had to be written again after it went missing.

#ifndef GRUVE_STORE_REDIS_SCRIPTS_H_
#define GRUVE_STORE_REDIS_SCRIPTS_H_

namespace gruve {

inline constexpr int kRedisHeaderBytes = 33;

// Every script starts with this. A Redis replica would answer reads from old data, or from none.
inline constexpr char kRedisScriptStart[] = R"lua(
local call, pcall, sub, match = redis.call, redis.pcall, string.sub, string.match
local replication = call('INFO', 'replication')
if not match(replication, 'role:master') then
  return redis.error_reply('READONLY it is a replica, but the state store must be the primary')
end
)lua";

// KEYS[1] is a sorted set of the keys that have records, by which they are listed and counted.
// KEYS[2] holds the current era, with the run id, sync setting and replication id last seen.
//
// Each further key has four arguments: a verb, an entry, its lifetime or the held epoch, and a
// StoreOperation::History. Its result is a StoreOperation::Outcome or, for a record that was read,
// its lifetime and entry. The last argument is 1 if appendfsync is known to be always, or else 0.
inline constexpr char kRedisApplyScript[] = R"lua(
local DONE, REFUSED, HELD, MISSING, CLOSED, EXPIRED, FULL, MAY_BE_LOST = 0, 1, 2, 3, 4, 5, 6, 7
local BEGINS, MUST_BE_WHOLE = '1', '2'
local keys, arguments, index, results = KEYS, ARGV, KEYS[1], {}

-- A full Redis refuses a script's first write if that could take memory, and allows all later
-- ones. Two writes of nothing therefore show whether it is full, and then let closes through.
local probe = pcall('SETRANGE', keys[2], '0', '')
local full = type(probe) == 'table'
if full then
  if not match(probe.err, 'OOM') then return probe end
  call('ZREM', index, '')
end

-- Writes may have been lost if a replica was promoted, or if Redis restarted and did not read an
-- append-only file to which each write had been synced.
local run = match(call('INFO', 'server'), 'run_id:(%x+)') or '0'
local logged = match(call('INFO', 'persistence'), 'aof_enabled:1')
local synced = logged and arguments[#arguments] or '0'
local former = match(replication, 'master_replid2:(%x+)') or '0'
local noted = call('GET', keys[2]) or ''
local era, noted_run, was_synced, noted_former = match(noted, '^(%x%x) (%x+) (%d) (%x+)$')
if not era then
  era = '00'
elseif (former ~= noted_former and match(former, '[^0]')) or
    (run ~= noted_run and not (logged and was_synced == '1')) then
  era = string.format('%02x', (tonumber(era, 16) + 1) % 255)
end
local note = table.concat({era, run, synced, former}, ' ')
if note ~= noted then call('SET', keys[2], note) end

-- Lua's numbers are doubles, so an epoch is added in two halves of 28 bits.
local function add_epochs(a, b)
  local function half(text, first) return tonumber(sub(text, first, first + 6), 16) or 0 end
  local low = half(a, 8) + half(b, 8)
  local high = half(a, 1) + half(b, 1) + math.floor(low / 2^28)
  return string.format('%07x%07x', high % 2^28, low % 2^28)
end

for i = 1, #keys - 2 do
  local key, verb, entry = keys[i + 2], arguments[4 * i - 3], arguments[4 * i - 2]
  local extra, history = arguments[4 * i - 1], arguments[4 * i]
  local head = pcall('GETRANGE', key, '0', '32')
  if head.err then
    if not match(head.err, 'WRONGTYPE') then return head end
    head = ''
  end
  local state, epoch = sub(head, 1, 1), sub(head, 4, 17)
  local entry_era = head == '' and 'ff' or sub(head, 2, 3)
  local own = epoch == sub(entry, 4, 17)
  local vacant = head == '' or state == 'C' or state == 'X'
  local result = DONE
  if verb == 'take' or verb == 'read' then
    if head == '' then result = MISSING
    elseif epoch == extra then result = HELD
    else
      if verb == 'take' or vacant then
        call('SETRANGE', key, '3', add_epochs(epoch, sub(entry, 4, 17)) .. sub(entry, 18))
      end
      if vacant then result = state == 'C' and CLOSED or EXPIRED
      else result = {call('PTTL', key), call('GET', key)} end
    end
  elseif not (own or head == '' or (vacant and (verb == 'create' or verb == 'look'))) then
    result = REFUSED
  elseif verb == 'erase' then
    call('ZREM', index, key)
    if state == 'c' or state == 'x' then
      call('SET', key, string.upper(state) .. sub(entry, 2), 'PX', extra)
    elseif not vacant then
      call('DEL', key)
    end
  elseif verb ~= 'look' and
      not (own and (tonumber(sub(head, 18)) or 0) >= tonumber(sub(entry, 18, 33))) then
    if history == MUST_BE_WHOLE and entry_era ~= era then result = MAY_BE_LOST
    elseif full and verb ~= 'end' then result = FULL
    else
      if verb ~= 'end' and vacant then call('ZADD', index, '0', key) end
      call('SET', key, entry, 'PX', extra)
      if history == BEGINS then entry_era = era end
      if entry_era ~= '00' then call('SETRANGE', key, '1', entry_era) end
      if verb == 'create' and vacant and head ~= '' then
        call('SETRANGE', key, '0', string.lower(state))
      end
      if verb == 'end' then call('ZREM', index, key) end
    end
  end
  results[i] = result
end
return results
)lua";

// The arguments are two bounds and a count. It gives the size of the set KEYS[1], and its first
// keys between the bounds.
inline constexpr char kRedisIndexWindowScript[] = R"lua(
return {call('ZCARD', KEYS[1]), call('ZRANGEBYLEX', KEYS[1], ARGV[1], ARGV[2], 'LIMIT', '0', ARGV[3])}
)lua";

// Gives each key's lifetime, and its entry up to byte ARGV[1], which is empty if it has expired.
inline constexpr char kRedisHeadsScript[] = R"lua(
local results = {}
for i, key in ipairs(KEYS) do
  local head = pcall('GETRANGE', key, '0', ARGV[1])
  results[i] = {call('PTTL', key), head.err and '' or head}
end
return results
)lua";

// Drops those of the further keys that have expired from the set KEYS[1], and gives their number.
inline constexpr char kRedisPruneIndexScript[] = R"lua(
local dropped = 0
if call('EXISTS', unpack(KEYS, 2)) < #KEYS - 1 then
  for i = 2, #KEYS do
    if call('EXISTS', KEYS[i]) == 0 then dropped = dropped + call('ZREM', KEYS[1], KEYS[i]) end
  end
end
return dropped
)lua";

// Makes the archive KEYS[1] last for at least ARGV[1] milliseconds, and sets it to ARGV[2] if that
// is given. It gives 0 if there is no archive to renew, or no room, and otherwise 1.
inline constexpr char kRedisKeepArchiveScript[] = R"lua(
local left = call('PTTL', KEYS[1])
local lifetime = left < tonumber(ARGV[1]) and ARGV[1] or string.format('%d', left)
if not ARGV[2] then
  if left ~= -2 and lifetime == ARGV[1] then call('PEXPIRE', KEYS[1], lifetime) end
  return left == -2 and 0 or 1
end
local put = pcall('SET', KEYS[1], ARGV[2], 'PX', lifetime)
if not put.err then return 1 end
return match(put.err, 'OOM') and 0 or put
)lua";

}  // namespace gruve

#endif  // GRUVE_STORE_REDIS_SCRIPTS_H_
