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

// The node is wrong whatever the model's inputs are, so the model fails to load. Where other input
// shapes might do, use Invalid.
template <typename... Parts>
absl::Status Malformed(const Parts&... parts) {
  return absl::FailedPreconditionError(absl::StrCat(parts...));
}

inline absl::Status ReleasedWeightError() {
  return absl::InternalError("it reads a weight that was released after packing");
}

// `axis`, which may count from the end, as an index below `rank`.
absl::StatusOr<int> ResolveAxis(int64_t axis, int rank);
// The same for a list, in which none may repeat.
absl::StatusOr<Shape> ResolveAxes(const Shape& axes, int rank);

// What an operator sees while one node is planned for one row's shapes.
//
// An operator is written once. If all its inputs are constants, its new values are constants too,
// and its kernels run at once.
class OpContext {
 public:
  OpContext(Planner& planner, const Node& node, std::vector<Value> inputs);

  const Node& node() const { return node_; }
  const Attributes& attributes() const { return node_.attributes; }
  const EngineOptions& engine_options() const { return weights().options(); }

  // Whether the plan will run, rather than be folded now or only be traced. Only then is it worth
  // choosing layouts and kernels for speed.
  bool will_run() const { return !folding_ && !only_traced(); }
  // Whether its kernels are thrown away.
  bool only_traced() const;

  // Inputs

  int input_count() const { return static_cast<int>(inputs_.size()); }
  // Absent past the last one.
  const Value& input(int index) const { return index < input_count() ? inputs_[index] : absent_; }
  // These pass for an absent input.
  absl::Status ExpectType(int index, DataType type) const;
  absl::Status ExpectShape(int index, const Shape& shape, const char* what) const;
  absl::Status ExpectRank(int index, int rank) const;
  // The elements of an integer input that is one of the operator's shape_inputs.
  absl::StatusOr<Shape> Ints(int index) const;
  // A list that is an attribute in old opsets and an input in new ones. Empty if it is neither.
  absl::StatusOr<std::optional<Shape>> IntsOf(std::string_view attribute, int index) const;
  // Whether each of these inputs is absent or a weight.
  bool AreWeights(std::initializer_list<int> indices) const;

  // Values

  // Packed and uninitialised. A temporary can be used only by this node, unless it is an output.
  absl::StatusOr<Value> NewTemporary(DataType type, const Shape& shape);
  absl::StatusOr<Value> NewOutput(int index, DataType type, const Shape& shape);
  // A temporary without gaps, whose axes lie in the order of the largest input of its rank that is
  // not constant. Transposed by its MemoryOrder(), it is packed.
  absl::StatusOr<Value> NewTemporaryLikeInputs(DataType type, const Shape& shape);
  // Whether an input is packed, and nothing else will read its memory, so that it can be an output.
  bool CanOverwrite(int index) const;
  // Any view of an input, a temporary or a constant.
  absl::Status SetOutput(int index, const Value& value);
  bool WantsOutput(int index) const;

  // `value` itself if it is as asked, otherwise a copy that is. An absent value stays absent.
  absl::StatusOr<Value> Packed(const Value& value) { return Packed(value, value.type); }
  absl::StatusOr<Value> Packed(const Value& value, DataType type);
  absl::StatusOr<Value> WithUnitStride(const Value& value);
  absl::StatusOr<Value> Reshaped(const Value& value, const Shape& shape);
  // A view with leading axes of size 1 added, so that it broadcasts below the rows axis.
  static Value WithRank(const Value& value, int rank);

  // Kernels

  // `work` is about the number of multiply-adds for one row, where that outweighs the output.
  absl::Status Emit(Kernel kernel, double work = 0);
  // Counts a table that a kernel has captured against the cache of plans.
  void NoteHeld(int64_t bytes);
  absl::Status EmitCopy(const Value& from, const Value& to);

  // Lets a node that alone reads the first output compute it piece by piece, in place of the kernel
  // just emitted, which reads only `source`. `recipe` tells it how.
  void OfferKernel(const Value& source, std::any recipe);
  // The recipe for an input, if one is on offer. The input then has no memory, and the next kernel
  // that is emitted must do the work of both.
  std::any TakeOverKernel(int index);

  // The result of `pack`, which returns a StatusOr<T>. It is made once for all the model's plans,
  // so it must depend only on the node and on inputs that AreWeights. One such result a node.
  template <typename T, typename Pack>
  absl::StatusOr<std::shared_ptr<const T>> PackOnce(const Pack& pack) {
    uses_packed_weights_ = true;
    return weights().GetOrPack<T>(node_.id, pack);
  }

  // Time

  void Use(const AxisUse& use);
  // Axes [first, last) of an input pass frame by frame to the output axes `shift` further on.
  void KeepAxes(int index, int first, int last, int shift = 0);
  // Every axis of an input passes frame by frame, broadcast to `output_rank`.
  void KeepBroadcastAxes(int index, int output_rank);

 private:
  friend class Planner;

  PackedWeights& weights() const;

  Planner& planner_;
  const Node& node_;
  const Value absent_;
  const std::vector<Value> inputs_;
  const bool folding_;
  bool uses_packed_weights_ = false;
  std::vector<Value> outputs_;
  std::vector<AxisUse> uses_;
};

}  // namespace gruve

#endif  // GRUVE_GRAPH_OP_CONTEXT_H_
