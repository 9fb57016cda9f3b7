// Parses the redis:// URL of a state store.

#ifndef GRUVE_STORE_REDIS_ADDRESS_H_
#define GRUVE_STORE_REDIS_ADDRESS_H_

#include <string>

#include "absl/status/statusor.h"
#include "gruve/base/host_port.h"

namespace gruve {

struct RedisAddress {
  HostPort server;
  int database = 0;
  // Either may be empty.
  std::string user;
  std::string password;

  // Names the server for messages, without the user or the password.
  std::string Describe() const { return "Redis at " + server.ToString(); }
};

// Parses redis://[[USER]:PASSWORD@]HOST[:PORT][/DB], where %XX in the user or the password is that
// byte. An error quotes no part of `url`, since any part may be a misplaced password.
absl::StatusOr<RedisAddress> ParseRedisAddress(const std::string& url);

}  // namespace gruve

#endif  // GRUVE_STORE_REDIS_ADDRESS_H_
