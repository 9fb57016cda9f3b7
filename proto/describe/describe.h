// Builds the ModelInfo message for a model. The server and `gruve inspect FILE` both use it.

#ifndef GRUVE_DESCRIBE_DESCRIBE_H_
#define GRUVE_DESCRIBE_DESCRIBE_H_

#include <filesystem>

#include "absl/status/statusor.h"
#include "gruve/v1/gruve.pb.h"

namespace gruve {

class Model;

// The model must stream.
v1::SessionKind SessionKindOf(const Model& model);

// Fills all but the name, version and format. Fails if a name in the model is not UTF-8.
absl::StatusOr<v1::ModelInfo> DescribeModel(const Model& model);

// Also fills those three, for a model that was read from `file`.
absl::StatusOr<v1::ModelInfo> DescribeModelFile(const Model& model,
                                                const std::filesystem::path& file);

}  // namespace gruve

#endif  // GRUVE_DESCRIBE_DESCRIBE_H_
