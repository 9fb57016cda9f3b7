#ifndef GRUVE_STORE_REDIS_ADDRESS_H_
#define GRUVE_STORE_REDIS_ADDRESS_H_

#include <string>

#include "absl/status/statusor.h"

namespace gruve {

struct RedisAddress {
  std::string host;
  int port = 6379;
  int database = 0;
  // Either may be empty.
  std::string user;
  std::string password;

  // Without the user or the password.
  std::string Describe() const;
};

// redis://[[USER]:PASSWORD@]HOST[:PORT][/DB], where %XX in the user or the password is that byte.
// An error quotes no part of `url`, since any part may be a misplaced password.
absl::StatusOr<RedisAddress> ParseRedisAddress(const std::string& url);

}  // namespace gruve

#endif  // GRUVE_STORE_REDIS_ADDRESS_H_
