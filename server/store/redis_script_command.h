#ifndef GRUVE_STORE_REDIS_SCRIPT_COMMAND_H_
#define GRUVE_STORE_REDIS_SCRIPT_COMMAND_H_

#include <initializer_list>
#include <string>
#include <string_view>

#include "gruve/store/redis_connection.h"
#include "gruve/store/redis_scripts.h"

namespace gruve {

// Starts an EVAL. `words` counts the keys and the arguments, which the caller adds.
inline RedisCommand ScriptCommand(std::string_view script, size_t keys, size_t words,
                                  size_t bytes = 0) {
  RedisCommand command(3 + words, sizeof(kRedisScriptStart) + script.size() + 100 + bytes);
  command.Add("EVAL");
  command.Add(kRedisScriptStart, script);
  command.Add(std::to_string(keys));
  return command;
}

// Builds an EVAL of a script with one key, which is the first of `words`.
inline RedisCommand ScriptCommand(std::string_view script,
                                  std::initializer_list<std::string_view> words) {
  RedisCommand command = ScriptCommand(script, /*keys=*/1, words.size());
  for (const std::string_view word : words) command.Add(word);
  return command;
}

inline absl::Status StrangeRedisReply() {
  return absl::UnavailableError("Redis's reply has an unexpected form");
}

}  // namespace gruve

#endif  // GRUVE_STORE_REDIS_SCRIPT_COMMAND_H_
