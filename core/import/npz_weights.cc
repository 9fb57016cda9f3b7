#include "gruve/import/readers.h"
#include "gruve/import/state_dict.h"
#include "gruve/io/npy.h"
#include "gruve/tensor/status.h"

namespace gruve {

absl::StatusOr<Graph> ReadNpzWeights(const ModelFile& file) {
  GRUVE_RETURN_IF_ERROR(RefuseAllowZeros(file.config));
  GRUVE_ASSIGN_OR_RETURN(const NamedTensors tensors, FromNpz(file.bytes));
  return GraphOfStateDict(tensors, file.config);
}

}  // namespace gruve
