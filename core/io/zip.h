// Reading and writing of zip archives in memory.

#ifndef GRUVE_IO_ZIP_H_
#define GRUVE_IO_ZIP_H_

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

struct zip;

namespace gruve {

bool IsZip(std::string_view bytes);

// Reads stored and deflated entries, including zip64. Not thread-safe.
class ZipReader {
 public:
  static constexpr int64_t kMaxEntries = 65536;
  // Entries may inflate, in all, to kMaxInflation times the archive's size or to kMinInflatedLimit,
  // whichever is more, and never past kMaxBytes.
  static constexpr int64_t kMaxInflation = 200;
  static constexpr int64_t kMinInflatedLimit = int64_t{256} << 20;
  static constexpr int64_t kMaxBytes = (int64_t{1} << 31) - 1;

  // Checks the limits before anything is inflated, and that no name appears twice. `bytes` must
  // outlive the result.
  static absl::StatusOr<ZipReader> Open(std::string_view bytes);

  // Returns the names of the entries in the archive's order, without folders.
  const std::vector<std::string>& names() const { return names_; }
  bool Has(std::string_view name) const;

  // Returns an entry's content, checked against its size and checksum. Errors name the entry.
  absl::StatusOr<std::string> Read(std::string_view name, int64_t max_bytes = kMaxBytes);

 private:
  ZipReader() = default;

  std::unique_ptr<zip, void (*)(zip*)> archive_{nullptr, nullptr};
  std::vector<std::string> names_;
};

struct ZipEntry {
  std::string name;
  std::string content;
};

// Returns an uncompressed archive of `entries`. Equal entries give equal bytes.
absl::StatusOr<std::string> ToZip(std::span<const ZipEntry> entries);

}  // namespace gruve

#endif  // GRUVE_IO_ZIP_H_
