#include "gruve/repository/triton_rewrite.h"

#include <algorithm>
#include <set>

#include "gruve/graph/port_rewrites.h"
#include "gruve/repository/triton_config.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/file.h"
#include "gruve/tensor/make.h"

namespace gruve {
namespace {

using ConfigDims = google::protobuf::RepeatedField<int64_t>;
using ControlKind = TritonSettings::Control::Kind;

// A type that is left out is taken from the file.
absl::Status CheckConfigType(const Port& port, triton::DataType type) {
  constexpr std::pair<triton::DataType, DataType> kTypes[] = {
      {triton::TYPE_FP32, DataType::kFloat32},  {triton::TYPE_INT64, DataType::kInt64},
      {triton::TYPE_INT32, DataType::kInt32},   {triton::TYPE_BOOL, DataType::kBool},
      {triton::TYPE_UINT64, DataType::kUint64}, {triton::TYPE_UINT32, DataType::kUint32}};
  if (type == triton::TYPE_INVALID || std::ranges::count(kTypes, std::pair(type, port.type)) > 0) {
    return absl::OkStatus();
  }
  return Unsupported("data_type is ", triton::DataType_Name(type), ", but the model's file has ",
                     TypeName(port.type));
}

// Checks `shape` against the file's, or takes it if the file declares none.
absl::Status MatchConfigShape(Port& port, const Shape& shape) {
  if (!port.axes) {
    port.axes.emplace();
    for (const int64_t size : shape) port.axes->push_back({size});
  }
  const auto agree = [](const Axis& axis, int64_t size) {
    return axis.is_free() || size == Axis::kFree || axis.size == size;
  };
  if (std::ranges::equal(*port.axes, shape, agree)) return absl::OkStatus();
  return Invalid("with max_batch_size, its dims make ", ShapeToString(shape),
                 ", but the model's file has ", port.DescribeAxes());
}

absl::StatusOr<Tensor> FalseAndTrueOf(const triton::Control& control) {
  const auto& floats = control.fp32_false_true();
  const auto& ints = control.int32_false_true();
  const auto& bools = control.bool_false_true();
  if (floats.size() + ints.size() + bools.size() != 2 ||
      std::max({floats.size(), ints.size(), bools.size()}) != 2) {
    return Invalid("expected two values in one of fp32_false_true, int32_false_true and ",
                   "bool_false_true");
  }
  if (!floats.empty()) return Create({2}, {floats[0], floats[1]});
  if (!ints.empty()) {
    return CopyOf(Tensor::Borrow(DataType::kInt32, *Dims::Packed({2}), ints.data()));
  }
  return CopyOf(Tensor::Borrow(DataType::kBool, *Dims::Packed({2}), bools.data()));
}

class ConfigRewriter {
 public:
  ConfigRewriter(const triton::Config& config, const std::filesystem::path& folder,
                 ImportedGraph& model, Paths& state_files)
      : config_(config),
        folder_(folder),
        graph_(model.graph),
        hints_(model.hints),
        state_files_(state_files) {}

  absl::StatusOr<TritonSettings> Apply() {
    const triton::SequenceBatching& sequence = config_.sequence_batching();
    settings_.max_batch_size = config_.max_batch_size();
    settings_.has_sequence_batching = config_.has_sequence_batching();
    settings_.needs_sequence = !sequence.state().empty() || !sequence.control_input().empty();
    for (const triton::Input& input : config_.input()) {
      GRUVE_RETURN_IF_ERROR(Within("input " + Quoted(input.name()), ApplyInput(input)));
    }
    for (const triton::Output& output : config_.output()) {
      GRUVE_RETURN_IF_ERROR(Within("output " + Quoted(output.name()), ApplyOutput(output)));
    }
    if (settings_.needs_sequence) GRUVE_RETURN_IF_ERROR(ApplySequence(sequence));
    return settings_;
  }

 private:
  bool is_batched() const { return config_.max_batch_size() > 0; }

  absl::StatusOr<Shape> WholeShape(const ConfigDims& dims) const {
    Shape shape(dims.begin(), dims.end());
    if (std::ranges::any_of(shape, [](int64_t size) { return size < Axis::kFree; })) {
      return Invalid("it has dims ", ShapeToString(shape), ", expected sizes or -1");
    }
    if (is_batched()) shape.insert(shape.begin(), Axis::kFree);
    return shape;
  }

  static absl::StatusOr<Port*> PortNamed(std::vector<Port>& ports, const std::string& name) {
    const auto found = std::ranges::find(ports, name, &Port::name);
    if (found != ports.end()) return &*found;
    std::string names;
    for (const Port& port : ports) absl::StrAppend(&names, " ", Quoted(port.name));
    return Invalid("the model's file has no ", Quoted(name), ", only", names);
  }

  // An input is sent by the client, is state, or is a control, and never two of those.
  absl::StatusOr<Port*> ClaimInput(const std::string& name) {
    if (!claimed_inputs_.insert(name).second) {
      return Invalid("it is listed twice among input, state and control_input");
    }
    return PortNamed(graph_.inputs, name);
  }

