// Parses the URL of a state store in Redis or Valkey.

#ifndef GRUVE_STORE_REDIS_ADDRESS_H_
#define GRUVE_STORE_REDIS_ADDRESS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/base/host_port.h"

namespace gruve {

// The paths of PEM files, any of which may be empty.
struct RedisTlsFiles {
  // Without this, the system's authorities are trusted.
  std::string authorities;
  std::string certificate;
  std::string key;

  bool operator==(const RedisTlsFiles&) const = default;
};

struct RedisAddress {
  // One Redis, some nodes of a cluster, or the sentinels of `service`.
  std::vector<HostPort> servers;
  // The name under which sentinels know the primary. It is empty without sentinels.
  std::string service;
  int database = 0;
  // Either may be empty.
  std::string user;
  std::string password;
  bool uses_tls = false;
  RedisTlsFiles tls_files;

  // Names the store for messages, without the user or the password.
  std::string Describe() const;
};

// Parses redis[s]://[[USER]:PASSWORD@]HOST[:PORT][,...][/DB], and
// redis[s]+sentinel://[[USER]:PASSWORD@]HOST[:PORT][,...]/SERVICE[/DB]. %XX in the user or the
// password is that byte. An error quotes no part of `url`, since any part may be a misplaced
// password.
absl::StatusOr<RedisAddress> ParseRedisAddress(const std::string& url);

}  // namespace gruve

#endif  // GRUVE_STORE_REDIS_ADDRESS_H_
