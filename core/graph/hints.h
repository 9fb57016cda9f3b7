// What model.json or config.pbtxt says about a model that cannot be found from its graph.

#ifndef GRUVE_GRAPH_HINTS_H_
#define GRUVE_GRAPH_HINTS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "gruve/tensor/tensor.h"

namespace gruve {

struct ModelHints {
  // Whether a step of a session is exactly one call of the graph, with only `state` carried over.
  enum class Calls : uint8_t {
    // Steps are calls only if the model has state, and no other kind of session fits it.
    kAsLastResort,
    // Steps count frames if the streaming proof shows that this gives the same answers as calls.
    kUnlessProvedEqual,
    kAlways,
  };

  // Maps the name of an input or output to its time axis. A negative axis counts from the end.
  std::map<std::string, int> time_axis;
  // Maps each state input to the output that feeds it. If set, there is no other explicit state.
  std::optional<std::map<std::string, std::string>> state;
  // The first value of a state input, which is broadcast to its shape. The others start at zero.
  std::map<std::string, Tensor> initial_state;
  Calls calls = Calls::kAsLastResort;
  // Asks for sessions of windows of this many frames, even if the model's length is free.
  std::optional<int64_t> window;
  // The frames from the start of one window to the start of the next.
  std::optional<int64_t> hop;
  // Asks a model that is fixed at a window to take any length, and so sessions of frames.
  bool carries_state = false;
  // If set, an input that might be state is treated as data. Otherwise such a model streams only if
  // `state` is given.
  bool takes_doubtful_state_for_data = false;
  // The names of the features of a frame, in the order in which the model takes them.
  std::vector<std::string> columns;
};

}  // namespace gruve

#endif  // GRUVE_GRAPH_HINTS_H_
