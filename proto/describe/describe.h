// Builds the ModelInfo message for a model. The server and the users of LocalModel share it.

#ifndef GRUVE_DESCRIBE_DESCRIBE_H_
#define GRUVE_DESCRIBE_DESCRIBE_H_

#include "absl/status/statusor.h"
#include "gruve/v1/gruve.pb.h"

namespace gruve {

class Model;
struct ModelOfFile;

// The model must stream.
v1::SessionKind SessionKindOf(const Model& model);

// Fills all but the name, version and format. Fails if a name in the model is not UTF-8.
absl::StatusOr<v1::ModelInfo> DescribeModel(const Model& model);

// Also fills those three, and the fingerprint. `form` is one of the two forms of `file`.
absl::StatusOr<v1::ModelInfo> DescribeModelOfFile(const ModelOfFile& file, const Model& form);

}  // namespace gruve

#endif  // GRUVE_DESCRIBE_DESCRIBE_H_
