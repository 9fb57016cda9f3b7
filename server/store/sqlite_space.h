// Keeps a SQLite database from filling its volume. Every change goes to the write-ahead log first,
// so on a full volume even a delete fails.

#ifndef GRUVE_STORE_SQLITE_SPACE_H_
#define GRUVE_STORE_SQLITE_SPACE_H_

#include <cstdint>
#include <filesystem>

#include "absl/status/statusor.h"
#include "gruve/store/sqlite_database.h"

namespace gruve {

inline constexpr int64_t kSqlitePageBytes = 8192;

// What the next transaction may use, in bytes.
struct SqliteSpace {
  // For its log and the growth of the database together.
  int64_t free = 0;
  // For new data. This counts the database's unused pages, and leaves an eighth of the volume, or
  // 128 MiB if that is less, for the log.
  int64_t for_growth = 0;
};

// Measures the space of the database in `file`. If a transaction that needs `wanted` bytes would
// leave little of it, this first empties the log into the database.
absl::StatusOr<SqliteSpace> PrepareSqliteSpace(SqliteDatabase& database,
                                               const std::filesystem::path& file, int64_t wanted);

}  // namespace gruve

#endif  // GRUVE_STORE_SQLITE_SPACE_H_
