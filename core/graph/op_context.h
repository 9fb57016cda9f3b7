// The interface that operators are written against.

#ifndef GRUVE_GRAPH_OP_CONTEXT_H_
#define GRUVE_GRAPH_OP_CONTEXT_H_

#include <any>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "gruve/graph/axis_use.h"
#include "gruve/graph/graph.h"
#include "gruve/graph/packed_weights.h"
#include "gruve/graph/value.h"
#include "gruve/gru/engine.h"
#include "gruve/tensor/status.h"

namespace gruve {

class Planner;

// Returns the error for a node that is wrong whatever the inputs are, which fails the model's load.
// Use Invalid if other input shapes might work.
template <typename... Parts>
absl::Status Malformed(const Parts&... parts) {
  return absl::FailedPreconditionError(absl::StrCat(parts...));
}

inline absl::Status ReleasedWeightError() {
  return absl::InternalError("it reads a weight that was released after packing");
}

// Converts `axis`, which counts from the end if it is negative, to an index below `rank`.
absl::StatusOr<int> ResolveAxis(int64_t axis, int rank);
// Converts a list of axes, none of which may repeat.
absl::StatusOr<Shape> ResolveAxes(const Shape& axes, int rank);

// Converts `index`, which counts from the end if it is negative, to one below `size`.
inline absl::StatusOr<int64_t> ResolveIndex(int64_t index, int64_t size) {
  if (index < -size || index >= size) {
    return Invalid("index ", index, " is out of range for an axis of size ", size);
  }
  return index < 0 ? index + size : index;
}

// What an operator sees while one node is planned for the shapes of one row. It lasts only for that
// call, so kernels must not capture it.
//
// If all the inputs are constants, the node is folded: new values are constants too, and kernels
// run at once. An operator therefore needs no second implementation for constants.
class OpContext {
 public:
  OpContext(Planner& planner, const Node& node, std::vector<Value> inputs);

  const Node& node() const { return node_; }
  const Attributes& attributes() const { return node_.attributes; }
  const EngineOptions& engine_options() const { return weights().options(); }

  // Returns whether the kernels are kept in a plan, as opposed to folded or only traced. Only then
  // is it worth choosing layouts and kernels for speed.
  bool will_run() const { return !folding_ && !only_traced(); }
  // Returns whether the kernels are discarded, because only shapes and axis uses are wanted.
  bool only_traced() const;

  // Returns whether a result may depend in its last bits on its place in the sequence.
  bool has_no_sessions() const;

  // Inputs

  int input_count() const { return static_cast<int>(inputs_.size()); }
  // An index past the last input gives an absent value.
  const Value& input(int index) const { return index < input_count() ? inputs_[index] : absent_; }
  // These checks pass if the input is absent.
  absl::Status ExpectType(int index, DataType type) const;
  absl::Status ExpectShape(int index, const Shape& shape, const char* what) const;
  absl::Status ExpectRank(int index, int rank) const;
  // Returns the elements of an integer input, which must be among the operator's shape_inputs.
  absl::StatusOr<Shape> Ints(int index) const;
  // Returns the one element of such an input, or `fallback` if the input is absent.
  absl::StatusOr<int64_t> IntOr(int index, int64_t fallback) const;
  // Works like Ints, for an input of floats.
  absl::StatusOr<std::vector<float>> Floats(int index) const;
  // Returns a list that is an attribute in old opsets and an input in new ones, if either is given.
  absl::StatusOr<std::optional<Shape>> IntsOf(std::string_view attribute, int index) const;
  // Returns whether each of these inputs is absent or a weight.
  bool AreWeights(std::initializer_list<int> indices) const;

  // Values

  // New values are packed and uninitialised. Other nodes cannot use a temporary until SetOutput.
  absl::StatusOr<Value> NewTemporary(DataType type, const Shape& shape);
  absl::StatusOr<Value> NewOutput(int index, DataType type, const Shape& shape);
  // Returns a temporary whose axes lie in memory in the same order as those of the largest input
  // that has its rank and is not constant. Transposed by its MemoryOrder(), it is packed.
  absl::StatusOr<Value> NewTemporaryLikeInputs(DataType type, const Shape& shape);
  // Returns whether an input is packed and has no later reader, so that it can be updated in place.
  bool CanOverwrite(int index) const;
  // `value` may be any view of an input, a temporary or a constant.
  absl::Status SetOutput(int index, const Value& value);
  bool WantsOutput(int index) const;

  // These return `value` itself if it is absent or already has the layout, and otherwise a copy.
  absl::StatusOr<Value> Packed(const Value& value) { return Packed(value, value.type); }
  absl::StatusOr<Value> Packed(const Value& value, DataType type);
  absl::StatusOr<Value> WithUnitStride(const Value& value);
  absl::StatusOr<Value> Reshaped(const Value& value, const Shape& shape);
  // Returns an input that must be int32 or int64 as packed int64.
  absl::StatusOr<Value> PackedIndices(int index);
  // Returns a view with leading axes of size 1, so that broadcasting leaves the rows axis alone.
  static Value WithRank(const Value& value, int rank);

  // Kernels

  // Adds a kernel to the plan. `work` counts one row's multiply-adds, if they outnumber outputs.
  absl::Status Emit(Kernel kernel, double work = 0);
  // Charges memory that a kernel has captured to the model's cache of plans. Fails if the plan's
  // kernels together hold more than Planner::kMaxHeldBytes.
  absl::Status AddHeldBytes(int64_t bytes);
  absl::Status EmitCopy(const Value& from, const Value& to);
  // Returns whether copies that follow each other are merged, so that one may cost nothing.
  bool defers_copies() const;
  // Declares that the node's kernels read an input only through `value`, which is a part or a copy
  // of it. A deferred copy then need not produce the rest.
  void ReadOnlyThrough(int index, const Value& value) { reads_[index] = value; }

  // Offers to fuse the kernel just emitted, which reads only `source`, into the only node that
  // reads the first output. `fusable` holds what that node needs to compute that output in pieces.
  void OfferFusion(const Value& source, std::any fusable);
  // Accepts the offer for an input and returns its `fusable`, or returns nothing. The input then
  // has no memory, and the next kernel that is emitted must do the work of both nodes.
  std::any AcceptFusion(int index);

  // Returns the result of `pack`, which returns a StatusOr<T>. It runs once a node and type, for
  // all the model's plans, so it must depend only on the node and on inputs that AreWeights.
  template <typename T, typename Pack>
  absl::StatusOr<std::shared_ptr<const T>> PackOnce(const Pack& pack) {
    uses_packed_weights_ = true;
    return weights().GetOrPack<T>(node_.id, pack);
  }

  // Declarations for the streaming proof

  void DeclareAxis(const AxisUse& use);
  // Declares that axes [first, last) of an input pass frame by frame to output axes `shift` later.
  void KeepAxes(int index, int first, int last, int shift = 0);
  // Declares that every axis of an input passes frame by frame, broadcast to `output_rank`.
  void KeepBroadcastAxes(int index, int output_rank);

 private:
  friend class Planner;

  PackedWeights& weights() const;

  Planner& planner_;
  const Node& node_;
  const Value absent_;
  const std::vector<Value> inputs_;
  std::vector<Value> reads_;
  const bool folding_;
  bool uses_packed_weights_ = false;
  std::vector<Value> outputs_;
  std::vector<AxisUse> uses_;
};

}  // namespace gruve

#endif  // GRUVE_GRAPH_OP_CONTEXT_H_
