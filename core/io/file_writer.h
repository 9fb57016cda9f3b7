// Writes a file piece by piece, for contents that are too long to hold in memory.

#ifndef GRUVE_IO_FILE_WRITER_H_
#define GRUVE_IO_FILE_WRITER_H_

#include <filesystem>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace gruve {

// Works like WriteFile, but `write` writes the contents to a descriptor, which it must leave open.
// If it fails, a regular file at `path` stays as it was.
absl::Status WriteFileWith(const std::filesystem::path& path,
                           absl::FunctionRef<absl::Status(int descriptor)> write);

absl::Status WriteAll(int descriptor, std::string_view bytes);

}  // namespace gruve

#endif  // GRUVE_IO_FILE_WRITER_H_
