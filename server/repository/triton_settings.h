// The part of a model's config.pbtxt that concerns only Triton's protocol. The rest has been built
// into the model's graph, and so holds for every protocol.

#ifndef GRUVE_REPOSITORY_TRITON_SETTINGS_H_
#define GRUVE_REPOSITORY_TRITON_SETTINGS_H_

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "gruve/tensor/tensor.h"

namespace gruve {

struct TritonSettings {
  // An input that the server fills in, and that clients of this protocol neither see nor send.
  struct Control {
    // The rewritten graph supplies kStart and kReady itself.
    enum class Kind : uint8_t { kStart, kReady, kEnd, kSequenceId };

    Kind kind = Kind::kStart;
    std::string input;
    // The values for false and for true, unless it is the sequence's id.
    Tensor false_true;
  };

  // If this is above 0, the first axis of every tensor is the batch.
  int max_batch_size = 0;
  bool has_sequence_batching = false;
  // Set if config.pbtxt names state or control inputs. Every request then needs a sequence_id.
  bool needs_sequence = false;
  std::vector<Control> controls;
  // The tensors that config.pbtxt lists, with their full shapes, in which -1 is any size. A shape
  // is empty if config.pbtxt gives none.
  std::map<std::string, Shape> inputs;
  std::map<std::string, Shape> outputs;

  bool HidesOutput(const std::string& name) const {
    return !outputs.empty() && !outputs.contains(name);
  }
  bool IsControl(const std::string& input) const {
    return std::ranges::count(controls, input, &Control::input) > 0;
  }
};

}  // namespace gruve

#endif  // GRUVE_REPOSITORY_TRITON_SETTINGS_H_
