// Where tests find the checkout and the conformance cases, and where they put temporary files.

#ifndef GRUVE_TESTING_PATHS_H_
#define GRUVE_TESTING_PATHS_H_

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace gruve {

// The root of the checkout.
std::filesystem::path SourceDir();

// The folder of conformance cases, beside the checkout. It may be absent.
std::filesystem::path SharedDir();

// Returns the sorted names of the folders in SharedDir()/`folder` that have a case.json. If there
// are none, returns just "absent", so that a test with these parameters still skips or fails.
std::vector<std::string> ListSharedCases(const std::filesystem::path& folder);

// Skips the current test because `path` is absent, or fails it if CI is set in the environment.
void ReportAbsent(const std::filesystem::path& path);

// A fresh folder, removed with its contents when this goes out of scope.
class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir();

  const std::filesystem::path& path() const { return path_; }

  // Writes a file, creating the folders above it, and returns its path.
  std::filesystem::path Write(const std::filesystem::path& name, std::string_view bytes) const;

 private:
  std::filesystem::path path_;
};

}  // namespace gruve

// Ends the test by ReportAbsent unless SharedDir()/`path` exists.
#define SKIP_WITHOUT_SHARED(path)                              \
  if (!std::filesystem::exists(::gruve::SharedDir() / (path))) \
  return ::gruve::ReportAbsent(::gruve::SharedDir() / (path))

#endif  // GRUVE_TESTING_PATHS_H_
