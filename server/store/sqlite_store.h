#ifndef GRUVE_STORE_SQLITE_STORE_H_
#define GRUVE_STORE_SQLITE_STORE_H_

#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>

#include "gruve/store/state_store.h"

namespace gruve {

using WallClock = std::function<std::chrono::system_clock::time_point()>;

// The store in `folder`, which is made if need be, and which only one may have open at a time.
absl::StatusOr<std::unique_ptr<StateStore>> OpenSqliteStore(
    const std::filesystem::path& folder, WallClock clock = std::chrono::system_clock::now);

}  // namespace gruve

#endif  // GRUVE_STORE_SQLITE_STORE_H_
