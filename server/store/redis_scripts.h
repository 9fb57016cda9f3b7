// What the Redis store runs inside Redis, so that each check and its write are one atomic act.
//
// An entry is a string with a time to live. It starts with a letter (R for a record, C for closed,
// X for expired), the epoch in 16 hexadecimal digits, and the serial in 16 decimal ones. KEYS[1] is
// a sorted set of the keys that have records, by which they are listed and counted.

#ifndef GRUVE_STORE_REDIS_SCRIPTS_H_
#define GRUVE_STORE_REDIS_SCRIPTS_H_

namespace gruve {

inline constexpr int kRedisHeaderBytes = 33;

// Each further key has three arguments: a verb, an entry, and its lifetime or the held epoch. Its
// result is a StoreOperation::Outcome or, for a record that was taken, its lifetime and entry.
inline constexpr char kRedisApplyScript[] = R"lua(
local DONE, REFUSED, HELD, MISSING, CLOSED, EXPIRED = 0, 1, 2, 3, 4, 5
local call, pcall, sub = redis.call, redis.pcall, string.sub
local keys, arguments, index, results = KEYS, ARGV, KEYS[1], {}
for i = 1, #keys - 1 do
  local key, verb = keys[i + 1], arguments[3 * i - 2]
  local entry, extra = arguments[3 * i - 1], arguments[3 * i]
  local head = pcall('GETRANGE', key, '0', '32')
  if head.err then
    if not string.find(head.err, 'WRONGTYPE') then return head end
    head = ''
  end
  local state, epoch = sub(head, 1, 1), sub(head, 2, 17)
  local own = epoch == sub(entry, 2, 17)
  local vacant = head == '' or state == 'C' or state == 'X'
  local result = DONE
  if verb == 'take' then
    if head == '' then result = MISSING
    elseif epoch == extra then result = HELD
    else
      call('SETRANGE', key, '1', sub(entry, 2))
      if vacant then result = state == 'C' and CLOSED or EXPIRED
      else result = {call('PTTL', key), call('GET', key)} end
    end
  elseif not (own or head == '' or (vacant and (verb == 'create' or verb == 'look'))) then
    result = REFUSED
  elseif verb == 'erase' then
    call('DEL', key)
    call('ZREM', index, key)
  elseif verb ~= 'look' and
      not (own and (tonumber(sub(head, 18)) or 0) >= tonumber(sub(entry, 18, 33))) then
    -- A full Redis lets a script that has removed something go on, so a close can make room.
    if verb == 'end' and not vacant then call('ZREM', index, key) end
    call('SET', key, entry, 'PX', extra)
    if verb ~= 'end' and vacant then call('ZADD', index, '0', key) end
  end
  results[i] = result
end
return results
)lua";

// The arguments are two bounds, a count, and the last byte wanted. It gives each key, its lifetime,
// and the start of its entry, which is empty if that has expired.
inline constexpr char kRedisListScript[] = R"lua(
local results = {}
local keys = redis.call('ZRANGEBYLEX', KEYS[1], ARGV[1], ARGV[2], 'LIMIT', '0', ARGV[3])
for i, key in ipairs(keys) do
  local head = redis.pcall('GETRANGE', key, '0', ARGV[4])
  results[i] = {key, redis.call('PTTL', key), head.err and '' or head}
end
return results
)lua";

// Drops expired keys from a window of the set, given by a lower bound and a count. It gives the
// size of the set, how many it dropped, and the window's last key, or nothing at the set's end.
inline constexpr char kRedisTidyScript[] = R"lua(
local keys = redis.call('ZRANGEBYLEX', KEYS[1], ARGV[1], '+', 'LIMIT', '0', ARGV[2])
local dropped = 0
if #keys > 0 and redis.call('EXISTS', unpack(keys)) < #keys then
  for _, key in ipairs(keys) do
    if redis.call('EXISTS', key) == 0 then dropped = dropped + redis.call('ZREM', KEYS[1], key) end
  end
end
return {redis.call('ZCARD', KEYS[1]), dropped, keys[tonumber(ARGV[2])] or ''}
)lua";

}  // namespace gruve

#endif  // GRUVE_STORE_REDIS_SCRIPTS_H_
