// The formats of models that gruve knows of but does not read, and the way to convert each.

#ifndef GRUVE_IMPORT_UNREAD_FORMATS_H_
#define GRUVE_IMPORT_UNREAD_FORMATS_H_

#include <filesystem>
#include <string_view>

#include "absl/status/status.h"

namespace gruve {

struct UnreadFormat {
  // The endings of its files' names, separated by spaces.
  std::string_view endings;
  // Such as "a TensorFlow Lite model".
  std::string_view description;
  // How to get a file that gruve reads. FILE stands for the name of the file.
  std::string_view conversion;
};

// These can also have the extensions of torch.save, so its reader tells them by their content.
extern const UnreadFormat kTorchScriptFormat;
extern const UnreadFormat kTorchExportFormat;
extern const UnreadFormat kPickleFormat;

// Returns the format that the name of a file or folder implies, or null.
const UnreadFormat* FindUnreadFormat(const std::filesystem::path& file);

// Returns the error that names `format` and tells how to convert the file.
absl::Status RefuseFormat(const UnreadFormat& format, std::string_view file_name);

}  // namespace gruve

#endif  // GRUVE_IMPORT_UNREAD_FORMATS_H_
