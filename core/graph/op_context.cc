#include "gruve/graph/op_context.h"

#include <algorithm>

#include "gruve/graph/layout.h"
#include "gruve/graph/planner.h"
#include "gruve/tensor/copy.h"

namespace gruve {
namespace {

// Converts input number `index` to a list whose elements have `type`.
template <typename List>
absl::StatusOr<List> ReadConstantList(const Value& value, int index, DataType type) {
  constexpr int64_t kMaxList = 1 << 16;
  if (!value.is_constant()) return Unsupported("its input ", index, " is not known in advance");
  if (IsFloating(value.type) != IsFloating(type) || value.element_count() > kMaxList) {
    return Malformed("its input ", index, " is ", value.Describe(), ", expected a few ",
                     IsFloating(type) ? "floats" : "integers");
  }
  List list(value.element_count());
  GRUVE_ASSIGN_OR_RETURN(const Dims dims, Dims::Packed(value.shape()));
  GRUVE_RETURN_IF_ERROR(Copy(value.constant(), Tensor::Borrow(type, dims, list.data())));
  return list;
}

}  // namespace

absl::StatusOr<int> ResolveAxis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) {
    return Invalid("axis ", axis, " is out of range for ", rank, " axes");
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

absl::StatusOr<Shape> ResolveAxes(const Shape& axes, int rank) {
  Shape resolved;
  for (const int64_t axis : axes) {
    GRUVE_ASSIGN_OR_RETURN(const int index, ResolveAxis(axis, rank));
    if (std::ranges::count(resolved, index) > 0) return Invalid("axis ", axis, " is named twice");
    resolved.push_back(index);
  }
  return resolved;
}

OpContext::OpContext(Planner& planner, const Node& node, std::vector<Value> inputs)
    : planner_(planner),
      node_(node),
      inputs_(std::move(inputs)),
      reads_(inputs_),
      folding_(std::ranges::all_of(
          inputs_, [](const Value& value) { return value.is_constant() || !value.is_present(); })),
      outputs_(node.outputs.size()) {}

PackedWeights& OpContext::weights() const { return planner_.weights(); }

bool OpContext::only_traced() const { return !folding_ && planner_.is_tracing(); }

bool OpContext::has_no_sessions() const { return planner_.has_no_sessions(); }

absl::Status OpContext::ExpectType(int index, DataType type) const {
  const Value& value = input(index);
  if (!value.is_present() || value.type == type) return absl::OkStatus();
  return Unsupported("its input ", index, " has type ", TypeName(value.type), ", expected ",
                     TypeName(type));
}

absl::Status OpContext::ExpectShape(int index, const Shape& shape, const char* what) const {
  const Value& value = input(index);
  if (!value.is_present() || value.shape() == shape) return absl::OkStatus();
  return Invalid(what, " has shape ", ShapeToString(value.shape()), ", expected ",
                 ShapeToString(shape));
}

absl::Status OpContext::ExpectRank(int index, int rank) const {
  const Value& value = input(index);
  if (!value.is_present() || value.rank() == rank) return absl::OkStatus();
  return Invalid("its input ", index, " has shape ", ShapeToString(value.shape()), ", expected ",
                 rank, " axes");
}

absl::StatusOr<Shape> OpContext::Ints(int index) const {
  return ReadConstantList<Shape>(input(index), index, DataType::kInt64);
}

absl::StatusOr<int64_t> OpContext::IntOr(int index, int64_t fallback) const {
  const Value& value = input(index);
  if (!value.is_present()) return fallback;
  if (value.element_count() != 1) {
    return Invalid("its input ", index, " is ", value.Describe(), ", expected one integer");
  }
  GRUVE_ASSIGN_OR_RETURN(const Shape ints, Ints(index));
  return ints[0];
}

absl::StatusOr<std::vector<float>> OpContext::Floats(int index) const {
  return ReadConstantList<std::vector<float>>(input(index), index, DataType::kFloat32);
}

absl::StatusOr<std::optional<Shape>> OpContext::IntsOf(std::string_view attribute,
                                                       int index) const {
  if (input(index).is_present()) return Ints(index);
  if (attributes().Has(attribute)) return attributes().Ints(attribute);
  return std::nullopt;
}

bool OpContext::AreWeights(std::initializer_list<int> indices) const {
  return std::ranges::all_of(
      indices, [&](int index) { return input(index).is_weight || !input(index).is_present(); });
}

absl::StatusOr<Value> OpContext::NewTemporary(DataType type, const Shape& shape) {
  return folding_ ? planner_.NewConstant(type, shape) : planner_.NewBuffer(type, shape);
}

absl::StatusOr<Value> OpContext::NewOutput(int index, DataType type, const Shape& shape) {
  GRUVE_ASSIGN_OR_RETURN(Value value, NewTemporary(type, shape));
  GRUVE_RETURN_IF_ERROR(SetOutput(index, value));
  return value;
}

absl::StatusOr<Value> OpContext::NewTemporaryLikeInputs(DataType type, const Shape& shape) {
  GRUVE_ASSIGN_OR_RETURN(Value value, NewTemporary(type, shape));
  const Value* lead = nullptr;
  for (const Value& input : inputs_) {
    if (input.is_constant() || input.rank() != value.rank()) continue;
    if (lead == nullptr || input.element_count() > lead->element_count()) lead = &input;
  }
  if (lead == nullptr || !will_run() || value.element_count() == 0) return value;
  const Shape order = MemoryOrder(lead->dims);
  int64_t stride = 1;
  for (int place = value.rank() - 1; place >= 0; --place) {
    const auto axis = static_cast<int>(order[place]);
    value.dims = value.dims.With(axis, shape[axis], stride);
    stride *= shape[axis];
  }
  return value;
}

bool OpContext::CanOverwrite(int index) const {
  return will_run() && input(index).dims.IsFullyPacked() && planner_.IsLastRead(input(index));
}

absl::Status OpContext::SetOutput(int index, const Value& value) {
  if (!value.is_present()) return Unsupported("its output has over ", Dims::kMaxRank, " axes");
  GRUVE_RETURN_IF_ERROR(planner_.CheckSize(value.type, value.shape()).status());
  if (index < std::ssize(outputs_)) outputs_[index] = value;
  return absl::OkStatus();
}

bool OpContext::WantsOutput(int index) const { return node_.output(index) != kNoValue; }

absl::StatusOr<Value> OpContext::Packed(const Value& value, DataType type) {
  return planner_.Packed(value, type);
}

absl::StatusOr<Value> OpContext::WithUnitStride(const Value& value) {
  const int last = value.rank() - 1;
  if (last < 0 || value.dims.stride(last) == 1) return value;
  GRUVE_ASSIGN_OR_RETURN(const Value packed, value.size(last) <= 1 ? value : Packed(value));
  return packed.View(packed.dims.With(last, value.size(last), 1));
}

absl::StatusOr<Value> OpContext::Reshaped(const Value& value, const Shape& shape) {
  GRUVE_ASSIGN_OR_RETURN(const Dims dims, Dims::Packed(shape));
  if (dims.element_count() != value.element_count()) {
    return Invalid("cannot reshape ", ShapeToString(value.shape()), " to ", ShapeToString(shape));
  }
  if (const std::optional<Dims> view = value.dims.Reshaped(shape)) return value.View(*view);
  GRUVE_ASSIGN_OR_RETURN(const Value packed, Packed(value));
  return packed.View(dims);
}

absl::StatusOr<Value> OpContext::PackedIndices(int index) {
  if (input(index).type != DataType::kInt32)
    GRUVE_RETURN_IF_ERROR(ExpectType(index, DataType::kInt64));
  return Packed(input(index), DataType::kInt64);
}

Value OpContext::WithRank(const Value& value, int rank) {
  Value result = value;
  while (result.is_present() && result.rank() < rank) result.dims = result.dims.By(1, 0);
  return result;
}

absl::Status OpContext::Emit(Kernel kernel, double work) {
  // A kernel that does not use the packed weights would read the released ones.
  if (!uses_packed_weights_ && std::ranges::any_of(inputs_, &Value::is_released)) {
    return ReleasedWeightError();
  }
  return folding_ ? planner_.RunNow(kernel, work)
                  : planner_.AddKernel(std::move(kernel), work, reads_);
}

absl::Status OpContext::AddHeldBytes(int64_t bytes) {
  return will_run() ? planner_.AddHeldBytes(bytes) : absl::OkStatus();
}

absl::Status OpContext::EmitCopy(const Value& from, const Value& to) {
  if (to.element_count() == 0 || only_traced()) return absl::OkStatus();
  const Value source = WithRank(from, to.rank());
  if (folding_ || from.is_released()) return Emit(CopyKernel(source, to));
  return planner_.AddCopy(source, to);
}

bool OpContext::defers_copies() const { return will_run() && planner_.defers_copies(); }

void OpContext::OfferFusion(const Value& source, std::any fusable) {
  if (will_run()) planner_.OfferFusion(source, outputs_[0], std::move(fusable));
}

std::any OpContext::AcceptFusion(int index) { return planner_.AcceptFusion(input(index)); }

void OpContext::DeclareAxis(const AxisUse& use) {
  if (planner_.is_tracing()) uses_.push_back(use);
}

void OpContext::KeepAxes(int index, int first, int last, int shift) {
  for (int axis = first; axis < last; ++axis) {
    DeclareAxis({.input = index, .axis = axis, .output_axis = axis + shift});
  }
}

void OpContext::KeepBroadcastAxes(int index, int output_rank) {
  const int rank = input(index).rank();
  KeepAxes(index, 0, rank, output_rank - rank);
}

}  // namespace gruve
