#ifndef GRUVE_STORE_REDIS_CONNECTION_H_
#define GRUVE_STORE_REDIS_CONNECTION_H_

#include <hiredis/hiredis.h>

#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>

#include "gruve/store/redis_address.h"

namespace gruve {

// A command as it is sent, so that a record is copied into it only once.
class RedisCommand {
 public:
  // `words` counts all that will be added.
  explicit RedisCommand(size_t words, size_t expected_bytes = 0);
  static RedisCommand Of(std::initializer_list<std::string_view> words);

  // One word, made of two parts.
  void Add(std::string_view start, std::string_view rest = {});
  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

// A connection that is made again whenever it has failed. For one thread at a time.
class RedisConnection {
 public:
  using Reply = std::unique_ptr<redisReply, void (*)(void*)>;

  explicit RedisConnection(RedisAddress address) : address_(std::move(address)) {}

  // The command may be sent twice. An error is FAILED_PRECONDITION if Redis answered with one that
  // will last, and otherwise UNAVAILABLE.
  absl::StatusOr<Reply> Send(const RedisCommand& command);

 private:
  absl::Status Connect();
  absl::StatusOr<Reply> Exchange(const RedisCommand& command);
  absl::Status Disconnect(absl::StatusCode code, std::string_view why);

  const RedisAddress address_;
  std::unique_ptr<redisContext, void (*)(redisContext*)> context_{nullptr, redisFree};
  // The last failure was that the other end had closed the connection.
  bool was_dropped_ = false;
};

// Empty unless it is a string.
inline std::string_view TextOf(const redisReply& reply) {
  return reply.str == nullptr ? std::string_view() : std::string_view(reply.str, reply.len);
}

}  // namespace gruve

#endif  // GRUVE_STORE_REDIS_CONNECTION_H_
