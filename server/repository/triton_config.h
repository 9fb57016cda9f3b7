// Reads Triton's config.pbtxt. docs/triton-config.md says what each field does.

#ifndef GRUVE_REPOSITORY_TRITON_CONFIG_H_
#define GRUVE_REPOSITORY_TRITON_CONFIG_H_

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "inference/config_file.pb.h"

namespace gruve {

// Fails if a field is unknown, or if it affects results and gruve does not support it. The error
// names the field.
absl::StatusOr<triton::Config> ReadTritonConfig(const std::filesystem::path& file);

// Returns an error unless `name`, the value of `field`, is a path that stays inside its folder.
absl::Status CheckStaysInFolder(const char* field, const std::string& name);

}  // namespace gruve

#endif  // GRUVE_REPOSITORY_TRITON_CONFIG_H_
