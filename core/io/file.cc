#include "gruve/tensor/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <optional>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "gruve/io/csv.h"
#include "gruve/io/file_writer.h"
#include "gruve/io/npy.h"
#include "gruve/io/zip.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxLinks = 40;
constexpr int kMaxTemporaryNames = 10000;
constexpr int64_t kFirstReadBytes = 1 << 16;

absl::Status ErrnoStatus() {
  const int error = errno;
  return {absl::ErrnoToStatusCode(error), std::generic_category().message(error)};
}

// Returns the file descriptor that a path such as /dev/fd/1 stands for.
std::optional<int> DescriptorAt(const fs::path& path) {
  std::error_code ignored;
  int descriptor = 0;
  if (absl::SimpleAtoi(path.filename().native(), &descriptor) &&
      fs::equivalent(path.parent_path(), "/proc/self/fd", ignored)) {
    return descriptor;
  }
  return std::nullopt;
}

// Resolves symlinks, whether or not the target exists. Stops at a path that names a descriptor.
fs::path FollowLinks(fs::path path) {
  for (int i = 0; i < kMaxLinks && !DescriptorAt(path); ++i) {
    std::error_code not_a_link;
    const fs::path target = fs::read_symlink(path, not_a_link);
    if (not_a_link) break;
    path = path.parent_path() / target;
  }
  return path;
}

absl::StatusOr<std::string> ReadToEnd(const fs::path& path, int64_t max_bytes) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return ErrnoStatus();
  const absl::Cleanup closer = [file] { close(file); };
  struct stat facts {};
  if (fstat(file, &facts) != 0) return ErrnoStatus();
  if (S_ISDIR(facts.st_mode)) return Invalid("it is a folder, expected a file");
  if (facts.st_size > max_bytes) {
    return TooLarge("it has ", facts.st_size, " bytes, above the limit of ", max_bytes);
  }
  // A pipe has no size. The spare byte lets the read that finds the end do so without growing.
  std::string bytes(facts.st_size + 1, '\0');
  for (int64_t used = 0; used <= max_bytes;) {
    if (used == std::ssize(bytes)) {
      bytes.resize(std::min(std::max(2 * used, kFirstReadBytes), max_bytes) + 1);
    }
    const ssize_t count = read(file, &bytes[used], bytes.size() - used);
    if (count < 0 && errno != EINTR) return ErrnoStatus();
    if (count == 0) {
      bytes.resize(used);
      return bytes;
    }
    used += std::max<ssize_t>(count, 0);
  }
  return TooLarge("it is longer than the limit of ", max_bytes, " bytes");
}

using WriteContents = absl::FunctionRef<absl::Status(int descriptor)>;

absl::Status WriteInPlace(const fs::path& path, WriteContents write) {
  const int file = open(path.c_str(), O_WRONLY | O_CLOEXEC);
  if (file < 0) return ErrnoStatus();
  const absl::Cleanup closer = [file] { close(file); };
  return write(file);
}

// Writes a temporary file beside `path`, then renames it. `old` is the file it replaces, or null.
absl::Status WriteAndRename(const fs::path& path, WriteContents write, const struct stat* old) {
  const mode_t mode = old != nullptr ? old->st_mode & 0777 : 0666;
  fs::path temporary;
  int file = -1;
  for (int attempt = 0; file < 0; ++attempt) {
    temporary = path.parent_path() / absl::StrCat(".gruve-", getpid(), "-", attempt, ".tmp");
    file = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (file < 0 && (errno != EEXIST || attempt == kMaxTemporaryNames)) return ErrnoStatus();
  }
  // Undoes the umask. Some file systems have no modes, so a failure is not an error.
  if (old != nullptr) fchmod(file, mode);
  absl::Status status = write(file);
  if (status.ok() && fsync(file) != 0 && errno != EINVAL) status = ErrnoStatus();
  if (close(file) != 0 && status.ok()) status = ErrnoStatus();
  if (status.ok() && rename(temporary.c_str(), path.c_str()) != 0) status = ErrnoStatus();
  if (!status.ok()) unlink(temporary.c_str());
  return status;
}

absl::Status WriteTo(const fs::path& path, WriteContents write) {
  // Reopening a descriptor would lose the file position and the append mode of a redirection.
  if (const std::optional<int> open_file = DescriptorAt(path)) return write(*open_file);
  struct stat old {};
  if (stat(path.c_str(), &old) != 0) {
    return errno == ENOENT ? WriteAndRename(path, write, nullptr) : ErrnoStatus();
  }
  if (!S_ISREG(old.st_mode)) return WriteInPlace(path, write);
  if (access(path.c_str(), W_OK) != 0) return ErrnoStatus();
  return WriteAndRename(path, write, &old);
}

