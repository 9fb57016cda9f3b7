// A blocking connection to Redis, over hiredis.

#ifndef GRUVE_STORE_REDIS_CONNECTION_H_
#define GRUVE_STORE_REDIS_CONNECTION_H_

#include <hiredis/hiredis.h>

#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>

#include "gruve/store/redis_address.h"

namespace gruve {

// A command in Redis's wire format. Building it directly copies each record only once.
class RedisCommand {
 public:
  // `words` is the number of times that Add will be called.
  explicit RedisCommand(size_t words, size_t expected_bytes = 0);
  static RedisCommand Of(std::initializer_list<std::string_view> words);

  // Appends one word, which is `start` followed by `rest`.
  void Add(std::string_view start, std::string_view rest = {});
  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

// Reconnects after any failure. Not thread-safe.
class RedisConnection {
 public:
  using Reply = std::unique_ptr<redisReply, void (*)(void*)>;

  explicit RedisConnection(RedisAddress address) : address_(std::move(address)) {}

  // If Redis has closed the connection, this reconnects and sends the command a second time, so the
  // command must be idempotent. Returns FAILED_PRECONDITION if Redis answers with a lasting error,
  // and UNAVAILABLE for any other failure.
  absl::StatusOr<Reply> Send(const RedisCommand& command);

 private:
  absl::Status Connect();
  absl::StatusOr<Reply> Exchange(const RedisCommand& command);
  absl::Status Disconnect(absl::StatusCode code, std::string_view why);

  const RedisAddress address_;
  std::unique_ptr<redisContext, void (*)(redisContext*)> context_{nullptr, redisFree};
  // Whether the last failure was that Redis closed the connection.
  bool was_dropped_ = false;
};

// Returns an empty view unless the reply is a string.
inline std::string_view TextOf(const redisReply& reply) {
  return reply.str == nullptr ? std::string_view() : std::string_view(reply.str, reply.len);
}

}  // namespace gruve

#endif  // GRUVE_STORE_REDIS_CONNECTION_H_
