#include "gruve/graph/ports.h"

#include <algorithm>
#include <set>

#include "gruve/graph/operator.h"

namespace gruve {
namespace {

absl::Status CheckPortList(const std::vector<Port>& ports, const char* role, int max_ports) {
  if (std::ssize(ports) > max_ports) {
    return TooLarge("it has ", ports.size(), " ", role, "s, above the limit of ", max_ports);
  }
  std::set<std::string_view> names;
  for (const Port& port : ports) {
    if (!names.insert(port.name).second) {
      return Invalid("it has two ", role, "s named ", Quoted(port.name));
    }
    if (!IsPortType(port.type)) {
      return Unsupported(role, " ", Quoted(port.name), " has type ", TypeName(port.type),
                         ", expected float32, int64, int32 or bool");
    }
  }
  return absl::OkStatus();
}

// Returns the name of the first free input axis that is time or, without `of_time`, is not.
std::string FreeAxisName(const Graph& graph, const StreamAnalysis& analysis, bool of_time) {
  for (size_t input = 0; input < graph.inputs.size(); ++input) {
    const std::vector<Axis>& axes = *graph.inputs[input].axes;
    for (int axis = 0; axis < std::ssize(axes); ++axis) {
      if (axes[axis].is_free() && (axis == analysis.input_axes[input]) == of_time)
        return axes[axis].name;
    }
  }
  return "";
}

}  // namespace

bool IsPortType(DataType type) {
  return type == DataType::kFloat32 || type == DataType::kInt64 || type == DataType::kInt32 ||
         type == DataType::kBool;
}

absl::Status CheckPorts(const Graph& graph, int max_ports) {
  if (graph.outputs.empty()) return Invalid("it has no outputs");
  GRUVE_RETURN_IF_ERROR(CheckPortList(graph.inputs, "input", max_ports));
  return CheckPortList(graph.outputs, "output", max_ports);
}

void ExposeFinalStates(Graph& graph) {
  const int node_count = static_cast<int>(graph.nodes.size());
  for (int index = 0; index < node_count; ++index) {
    const Recurrence* recurrence = RecurrenceOf(graph.nodes[index]);
    if (recurrence == nullptr) continue;
    for (const RecurrentState& state : recurrence->states) {
      Node& node = graph.nodes[index];
      const size_t output = state.final_output;
      if (output >= node.outputs.size()) node.outputs.resize(output + 1, kNoValue);
      if (node.outputs[output] == kNoValue) node.outputs[output] = graph.AddValue();
      ValueId value = node.outputs[output];
      if (RecurrentTimeAxis(node) == 1) {
        value = graph.Apply("Transpose", {value}, {{"perm", Shape{1, 0, 2}}});
      }
      graph.outputs.push_back(
          {.name = RecurrentLayerName(graph, index).append(state.name_suffix), .value = value});
    }
  }
}

void CorrectOutputs(Graph& graph, const StreamAnalysis& analysis, PackedWeights& weights) {
  constexpr int64_t kFrames = 240;
  if (std::ranges::any_of(graph.inputs, [](const Port& input) { return !input.axes; })) return;
  std::vector<int> free_time_axes = analysis.input_axes;
  for (size_t input = 0; input < graph.inputs.size(); ++input) {
    int& axis = free_time_axes[input];
    if (axis != kNoTimeAxis && !(*graph.inputs[input].axes)[axis].is_free()) axis = kNoTimeAxis;
  }
  const auto traces =
      MakeTracePair(graph, DeclaredShapes(graph, 1), free_time_axes, kFrames, 2 * kFrames, weights);
  if (!traces.ok()) return;
  const auto wider =
      MakeTracePair(graph, DeclaredShapes(graph, 2), free_time_axes, kFrames, kFrames, weights);

  for (Port& output : graph.outputs) {
    const Value& value = traces->short_trace.values[output.value];
    const Value& longer = traces->long_trace.values[output.value];
    const Value& batched = wider.ok() ? wider->short_trace.values[output.value] : value;
    output.type = value.type;
    output.axes.reset();
    if (longer.rank() != value.rank()) continue;
    std::vector<Axis>& axes = output.axes.emplace();
    for (int axis = 0; axis < value.rank(); ++axis) {
      const int64_t size = value.size(axis);
      if (longer.size(axis) != size) {
        axes.push_back({.name = size == kFrames ? FreeAxisName(graph, analysis, true) : ""});
      } else if (batched.rank() == value.rank() && batched.size(axis) != size) {
        axes.push_back({.name = size == 1 ? FreeAxisName(graph, analysis, false) : ""});
      } else {
        axes.push_back({size});
      }
    }
  }
}

}  // namespace gruve
