// The state store in a local folder, for a single server.

#ifndef GRUVE_STORE_SQLITE_STORE_H_
#define GRUVE_STORE_SQLITE_STORE_H_

#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>

#include "gruve/store/state_store.h"

namespace gruve {

using WallClock = std::function<std::chrono::system_clock::time_point()>;

// Creates `folder` if it is missing. Fails if another process has the store open.
absl::StatusOr<std::unique_ptr<StateStore>> OpenSqliteStore(
    const std::filesystem::path& folder, WallClock clock = std::chrono::system_clock::now);

}  // namespace gruve

#endif  // GRUVE_STORE_SQLITE_STORE_H_
