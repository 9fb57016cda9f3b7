// Redis's protocol on a connection to one server. hiredis parses the replies.

#ifndef GRUVE_STORE_REDIS_CONNECTION_H_
#define GRUVE_STORE_REDIS_CONNECTION_H_

#include <hiredis/hiredis.h>

#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>

#include "gruve/store/name_lookup.h"
#include "gruve/store/redis_socket.h"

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

using RedisReply = std::unique_ptr<redisReply, void (*)(void*)>;

// Several commands may be written before their replies are read. After a failure the connection is
// closed, and the next Write opens it again. Not thread-safe.
class RedisConnection {
 public:
  enum class Role : uint8_t { kData, kSentinel };

  // `store` must outlive it.
  RedisConnection(HostPort server, Role role, const RedisAddress& store)
      : server_(std::move(server)), role_(role), store_(store), lookup_(server_.host) {}

  const HostPort& server() const { return server_; }
  bool is_open() const { return socket_ != nullptr; }

  // These fail with DEADLINE_EXCEEDED or UNAVAILABLE as a RedisSocket does, and with
  // FAILED_PRECONDITION if the server refuses the connection. A reply may itself be an error.
  absl::Status Write(const RedisCommand& command);
  absl::StatusOr<RedisReply> Read();
  // Writes and reads. A reply that is an error is returned as by Fail.
  absl::StatusOr<RedisReply> Ask(const RedisCommand& command);

  // Closes the connection, since a new one may reach another server, as after a failover. Returns
  // the error reply as UNAVAILABLE if it will pass by itself, and otherwise FAILED_PRECONDITION.
  absl::Status Fail(const redisReply& error);
  void Close() { socket_.reset(); }

 private:
  absl::Status Open();
  absl::Status CloseWith(const absl::Status& why);

  const HostPort server_;
  const Role role_;
  const RedisAddress& store_;
  NameLookup lookup_;
  std::unique_ptr<RedisSocket> socket_;
  std::unique_ptr<redisReader, void (*)(redisReader*)> reader_{nullptr, redisReaderFree};
};

inline bool IsRedisArray(const redisReply& reply, size_t size) {
  return reply.type == REDIS_REPLY_ARRAY && reply.elements == size;
}

// Returns nothing unless the reply is an array.
inline std::span<redisReply*> ElementsOf(const redisReply& reply) {
  return {reply.element, reply.elements};
}

// Returns an empty view unless the reply is a string.
inline std::string_view TextOf(const redisReply& reply) {
  return reply.str == nullptr ? std::string_view() : std::string_view(reply.str, reply.len);
}

}  // namespace gruve

#endif  // GRUVE_STORE_REDIS_CONNECTION_H_
