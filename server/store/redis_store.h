// The state store in Redis or Valkey, which replicas can share.

#ifndef GRUVE_STORE_REDIS_STORE_H_
#define GRUVE_STORE_REDIS_STORE_H_

#include <memory>

#include "gruve/store/redis_address.h"
#include "gruve/store/state_store.h"

namespace gruve {

// Fails unless Redis answers within a few seconds. Logs a warning if its settings can lose data.
absl::StatusOr<std::unique_ptr<StateStore>> OpenRedisStore(const RedisAddress& address);

}  // namespace gruve

#endif  // GRUVE_STORE_REDIS_STORE_H_
