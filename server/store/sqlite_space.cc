#include "gruve/store/sqlite_space.h"

#include <algorithm>
#include <system_error>

#include "gruve/tensor/status.h"

namespace gruve {
namespace {

struct VolumeUse {
  // The volume's free bytes, minus what the database will need for pages that are only in the log.
  int64_t free;
  int64_t kept_for_log;
};

absl::StatusOr<VolumeUse> MeasureVolume(SqliteDatabase& database,
                                        const std::filesystem::path& file) {
  constexpr int64_t kMaxKeptForLog = 128 << 20;
  GRUVE_ASSIGN_OR_RETURN(const int64_t pages, database.Number("PRAGMA page_count"));
  std::error_code error;
  const auto file_bytes = static_cast<int64_t>(std::filesystem::file_size(file, error));
  const auto volume = error ? std::filesystem::space_info() : std::filesystem::space(file, error);
  if (error) return absl::UnavailableError(Quoted(file.string()) + ": " + error.message());
  // A file system with no size of its own, such as ramfs, reports zeros.
  if (volume.capacity == 0) return VolumeUse{int64_t{1} << 60, 0};
  const int64_t only_in_log = std::max<int64_t>(pages * kSqlitePageBytes - file_bytes, 0);
  return VolumeUse{static_cast<int64_t>(volume.available) - only_in_log,
                   std::min(static_cast<int64_t>(volume.capacity / 8), kMaxKeptForLog)};
}

}  // namespace

absl::StatusOr<SqliteSpace> PrepareSqliteSpace(SqliteDatabase& database,
                                               const std::filesystem::path& file, int64_t wanted) {
  GRUVE_ASSIGN_OR_RETURN(VolumeUse use, MeasureVolume(database, file));
  if (use.free < wanted + use.kept_for_log) {
    // If this fails, the transaction may still fit, and otherwise reports the error.
    database.Run("PRAGMA wal_checkpoint(TRUNCATE)").IgnoreError();
    GRUVE_ASSIGN_OR_RETURN(use, MeasureVolume(database, file));
  }
  GRUVE_ASSIGN_OR_RETURN(const int64_t unused_pages, database.Number("PRAGMA freelist_count"));
  return SqliteSpace{use.free, std::max<int64_t>(use.free - use.kept_for_log, 0) +
                                   unused_pages * kSqlitePageBytes};
}

}  // namespace gruve
