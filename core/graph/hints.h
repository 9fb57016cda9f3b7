#ifndef GRUVE_GRAPH_HINTS_H_
#define GRUVE_GRAPH_HINTS_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace gruve {

// What model.json says of a model that cannot be found from its graph.
struct ModelHints {
  // From the name of an input or output to its time axis, which may count from the end.
  std::map<std::string, int> time_axis;
  // From each state input to the output that feeds it. If given, there is no other explicit state.
  std::optional<std::map<std::string, std::string>> state;
  // The names of the features of a frame, in the order in which the model takes them.
  std::vector<std::string> columns;
};

}  // namespace gruve

#endif  // GRUVE_GRAPH_HINTS_H_