  absl::Status ApplyInput(const triton::Input& input) {
    GRUVE_ASSIGN_OR_RETURN(Port* const port, ClaimInput(input.name()));
    GRUVE_RETURN_IF_ERROR(CheckConfigType(*port, input.data_type()));
    Shape& outer = settings_.inputs[input.name()];
    if (input.dims().empty() && !input.has_reshape()) return absl::OkStatus();
    GRUVE_ASSIGN_OR_RETURN(outer, WholeShape(input.dims()));
    if (!input.has_reshape()) return MatchConfigShape(*port, outer);
    GRUVE_ASSIGN_OR_RETURN(const Shape inner, WholeShape(input.reshape().shape()));
    GRUVE_RETURN_IF_ERROR(Within("reshape", MatchConfigShape(*port, inner)));
    return Within("reshape", ReshapeInput(graph_, *port, outer, inner));
  }

  // ONNX files often declare an output's type and shape wrongly, so those are not compared.
  absl::Status ApplyOutput(const triton::Output& output) {
    GRUVE_ASSIGN_OR_RETURN(Port* const port, PortNamed(graph_.outputs, output.name()));
    if (settings_.outputs.contains(output.name())) return Invalid("it is listed twice");
    Shape& outer = settings_.outputs[output.name()];
    if (output.dims().empty() && !output.has_reshape()) return absl::OkStatus();
    GRUVE_ASSIGN_OR_RETURN(outer, WholeShape(output.dims()));
    if (!output.has_reshape()) return absl::OkStatus();
    if (std::ranges::count(config_.sequence_batching().state(), output.name(),
                           &triton::State::output_name) > 0) {
      return Unsupported("reshape is not supported on an output that is state");
    }
    GRUVE_ASSIGN_OR_RETURN(const Shape inner, WholeShape(output.reshape().shape()));
    return Within("reshape", ReshapeOutput(graph_, *port, outer, inner));
  }

  absl::Status ApplySequence(const triton::SequenceBatching& sequence) {
    std::map<std::string, std::string> pairs;
    for (const triton::State& state : sequence.state()) {
      GRUVE_RETURN_IF_ERROR(Within("state " + Quoted(state.input_name()), ApplyState(state)));
      pairs[state.input_name()] = state.output_name();
    }
    if (hints_.state && !pairs.empty() && *hints_.state != pairs) {
      return Invalid("its state differs from \"state\" in model.json; remove one of the two");
    }
    if (!hints_.state) hints_.state = std::move(pairs);
    hints_.calls = ModelHints::Calls::kUnlessProvedEqual;
    for (const triton::ControlInput& input : sequence.control_input()) {
      GRUVE_RETURN_IF_ERROR(Within("control_input " + Quoted(input.name()), ApplyControl(input)));
    }
    return absl::OkStatus();
  }

  absl::Status ApplyState(const triton::State& state) {
    GRUVE_ASSIGN_OR_RETURN(Port* const port, ClaimInput(state.input_name()));
    GRUVE_RETURN_IF_ERROR(PortNamed(graph_.outputs, state.output_name()).status());
    GRUVE_RETURN_IF_ERROR(CheckConfigType(*port, state.data_type()));
    GRUVE_ASSIGN_OR_RETURN(Shape shape, WholeShape(state.dims()));
    if (state.dims().empty() && port->axes) shape.assign(port->axes->size(), Axis::kFree);
    GRUVE_RETURN_IF_ERROR(MatchConfigShape(*port, shape));
    FixStateSizes(*port, shape);
    if (state.initial_state().empty()) return absl::OkStatus();
    if (state.initial_state_size() > 1) return Invalid("it has more than one initial_state");
    return Within("initial_state", ApplyInitialState(state.initial_state(0), *port));
  }

