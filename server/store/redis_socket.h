// A blocking TCP connection to one Redis server, with or without TLS.

#ifndef GRUVE_STORE_REDIS_SOCKET_H_
#define GRUVE_STORE_REDIS_SOCKET_H_

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "gruve/store/redis_address.h"

namespace gruve {

// A call fails with DEADLINE_EXCEEDED once the server has been silent for two seconds, and with
// UNAVAILABLE if the connection fails. Not thread-safe.
class RedisSocket {
 public:
  // Connects to `server` at the first of its numeric `addresses` that answers. With TLS, its
  // certificate must name it, or one of `store.servers`: clusters and sentinels announce their
  // nodes by number, while a managed store's certificate has only names. A failed handshake gives
  // FAILED_PRECONDITION.
  static absl::StatusOr<std::unique_ptr<RedisSocket>> Connect(
      const HostPort& server, std::span<const std::string> addresses, const RedisAddress& store);
  virtual ~RedisSocket() = default;

  virtual absl::Status Write(std::string_view bytes) = 0;
  // Returns at least one byte. The result is valid until the next call.
  virtual absl::StatusOr<std::string_view> Read() = 0;
};

// Fails if the files cannot be used. They are read again for each connection, so they can be
// renewed in place.
absl::Status CheckRedisTlsFiles(const RedisTlsFiles& files);

}  // namespace gruve

#endif  // GRUVE_STORE_REDIS_SOCKET_H_
