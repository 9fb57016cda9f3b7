#ifndef GRUVE_REPOSITORY_TRITON_CONFIG_H_
#define GRUVE_REPOSITORY_TRITON_CONFIG_H_

#include <filesystem>

namespace gruve {

// Triton's config.pbtxt is never applied. If the model's `folder` has one, this logs a warning of
// each setting in it by which Triton would answer otherwise, or that the model is missing.
void WarnOfTritonConfig(const std::filesystem::path& folder, bool has_model);

}  // namespace gruve

#endif  // GRUVE_REPOSITORY_TRITON_CONFIG_H_