struct ForeignFormat {
  std::string_view magic;
  const char* what;
  const char* fix;
};

constexpr const char* kUnpackFix = "decompress it first";
constexpr const char* kResaveFix = "save its arrays with numpy.savez";

constexpr ForeignFormat kForeignFormats[] = {
    {"\x1f\x8b", "gzip data", kUnpackFix},
    {"\x28\xb5\x2f\xfd", "Zstandard data", kUnpackFix},
    {"\xfd\x37zXZ", "xz data", kUnpackFix},
    {"BZh", "bzip2 data", kUnpackFix},
    {"\x80\x02", "a Python pickle", kResaveFix},
    {"\x80\x03", "a Python pickle", kResaveFix},
    {"\x80\x04", "a Python pickle", kResaveFix},
    {"\x80\x05", "a Python pickle", kResaveFix},
    {"\x89HDF", "an HDF5 file", kResaveFix},
    {"MATLAB 5.0 MAT", "a MATLAB file", kResaveFix},
    {"MATLAB 7.3 MAT", "a MATLAB file", kResaveFix},
    {"PAR1\x15", "a Parquet file", kResaveFix},
    {"RIFF", "a WAV or other RIFF file", "save the model's input frames with numpy.save"},
    {"\xd0\xcf\x11\xe0", "an Excel or other Office file", "save it as CSV"},
    {"{\\rtf", "rich text", "save it as plain text"},
    {"version https://git-lfs", "a Git LFS pointer", "run git lfs pull"},
};

absl::StatusOr<std::string> EncodeTensors(const std::filesystem::path& path,
                                          std::span<const NamedTensor> tensors) {
  std::string extension = absl::AsciiStrToLower(path.extension().native());
  std::error_code ignored;
  const bool stream = std::filesystem::is_other(path, ignored) || path == "/dev/stdout" ||
                      path.parent_path() == "/dev/fd";
  if (extension.empty() && stream) extension = ".csv";
  if (extension == ".npz") return ToNpz(tensors);
  if (extension != ".npy" && extension != ".csv") {
    return Invalid("its extension is ", Quoted(extension), ", expected .npz, .npy or .csv");
  }
  if (tensors.size() != 1) {
    return Invalid("a ", extension, " file holds one tensor, but there are ", tensors.size(),
                   "; use .npz");
  }
  return extension == ".npy" ? ToNpy(tensors[0].tensor) : ToCsv(tensors[0].tensor);
}

}  // namespace

absl::StatusOr<std::string> ReadFile(const fs::path& path, int64_t max_bytes) {
  absl::StatusOr<std::string> bytes = ReadToEnd(path, max_bytes);
  if (!bytes.ok()) return Within("cannot read " + Quoted(path.native()), bytes.status());
  return bytes;
}

absl::Status WriteAll(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return ErrnoStatus();
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
  return absl::OkStatus();
}

absl::Status WriteFileWith(const fs::path& path, WriteContents write) {
  return Within("cannot write " + Quoted(path.native()), WriteTo(FollowLinks(path), write));
}

absl::Status WriteFile(const fs::path& path, std::string_view bytes) {
  return WriteFileWith(path, [&](int descriptor) { return WriteAll(descriptor, bytes); });
}

absl::StatusOr<NamedTensors> FromFileBytes(std::string_view bytes, int64_t csv_columns) {
  if (IsZip(bytes)) return FromNpz(bytes);
  for (const ForeignFormat& format : kForeignFormats) {
    if (bytes.starts_with(format.magic)) {
      return Unsupported("it is ", format.what, ", expected .npz, .npy or CSV; ", format.fix);
    }
  }
  GRUVE_ASSIGN_OR_RETURN(Tensor tensor,
                         IsNpy(bytes) ? FromNpy(bytes) : FromCsv(bytes, csv_columns));
  return NamedTensors{{"", std::move(tensor)}};
}

absl::StatusOr<NamedTensors> FromFile(const std::filesystem::path& path, int64_t csv_columns) {
  GRUVE_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path));
  absl::StatusOr<NamedTensors> tensors = FromFileBytes(bytes, csv_columns);
  if (!tensors.ok()) return Within(Quoted(path.native()), tensors.status());
  return tensors;
}

absl::Status ToFile(const std::filesystem::path& path, std::span<const NamedTensor> tensors) {
  const absl::StatusOr<std::string> bytes = EncodeTensors(path, tensors);
  if (!bytes.ok()) return Within("cannot write " + Quoted(path.native()), bytes.status());
  return WriteFile(path, *bytes);
}

}  // namespace gruve
