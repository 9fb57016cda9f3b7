#include "gruve/repository/served_parts.h"

#include <algorithm>
#include <fstream>

#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// Returns the long runs of zero bytes, and any run that ends the file.
std::vector<ByteRange> FindZeroRuns(const std::filesystem::path& path) {
  constexpr int64_t kMinRunBytes = 64;
  std::vector<ByteRange> runs;
  ByteRange run;
  std::ifstream file(path, std::ios::binary);
  std::string block(1 << 16, '\0');
  while (file.good()) {
    file.read(block.data(), std::ssize(block));
    for (const char byte : std::string_view(block.data(), file.gcount())) {
      if (byte != 0 && run.end - run.begin >= kMinRunBytes) runs.push_back(run);
      ++run.end;
      if (byte != 0) run.begin = run.end;
    }
  }
  if (run.end > run.begin) runs.push_back(run);
  return runs;
}

}  // namespace

void ServedParts::Record(const Paths& parts) {
  const auto stamp_of = [](const std::filesystem::path& path) { return StampOf({path}); };
  if (std::ranges::equal(parts, parts_, {}, stamp_of, &Part::stamp)) return;
  parts_.clear();
  if (parts.size() < 2) return;
  for (const std::filesystem::path& path : parts) {
    parts_.push_back({path, StampOf({path}), HashOfFile(path).value_or(""), FindZeroRuns(path)});
  }
}

bool ServedParts::WasOnlyFilledIn(const std::filesystem::path& file) const {
  const auto part = std::ranges::find(parts_, file, &Part::path);
  if (part == parts_.end()) return false;
  const absl::StatusOr<std::string> hash = HashOfFile(file);
  // A part that was written with the same bytes may be the first of a new export.
  return hash.ok() && *hash != part->hash &&
         HashOfFile(file, part->zeros).value_or("?") == part->hash;
}

absl::Status ServedParts::CheckReplacedTogether(const Paths& parts) const {
  const auto is_old = [&](const std::filesystem::path& file) {
    return std::ranges::count(parts_, StampOf({file}), &Part::stamp) > 0;
  };
  const auto old = std::ranges::find_if(parts, is_old);
  if (old == parts.end()) return absl::OkStatus();
  const auto replaced = std::ranges::find_if(parts, [&](const std::filesystem::path& file) {
    return !is_old(file) && !WasOnlyFilledIn(file);
  });
  if (replaced == parts.end()) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(Quoted(replaced->filename().string()),
                                                    " has been replaced, but not ",
                                                    Quoted(old->filename().string())));
}

}  // namespace gruve
