#include "gruve/testing/paths.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <stdexcept>
#include <string>

#include "gtest/gtest.h"

namespace gruve {

std::filesystem::path SourceDir() { return GRUVE_SOURCE_DIR; }

std::filesystem::path SharedDir() { return GRUVE_SHARED_DIR; }

std::vector<std::string> ListSharedCases(const std::filesystem::path& folder) {
  std::vector<std::string> names;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(SharedDir() / folder, absent)) {
    if (std::filesystem::exists(entry.path() / "case.json", absent))
      names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  if (names.empty()) names.emplace_back("absent");
  return names;
}

void ReportAbsent(const std::filesystem::path& path) {
  const char* ci = std::getenv("CI");
  if (ci != nullptr && *ci != '\0') FAIL() << path << " is absent, and CI must not skip a case";
  GTEST_SKIP() << path << " is absent";
}

TempDir::TempDir() {
  std::string pattern = std::filesystem::temp_directory_path() / "gruve-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot create " + pattern);
  path_ = pattern;
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path TempDir::Write(const std::filesystem::path& name,
                                     std::string_view bytes) const {
  std::filesystem::path file = path_ / name;
  std::filesystem::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << bytes;
  return file;
}

}  // namespace gruve
