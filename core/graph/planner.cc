#include "gruve/graph/planner.h"

#include <algorithm>
#include <utility>

#include "gruve/graph/layout.h"
#include "gruve/graph/operator.h"
#include "gruve/tensor/copy.h"

namespace gruve {
namespace {

// Returns an entry for each value of `graph`, with only the inputs set.
absl::StatusOr<std::vector<Value>> StartValues(const Graph& graph,
                                               std::span<const PlanInput> inputs,
                                               Planner& planner) {
  std::vector<Value> values(graph.constants.size());
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Port& port = graph.inputs[index];
    if (inputs[index].constant.IsDefined()) {
      values[port.value] = Value::Constant(inputs[index].constant);
    } else if (const std::optional<Shape>& shape = inputs[index].shape) {
      GRUVE_ASSIGN_OR_RETURN(values[port.value], planner.NewBuffer(port.type, *shape));
    } else if (port.default_value.IsDefined()) {
      values[port.value] = Value::Constant(port.default_value);
    }
  }
  return values;
}

std::vector<Value> ValuesOfPorts(const std::vector<Port>& ports, const std::vector<Value>& values) {
  std::vector<Value> chosen;
  chosen.reserve(ports.size());
  for (const Port& port : ports) chosen.push_back(values[port.value]);
  return chosen;
}

// A trace need not compute huge constants, such as ones_like(x) for a million frames.
bool IsTooLongToFold(const Value& value) {
  constexpr int64_t kMaxAxis = 1 << 19;
  return value.is_constant() && !value.is_weight &&
         std::ranges::any_of(value.shape(), [](int64_t size) { return size > kMaxAxis; });
}

// An estimate of the memory that a kernel's captures take.
constexpr int64_t kBytesPerCall = 1536;

// Rows share each pass over the weights, but all their values must stay in cache.
int64_t BestRowCount(int64_t row_bytes, int64_t weight_bytes) {
  constexpr int64_t kCacheBytes = 128 << 10;
  constexpr int64_t kRowsToFillVectors = 16;
  constexpr int64_t kRowsToReuseWeights = 64;
  constexpr int64_t kMaxArenaBytes = 16 << 20;
  constexpr int64_t kMaxRows = 256;
  const int64_t bytes = std::max<int64_t>(row_bytes, 1);
  const int64_t for_weights = std::min(weight_bytes / bytes, kRowsToReuseWeights);
  const int64_t wanted = std::max(kCacheBytes / bytes, for_weights) / kRowsToFillVectors;
  const int64_t rows = std::clamp(wanted * kRowsToFillVectors, kRowsToFillVectors, kMaxRows);
  return std::clamp<int64_t>(kMaxArenaBytes / bytes, 1, rows);
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Plan>> MakePlan(const Graph& graph,
                                                     std::span<const PlanInput> inputs,
                                                     PackedWeights& weights) {
  return MakeStepPlan(graph, inputs, {}, weights);
}

absl::StatusOr<std::shared_ptr<const Plan>> MakeStepPlan(const Graph& graph,
                                                         std::span<const PlanInput> inputs,
                                                         const StatePorts& state,
                                                         PackedWeights& weights) {
  Planner planner(weights, /*tracing=*/false, graph.has_no_sessions);
  if (graph.needs_denormals) planner.KeepDenormals();
  GRUVE_ASSIGN_OR_RETURN(std::vector<Value> values, StartValues(graph, inputs, planner));
  for (const int input : state.inputs)
    GRUVE_RETURN_IF_ERROR(planner.ReadInPlace(input, values[graph.inputs[input].value]));
  GRUVE_RETURN_IF_ERROR(planner.AddGraph(graph, values));
  return planner.Finish(ValuesOfPorts(graph.inputs, values), ValuesOfPorts(graph.outputs, values),
                        state.outputs);
}

absl::StatusOr<Trace> MakeTrace(const Graph& graph, std::span<const PlanInput> inputs,
                                PackedWeights& weights) {
  Planner planner(weights, /*tracing=*/true);
  Trace trace;
  GRUVE_ASSIGN_OR_RETURN(trace.values, StartValues(graph, inputs, planner));
  GRUVE_RETURN_IF_ERROR(planner.AddGraph(graph, trace.values, &trace.uses));
  return trace;
}

absl::Status Planner::AddGraph(const Graph& graph, std::vector<Value>& values,
                               std::vector<std::vector<AxisUse>>* uses) {
  const size_t steps = 1 + values.size() + graph.outputs.size();
  if (clock_ + steps + graph.nodes.size() > kMaxGraphSize) {
    return TooLarge("with its loops unrolled, the model has more than the limit of ", kMaxGraphSize,
                    " nodes and values");
  }
  clock_ += static_cast<int>(steps);
  for (size_t id = 0; id < values.size(); ++id) {
    if (!graph.constants[id].IsDefined()) continue;
    values[id] = Value::Constant(graph.constants[id]);
    values[id].is_weight = true;
  }
  for (const auto& [id, weight] : graph.released_weights) {
    values[id] = {.type = weight.first,
                  .dims = weight.second,
                  .storage = std::make_shared<Tensor>(),
                  .is_weight = true};
  }
  // Only the main graph's reads are counted. What a subgraph reads is an input of its node.
  const bool counts_reads = ++depth_ == 1 && node_ == nullptr && !tracing_;
  const std::vector<int> reads = counts_reads ? graph.UseCounts() : std::vector<int>();
  for (size_t id = 0; id < reads.size(); ++id) {
    ExpectReads(values[id], reads[id]);
    if (values[id].is_weight && IsFloating(values[id].type))
      weight_bytes_ += values[id].byte_count();
  }
  for (const Node& node : graph.nodes) {
    std::vector<Value> inputs;
    inputs.reserve(node.inputs.size());
    for (const ValueId id : node.inputs) inputs.push_back(id == kNoValue ? Value() : values[id]);
    std::vector<AxisUse>* node_uses = uses != nullptr ? &uses->emplace_back() : nullptr;
    GRUVE_ASSIGN_OR_RETURN(auto outputs, AddNode(node, std::move(inputs), node_uses));
    for (size_t index = 0; index < outputs.size(); ++index) {
      const ValueId id = node.outputs[index];
      if (id == kNoValue) continue;
      values[id] = std::move(outputs[index]);
      if (counts_reads) ExpectReads(values[id], reads[id]);
    }
    for (const ValueId id : node.inputs) {
      if (counts_reads && id != kNoValue) ExpectReads(values[id], -1);
    }
  }
  --depth_;
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Value>> Planner::AddNode(const Node& node, std::vector<Value> inputs,
                                                    std::vector<AxisUse>* uses) {
  ++clock_;
  for (Value& input : inputs) {
    if (!tracing_ || !IsTooLongToFold(input)) continue;
    GRUVE_ASSIGN_OR_RETURN(const Value unknown, NewBuffer(input.type, input.shape()));
    input.buffer = unknown.buffer;
    input.storage = nullptr;
  }
  const Operator& op = *FindOperator(node.op);
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (inputs[index].is_released() &&
        !(op.packed_inputs.Contains(index) && weights_.Has(node.id))) {
      return Within(node.Describe(), ReleasedWeightError());
    }
  }
  OpContext context(*this, node, std::move(inputs));
  const Node* outer = std::exchange(node_, &node);
  const int outer_buffer = std::exchange(first_buffer_of_node_, static_cast<int>(buffers_.size()));
  const absl::Status status =
      op.plan != nullptr ? op.plan(context) : op.plan_subgraphs(context, *this);
  node_ = outer;
  first_buffer_of_node_ = outer_buffer;
  if (!status.ok()) return Within(node.Describe(), status);

  for (const Value& input : context.inputs_) KeepAlive(input);
  for (size_t index = 0; index < node.outputs.size(); ++index) {
    Value& output = context.outputs_[index];
    if (node.outputs[index] != kNoValue && !output.is_present()) {
      return Unsupported(node.Describe(), ": its output ", index, " is unsupported");
    }
    // A view of a weight may depend on the input shapes, so no output counts as a weight.
    output.is_weight = false;
    KeepAlive(output);
    plan_.work_ += static_cast<double>(output.is_constant() ? 0 : output.element_count());
  }
  if (uses != nullptr) *uses = std::move(context.uses_);
  return std::move(context.outputs_);
}

absl::Status Planner::ReadInPlace(int index, const Value& input) {
  // A smaller input is copied in less time than its parts could be picked out.
  constexpr int64_t kMinBytes = 4096;
  if (input.is_constant() || input.byte_count() < kMinBytes) return absl::OkStatus();
  GRUVE_ASSIGN_OR_RETURN(Value address, NewBuffer(DataType::kInt64, {}));
  Use(address.buffer);
  if (deferred_.AddOutside(input, address)) plan_.input_addresses_[index] = std::move(address);
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const Plan>> Planner::Finish(std::vector<Value> inputs,
                                                            std::vector<Value> outputs,
                                                            std::span<const int> state_outputs) {
  ++clock_;
  for (int index = 0; index < std::ssize(outputs); ++index) {
    Value& output = outputs[index];
    if (output.is_released()) return Within("an output", ReleasedWeightError());
    first_buffer_of_node_ = static_cast<int>(buffers_.size());
    GRUVE_ASSIGN_OR_RETURN(output, Packed(output, output.type));
    std::vector<StridedCopy> copies;
    if (std::ranges::count(state_outputs, index) > 0) copies = deferred_.CopiesOut(output);
    if (copies.empty()) {
      deferred_.Take(output, copies);
      AddCall(std::move(copies));
      Use(output.buffer);
      continue;
    }
    for (const StridedCopy& copy : copies) Use(copy.read_buffer());
    plan_.held_bytes_ += std::ssize(copies) * int64_t{sizeof(StridedCopy)};
    plan_.output_copies_[index] = std::move(copies);
  }
  for (int index = 0; index < std::ssize(inputs); ++index) {
    if (inputs[index].buffer >= 0 && !plan_.input_addresses_.contains(index))
      is_used_[inputs[index].buffer] = true;
  }
  for (size_t buffer = 0; defers_copies() && buffer < buffers_.size(); ++buffer) {
    if (!is_used_[buffer]) buffers_[buffer].bytes = 0;
  }
  ArenaLayout layout = LayOutArena(buffers_);
  if (layout.bytes > kMaxRowBytes) {
    return TooLarge("these input shapes need ", layout.bytes,
                    " bytes of working memory, above the limit of ", kMaxRowBytes);
  }
  plan_.inputs_ = std::move(inputs);
  plan_.outputs_ = std::move(outputs);
  plan_.slots_ = std::move(layout.slots);
  plan_.row_bytes_ = layout.bytes;
  plan_.best_row_count_ = BestRowCount(layout.bytes, weight_bytes_);
  // Touching memory is work too, even where nothing is computed.
  plan_.work_ += static_cast<double>(layout.bytes);
  plan_.held_bytes_ += folded_bytes_ + kBytesPerCall * (std::ssize(plan_.calls_) + 1);
  return std::make_shared<const Plan>(std::move(plan_));
}

absl::StatusOr<Dims> Planner::CheckSize(DataType type, const Shape& shape) const {
  GRUVE_ASSIGN_OR_RETURN(Dims dims, Dims::Packed(shape));
  // The other axes of an empty tensor count too, since kernels loop over them.
  int64_t bytes = ElementBytes(type);
  for (const int64_t size : shape) bytes *= std::max<int64_t>(size, 1);
  if (bytes > kMaxRowBytes && !tracing_) {
    return TooLarge("a tensor of ", TypeName(type), " ", dims.ToString(), " is above the limit of ",
                    kMaxRowBytes, " bytes");
  }
  return dims;
}

absl::StatusOr<Value> Planner::NewBuffer(DataType type, const Shape& shape) {
  GRUVE_ASSIGN_OR_RETURN(const Dims dims, CheckSize(type, shape));
  Value value = {.type = type, .dims = dims, .buffer = static_cast<int>(buffers_.size())};
  buffers_.push_back({value.byte_count(), clock_, clock_});
  reads_left_.push_back(0);
  is_used_.push_back(false);
  return value;
}

absl::StatusOr<Value> Planner::NewConstant(DataType type, const Shape& shape) {
  GRUVE_ASSIGN_OR_RETURN(const Dims dims, CheckSize(type, shape));
  folded_bytes_ += dims.element_count() * ElementBytes(type);
  if (folded_bytes_ > kMaxFoldedBytes) {
    return TooLarge("the constants computed so far take ", folded_bytes_,
                    " bytes, above the limit of ", kMaxFoldedBytes);
  }
  GRUVE_ASSIGN_OR_RETURN(const Tensor tensor, Tensor::Allocate(type, shape));
  return Value::Constant(tensor);
}

absl::StatusOr<Value> Planner::Packed(const Value& value, DataType type) {
  if (!value.is_present() || (value.type == type && value.dims.IsFullyPacked())) return value;
  if (value.is_constant()) {
    GRUVE_ASSIGN_OR_RETURN(Value copy, NewConstant(type, value.shape()));
    GRUVE_RETURN_IF_ERROR(Copy(value.constant(), copy.constant()));
    return copy;
  }
  GRUVE_ASSIGN_OR_RETURN(Value copy, NewBuffer(type, value.shape()));
  GRUVE_RETURN_IF_ERROR(AddCopy(value, copy));
  return copy;
}

absl::Status Planner::AddCopy(const Value& from, const Value& to) {
  if (tracing_ || (defers_copies() && deferred_.Add(from, to, buffers_[to.buffer].bytes)))
    return absl::OkStatus();
  if (deferred_.IsOrigin(to.buffer)) {
    std::vector<StridedCopy> copies;
    deferred_.TakeBuffers(0, copies);
    AddCall(std::move(copies));
  }
  return AddKernel(CopyKernel(from, to), 0, std::array{from, to});
}

absl::Status Planner::AddKernel(Kernel kernel, double work, std::span<const Value> reads) {
  if (tracing_) return absl::OkStatus();
  std::vector<StridedCopy> copies;
  for (const Value& value : reads) {
    deferred_.Take(value, copies);
    Use(value.buffer);
  }
  deferred_.TakeBuffers(first_buffer_of_node_, copies);
  AddCall(std::move(copies));
  if (defers_copies()) std::fill(is_used_.begin() + first_buffer_of_node_, is_used_.end(), true);
  AddCall(std::move(kernel));
  plan_.work_ += work;
  return absl::OkStatus();
}

void Planner::AddCall(std::vector<StridedCopy> copies) {
  if (copies.empty()) return;
  for (const StridedCopy& copy : copies) {
    Use(copy.read_buffer());
    Use(copy.written_buffer());
  }
  plan_.held_bytes_ += std::ssize(copies) * int64_t{sizeof(StridedCopy)};
  AddCall([copies = std::move(copies)](const Rows& rows) {
    for (const StridedCopy& copy : copies) copy.Run(rows);
    return absl::OkStatus();
  });
}

void Planner::AddCall(Kernel kernel) {
  if (offer_ && offer_->taken) {
    plan_.calls_.back().kernel = std::move(kernel);
  } else if (node_ != nullptr) {
    plan_.calls_.push_back(
        {std::move(kernel), FindOperator(node_->op)->name, node_->name, node_->id});
  } else {
    plan_.calls_.push_back({.kernel = std::move(kernel), .node_id = -1});
  }
  offer_.reset();
}

absl::Status Planner::AddHeldBytes(int64_t bytes) {
  plan_.held_bytes_ += bytes;
  if (plan_.held_bytes_ <= kMaxHeldBytes) return absl::OkStatus();
  return TooLarge("the tables of the operators so far take ", plan_.held_bytes_,
                  " bytes, above the limit of ", kMaxHeldBytes);
}

void Planner::OfferFusion(const Value& source, const Value& result, std::any fusable) {
  offer_ = {source, result, std::move(fusable)};
}

std::any Planner::AcceptFusion(const Value& result) {
  if (!offer_ || !IsLastRead(result) || offer_->result.buffer != result.buffer ||
      offer_->result.dims != result.dims || offer_->result.offset != result.offset) {
    return {};
  }
  offer_->taken = true;
  KeepAlive(offer_->source);
  buffers_[result.buffer].bytes = 0;
  return std::move(offer_->fusable);
}

absl::Status Planner::RunNow(const Kernel& kernel, double work) {
  folded_work_ += work;
  if (folded_work_ > kMaxFoldedWork) {
    return TooLarge("computing the constants takes over ", kMaxFoldedWork, " operations");
  }
  return kernel(Rows(1, {}, nullptr, workspace_));
}

bool Planner::IsLastRead(const Value& value) const {
  return depth_ == 1 && value.buffer >= 0 && reads_left_[value.buffer] == 1 &&
         !deferred_.IsOrigin(value.buffer);
}

void Planner::ExpectReads(const Value& value, int count) {
  if (value.buffer >= 0) reads_left_[value.buffer] += count;
}

void Planner::Use(int buffer) {
  if (buffer < 0) return;
  buffers_[buffer].last = clock_;
  is_used_[buffer] = true;
}

void Planner::KeepAlive(const Value& value) {
  if (value.buffer >= 0) buffers_[value.buffer].last = clock_;
}

}  // namespace gruve