  // Fixes the free axes of a state input at the sizes in config.pbtxt, since no request gives them.
  // A size of 1 stays free, since it may be a batch, and is what a free axis takes by default.
  static void FixStateSizes(Port& port, const Shape& shape) {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] != Axis::kFree && shape[axis] != 1) (*port.axes)[axis] = {shape[axis]};
    }
  }

  absl::Status ApplyInitialState(const triton::InitialState& initial, Port& port) {
    GRUVE_RETURN_IF_ERROR(CheckConfigType(port, initial.data_type()));
    if (std::ranges::count(initial.dims(), Axis::kFree) > 0) return Invalid("its dims have -1");
    GRUVE_ASSIGN_OR_RETURN(Shape shape, WholeShape(initial.dims()));
    GRUVE_RETURN_IF_ERROR(MatchConfigShape(port, shape));
    FixStateSizes(port, shape);
    if (initial.has_zero_data()) return absl::OkStatus();
    if (initial.data_file().empty()) return Invalid("expected zero_data or data_file");

    GRUVE_RETURN_IF_ERROR(CheckStaysInFolder("data_file", initial.data_file()));
    const std::filesystem::path file = folder_ / "initial_state" / initial.data_file();
    state_files_.push_back(file);
    // A pipe would block.
    if (std::error_code error; !std::filesystem::is_regular_file(file, error)) {
      return Invalid("there is no data_file ", Quoted(file.string()));
    }
    GRUVE_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(file, StateFormat::kMaxBytes));
    if (is_batched()) shape[0] = 1;
    absl::StatusOr<Tensor> value = Tensor::FromBytes(port.type, shape, bytes);
    if (!value.ok()) return Within("data_file " + Quoted(initial.data_file()), value.status());
    if (port.type == DataType::kBool) {
      for (uint8_t& truth : value->values<uint8_t>()) truth = truth != 0 ? 1 : 0;
    }
    hints_.initial_state[port.name] = *std::move(value);
    return absl::OkStatus();
  }

  absl::Status ApplyControl(const triton::ControlInput& input) {
    GRUVE_ASSIGN_OR_RETURN(Port* const port, ClaimInput(input.name()));
    if (input.control_size() != 1) return Invalid("expected exactly one control");
    // Triton gives each sequence one value.
    if (!port->axes)
      port->axes = is_batched() ? std::vector<Axis>{{}, {1}} : std::vector<Axis>{{1}};
    if (std::ranges::any_of(*port->axes, [](const Axis& axis) { return axis.size > 1; })) {
      return Invalid("the model's file has ", port->DescribeAxes(), ", expected one value");
    }
    for (size_t axis = is_batched() ? 1 : 0; axis < port->axes->size(); ++axis) {
      (*port->axes)[axis] = {1};
    }
    const triton::Control& control = input.control(0);
    if (control.kind() == triton::Control::CONTROL_SEQUENCE_CORRID) {
      return ApplySequenceId(control, *port);
    }
    GRUVE_ASSIGN_OR_RETURN(const Tensor values, FalseAndTrueOf(control));
    if (values.type() != port->type) {
      return Invalid("its values are ", TypeName(values.type()), ", but the model's file has ",
                     TypeName(port->type));
    }
    return ApplyFlag(control.kind(), values, *port);
  }

  absl::Status ApplyFlag(triton::Control::Kind kind, const Tensor& false_true, Port& port) {
    const auto note = [&](ControlKind own) {
      settings_.controls.push_back({own, port.name, false_true});
    };
    switch (kind) {
      case triton::Control::CONTROL_SEQUENCE_START:
        // The start flag becomes state that is true only at first. It then works in every protocol,
        // and is reset, forked and stored with its session.
        note(ControlKind::kStart);
        hints_.initial_state[port.name] = false_true.At(1);
        (*hints_.state)[port.name] =
            AddFilledOutput(graph_, port.name + "_next", port.value, false_true.At(0));
        return absl::OkStatus();
      case triton::Control::CONTROL_SEQUENCE_READY: {
        // The ready flag is always true. Triton clears it only for the empty slots of a batch, and
        // gruve's batches have none.
        note(ControlKind::kReady);
        GRUVE_ASSIGN_OR_RETURN(Tensor ready,
                               Tensor::Allocate(port.type, ShapeWithFreeSize(port, 1)));
        GRUVE_RETURN_IF_ERROR(Copy(false_true.At(1), ready));
        FixInput(graph_, port, std::move(ready));
        return absl::OkStatus();
      }
      case triton::Control::CONTROL_SEQUENCE_END:
        // The flag comes with each request. If a request were cut into several calls, each would be
        // marked as the last.
        note(ControlKind::kEnd);
        hints_.calls = ModelHints::Calls::kAlways;
        return absl::OkStatus();
      default:
        return Unsupported("its kind, ", static_cast<int>(kind), ", is not supported");
    }
  }

  absl::Status ApplySequenceId(const triton::Control& control, Port& port) {
    GRUVE_RETURN_IF_ERROR(CheckConfigType(port, control.data_type()));
    // Models compute in signed integers. An id that does not fit is refused when it comes.
    if (port.type == DataType::kUint64 || port.type == DataType::kUint32) {
      port.type = DataType::kInt64;
    }
    if (port.type != DataType::kInt64 && port.type != DataType::kInt32) {
      return Unsupported("it is ", TypeName(port.type), ", expected an integer of 32 or 64 bits");
    }
    settings_.controls.push_back({ControlKind::kSequenceId, port.name});
    hints_.calls = ModelHints::Calls::kAlways;
    return absl::OkStatus();
  }

  const triton::Config& config_;
  const std::filesystem::path& folder_;
  Graph& graph_;
  ModelHints& hints_;
  Paths& state_files_;
  TritonSettings settings_;
  std::set<std::string> claimed_inputs_;
};

}  // namespace

absl::StatusOr<TritonSettings> ApplyTritonConfig(const triton::Config& config,
                                                 const std::filesystem::path& folder,
                                                 ImportedGraph& model, Paths& state_files) {
  absl::StatusOr<TritonSettings> settings =
      ConfigRewriter(config, folder, model, state_files).Apply();
  if (!settings.ok()) return Within(kTritonConfigName, settings.status());
  return settings;
}

}  // namespace gruve
