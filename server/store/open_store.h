// Opens the state store that --state names.

#ifndef GRUVE_STORE_OPEN_STORE_H_
#define GRUVE_STORE_OPEN_STORE_H_

#include <memory>
#include <string>

#include "gruve/store/redis_address.h"
#include "gruve/store/state_store.h"

namespace gruve {

struct StoreOptions {
  // A folder, or a URL as for ParseRedisAddress.
  std::string address;
  // The path of a file that holds Redis's password, if the address does not.
  std::string password_file;
  RedisTlsFiles tls_files;
};

// No error or log line holds the password.
absl::StatusOr<std::unique_ptr<StateStore>> OpenStore(const StoreOptions& options);

}  // namespace gruve

#endif  // GRUVE_STORE_OPEN_STORE_H_
