// Compiles a graph into a plan.

#ifndef GRUVE_GRAPH_PLANNER_H_
#define GRUVE_GRAPH_PLANNER_H_

#include <any>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "gruve/graph/arena_layout.h"
#include "gruve/graph/deferred_copies.h"
#include "gruve/graph/graph.h"
#include "gruve/graph/op_context.h"
#include "gruve/graph/packed_weights.h"
#include "gruve/graph/plan.h"
#include "gruve/graph/trace.h"

namespace gruve {

absl::StatusOr<std::shared_ptr<const Plan>> MakePlan(const Graph& graph,
                                                     std::span<const PlanInput> inputs,
                                                     PackedWeights& weights);

// Makes the plan of a step. A large state is then read where it lies, and each of its elements is
// copied once. See Plan::WriteInput.
struct StatePorts {
  std::vector<int> inputs;
  std::vector<int> outputs;
};
absl::StatusOr<std::shared_ptr<const Plan>> MakeStepPlan(const Graph& graph,
                                                         std::span<const PlanInput> inputs,
                                                         const StatePorts& state,
                                                         PackedWeights& weights);

// Builds one plan, a node at a time, on one thread. Operators reach it through OpContext.
class Planner {
 public:
  // Limits for one row of a request, and for what is computed in advance from constants.
  static constexpr int64_t kMaxRowBytes = int64_t{1} << 31;
  static constexpr int64_t kMaxFoldedBytes = int64_t{1} << 29;
  static constexpr double kMaxFoldedWork = 2e9;
  // The limit on the tables that the kernels of one plan hold, such as the roots of an FFT.
  static constexpr int64_t kMaxHeldBytes = int64_t{1} << 30;
  // The limit on nodes and values together, counted again for each iteration of a Loop.
  static constexpr int kMaxGraphSize = 1 << 20;

  Planner(PackedWeights& weights, bool tracing, bool has_no_sessions = false)
      : weights_(weights), tracing_(tracing), has_no_sessions_(has_no_sessions) {}

  // Plans each node of `graph`. `values` has an entry for each ValueId, with the inputs set.
  absl::Status AddGraph(const Graph& graph, std::vector<Value>& values,
                        std::vector<std::vector<AxisUse>>* uses = nullptr);
  absl::StatusOr<std::vector<Value>> AddNode(const Node& node, std::vector<Value> inputs,
                                             std::vector<AxisUse>* uses = nullptr);
  absl::StatusOr<std::shared_ptr<const Plan>> Finish(std::vector<Value> inputs,
                                                     std::vector<Value> outputs,
                                                     std::span<const int> state_outputs);
  // Leaves an input outside the arena if it is large, and from then on defers copies.
  absl::Status ReadInPlace(int index, const Value& input);

  PackedWeights& weights() const { return weights_; }
  bool is_tracing() const { return tracing_; }
  bool has_no_sessions() const { return has_no_sessions_; }
  // Returns whether folding has passed its limit on bytes or on work.
  bool is_over_folding_limit() const {
    return folded_bytes_ > kMaxFoldedBytes || folded_work_ > kMaxFoldedWork;
  }

  // Returns whether the node being planned makes the last read of the buffer of `value`.
  bool IsLastRead(const Value& value) const;

  // The rest implement the members of OpContext.
  absl::StatusOr<Dims> CheckSize(DataType type, const Shape& shape) const;
  absl::StatusOr<Value> NewBuffer(DataType type, const Shape& shape);
  absl::StatusOr<Value> NewConstant(DataType type, const Shape& shape);
  absl::StatusOr<Value> Packed(const Value& value, DataType type);
  // The kernel may use `reads`, and the buffers that its node has made.
  absl::Status AddKernel(Kernel kernel, double work, std::span<const Value> reads);
  absl::Status AddCopy(const Value& from, const Value& to);
  bool defers_copies() const { return plan_.reads_inputs_in_place(); }
  absl::Status AddHeldBytes(int64_t bytes);
  void KeepDenormals() { plan_.keeps_denormals_ = true; }
  absl::Status RunNow(const Kernel& kernel, double work);
  void OfferFusion(const Value& source, const Value& result, std::any fusable);
  std::any AcceptFusion(const Value& result);

 private:
  // The offer to fuse the last kernel. See OpContext::OfferFusion.
  struct Offer {
    Value source;
    Value result;
    std::any fusable;
    bool taken = false;
  };

  void AddCall(Kernel kernel);
  void AddCall(std::vector<StridedCopy> copies);
  void KeepAlive(const Value& value);
  // Records that a kernel uses the buffer, if it is one, at this point of the plan.
  void Use(int buffer);
  void ExpectReads(const Value& value, int count);

  PackedWeights& weights_;
  const bool tracing_;
  const bool has_no_sessions_;
  Plan plan_;
  std::vector<BufferLife> buffers_;
  // For each buffer, how many reads of it the main graph's nodes and outputs have yet to make.
  std::vector<int> reads_left_;
  // For each buffer, whether it needs memory. One that only deferred copies involve does not.
  std::vector<bool> is_used_;
  DeferredCopies deferred_;
  std::optional<Offer> offer_;
  const Node* node_ = nullptr;
  int first_buffer_of_node_ = 0;
  // The depth is 1 in the main graph, and more in a subgraph.
  int depth_ = 0;
  int64_t weight_bytes_ = 0;
  // Counts nodes and values, for the lifetimes of buffers and for kMaxGraphSize.
  int clock_ = 0;
  int64_t folded_bytes_ = 0;
  double folded_work_ = 0;
  Workspace workspace_;
};

}  // namespace gruve

#endif  // GRUVE_GRAPH_PLANNER_H_
