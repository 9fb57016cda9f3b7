// Applies a config.pbtxt to a model, by rewriting its graph and adding to its hints.

#ifndef GRUVE_REPOSITORY_TRITON_REWRITE_H_
#define GRUVE_REPOSITORY_TRITON_REWRITE_H_

#include <filesystem>

#include "gruve/import/import.h"
#include "gruve/repository/model_files.h"
#include "gruve/repository/triton_settings.h"
#include "inference/config_file.pb.h"

namespace gruve {

// `folder` holds the config.pbtxt. `state_files` gets each file of initial state that is named,
// even if it cannot be read. Returns an error if the config does not fit the model.
absl::StatusOr<TritonSettings> ApplyTritonConfig(const triton::Config& config,
                                                 const std::filesystem::path& folder,
                                                 ImportedGraph& model, Paths& state_files);

}  // namespace gruve

#endif  // GRUVE_REPOSITORY_TRITON_REWRITE_H_
