#ifndef GRUVE_STORE_REDIS_STORE_H_
#define GRUVE_STORE_REDIS_STORE_H_

#include <memory>

#include "gruve/store/redis_address.h"
#include "gruve/store/state_store.h"

namespace gruve {

// A store in Redis or Valkey, which must answer within a few seconds. It logs a warning if that is
// set up to lose data.
absl::StatusOr<std::unique_ptr<StateStore>> OpenRedisStore(const RedisAddress& address);

}  // namespace gruve

#endif  // GRUVE_STORE_REDIS_STORE_H_
