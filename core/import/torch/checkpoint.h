// Finds the state_dict in the pickle that torch.save wrote. It may be the whole pickle, or lie in a
// training checkpoint beside an optimiser's state, settings and other data.

#ifndef GRUVE_IMPORT_TORCH_CHECKPOINT_H_
#define GRUVE_IMPORT_TORCH_CHECKPOINT_H_

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/import/torch/pickle.h"
#include "gruve/import/torch/tensor_view.h"

namespace gruve {

struct NamedTorchView {
  std::string name;
  TorchTensorView view;
};

// Returns the tensors of the only state_dict, or of those that `chosen` names by their keys, joined
// with dots. If it names several, each tensor's name starts with that of its state_dict.
//
// Refuses a whole pickled model, and a pickle that calls anything but the usual constructors of
// data. The error gives a line of Python that converts the file called `file_name`.
absl::StatusOr<std::vector<NamedTorchView>> FindStateDict(const Pickle& pickle,
                                                          std::span<const std::string> chosen,
                                                          std::string_view file_name);

}  // namespace gruve

#endif  // GRUVE_IMPORT_TORCH_CHECKPOINT_H_
