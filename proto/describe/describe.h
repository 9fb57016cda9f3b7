// A model as the API describes it. The server and `gruve inspect FILE` share this.

#ifndef GRUVE_DESCRIBE_DESCRIBE_H_
#define GRUVE_DESCRIBE_DESCRIBE_H_

#include <filesystem>

#include "absl/status/statusor.h"
#include "gruve/v1/gruve.pb.h"

namespace gruve {

class Model;

// All but the name, version and format. An error if a name in the model is not UTF-8.
absl::StatusOr<v1::ModelInfo> DescribeModel(const Model& model);

// The same, with what `file` says of the model that was read from it.
absl::StatusOr<v1::ModelInfo> DescribeModelFile(const Model& model,
                                                const std::filesystem::path& file);

}  // namespace gruve

#endif  // GRUVE_DESCRIBE_DESCRIBE_H_
