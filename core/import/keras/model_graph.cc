// Implements GraphOfModel, which gives a model's graph its inputs and outputs.

#include <set>

#include "gruve/graph/simplify.h"
#include "gruve/import/keras/call.h"
#include "gruve/import/keras/layer.h"
#include "gruve/import/keras/topology.h"

namespace gruve::keras {
namespace {

absl::StatusOr<DataType> InputType(const Layer& layer) {
  // Only an InputLayer's dtype is the input's type. Elsewhere it is the weights'.
  const std::string name = layer.type == "InputLayer" ? layer.String("dtype", "float32") : "float";
  if (name.find("float") != std::string::npos) return DataType::kFloat32;
  if (name == "int64" || name == "uint32") return DataType::kInt64;
  if (name == "bool") return DataType::kBool;
  if (name.starts_with("int") || name == "uint8" || name == "uint16") return DataType::kInt32;
  return Unsupported("dtype ", Quoted(name), " is unsupported");
}

// The batch axis is always free, whatever size the file declares.
absl::StatusOr<Port> InputPort(const Layer& layer, const Json& shape) {
  if (!shape.is_array() || shape.empty() || shape.size() > Dims::kMaxRank) {
    return Invalid("the shape of its input is not known; call the model once before saving it");
  }
  std::vector<Axis> axes = {{.name = "batch"}};
  for (size_t axis = 1; axis < shape.size(); ++axis) {
    const Json& size = shape[axis];
    if (!size.is_null() && (!size.is_number_unsigned() || size.get<double>() >= 0x1p31)) {
      return Invalid("its input has shape ", Quoted(shape.dump()), ", expected sizes");
    }
    axes.push_back({size.is_null() ? Axis::kFree : size.get<int64_t>()});
  }
  GRUVE_ASSIGN_OR_RETURN(const DataType type, InputType(layer));
  return Port{.name = layer.name, .type = type, .axes = std::move(axes)};
}

const Json& DeclaredShape(const Layer& layer) {
  const Json& shape = layer.Setting("batch_shape");
  return shape.is_null() ? layer.Setting("batch_input_shape") : shape;
}

struct Ports {
  std::vector<Port> inputs;
  // This is empty for a sequential model.
  std::vector<std::string> output_names;
};

absl::StatusOr<Ports> DeclaredPorts(const Layer& model, Version version) {
  Ports ports;
  if (model.type != "Sequential") {
    GRUVE_ASSIGN_OR_RETURN(const Topology topology, ReadTopology(model, version));
    for (const OutputRef& source : topology.inputs) {
      const Layer& layer = *topology.uses[source.use].layer;
      GRUVE_ASSIGN_OR_RETURN(ports.inputs.emplace_back(), InputPort(layer, DeclaredShape(layer)));
    }
    for (const OutputRef& source : topology.outputs) {
      ports.output_names.push_back(topology.uses[source.use].layer->name);
    }
    return ports;
  }

  if (model.children.empty()) return Invalid("it has no layers");
  const Layer& first = model.children[0];
  const Json* shape = &DeclaredShape(first);
  if (shape->is_null()) shape = &model.Setting("build_input_shape");
  if (shape->is_null()) shape = &Member(Member(*model.entry, "build_config"), "input_shape");
  if (shape->is_null() && first.is_model()) {
    GRUVE_ASSIGN_OR_RETURN(ports, DeclaredPorts(first, version));
    return Ports{ports.inputs};
  }
  GRUVE_ASSIGN_OR_RETURN(ports.inputs.emplace_back(), InputPort(first, *shape));
  return ports;
}

// A layer's later outputs are NAME_1, NAME_2 and so on.
void AddOutputs(Graph& graph, const KerasTensors& outputs, const std::vector<std::string>& names) {
  const std::set<std::string> layers(names.begin(), names.end());
  std::set<std::string> taken;
  for (size_t index = 0; index < outputs.size(); ++index) {
    std::string name = outputs.size() == 1 ? "y" : names[index];
    for (int suffix = 1; taken.contains(name) || (suffix > 1 && layers.contains(name)); ++suffix) {
      name = absl::StrCat(names[index], "_", suffix);
    }
    taken.insert(name);
    graph.outputs.push_back({.name = name, .value = outputs[index].value});
  }
}

// Names the first free second axis "time". A stateful model's declared length is only the size of
// its training chunks, so that axis is made free where possible.
void NameTimeAxes(BuildContext& build) {
  const bool free_length = build.has_stateful_layer && !build.needs_declared_length;
  std::vector<Port>& inputs = build.graph.inputs;
  bool is_first = true;
  for (Port& input : inputs) {
    std::vector<Axis>& axes = *input.axes;
    if (axes.size() < 2) continue;
    if (free_length && (axes.size() > 2 || inputs.size() == 1)) axes[1].size = Axis::kFree;
    if (axes[1].is_free() && std::exchange(is_first, false)) axes[1].name = "time";
  }
  if (build.has_stateful_layer && !free_length && is_first) {
    build.graph.warnings.emplace_back(
        "the model is stateful, but its length is fixed: each request starts from zero state");
  }
}

absl::Status RefuseUnknownMasks(BuildContext& build) {
  if (build.unknown_masks.empty()) return absl::OkStatus();
  Prune(build.graph);
  const std::vector<int> uses = build.graph.UseCounts();
  for (const auto& [mask, layer] : build.unknown_masks) {
    if (uses[mask] == 0) continue;
    return Unsupported(
        "its answers depend on whether the mask goes on after ", layer->Describe(),
        ". It does up to Keras 3.15 and does not in 3.16.0, and the file is from a "
        "later release; give the later layers mask= explicitly, or export it to ONNX");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Graph> GraphOfModel(const Layer& model, Version version) {
  constexpr size_t kMaxOutputs = 1024;
  GRUVE_ASSIGN_OR_RETURN(Ports ports, DeclaredPorts(model, version));
  if (ports.inputs.size() == 1) ports.inputs[0].name = "x";
  BuildContext build = {.version = version};
  Call call = {build, model, {}, Member(*model.entry, "args")};
  for (const Port& port : ports.inputs) {
    call.inputs.push_back(
        {build.graph.AddInput(port), static_cast<int>(port.axes->size()), port.type});
  }
  GRUVE_RETURN_IF_ERROR(model.kind->build(call));
  if (call.outputs.size() > kMaxOutputs) return TooLarge("it has over ", kMaxOutputs, " outputs");
  if (model.type == "Sequential") {
    ports.output_names.assign(call.outputs.size(), model.children.back().name);
  }
  AddOutputs(build.graph, call.outputs, ports.output_names);
  GRUVE_RETURN_IF_ERROR(RefuseUnknownMasks(build));
  NameTimeAxes(build);
  return std::move(build.graph);
}

}  // namespace gruve::keras
