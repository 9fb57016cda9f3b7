// A plan is a graph compiled to a list of kernels, for the input shapes of one row.

#ifndef GRUVE_GRAPH_PLAN_H_
#define GRUVE_GRAPH_PLAN_H_

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/graph/layout.h"
#include "gruve/graph/requester.h"
#include "gruve/graph/value.h"

namespace gruve {

// A plan is immutable. Many threads may run it at once, each in its own workspace, for any number
// of rows. Once the workspace has grown, a run allocates nothing.
//
// To run it, call Bind, write each row of the inputs, call Run, and read each row of the outputs.
class Plan {
 public:
  // These are in the graph's order, and packed. An input that is absent or constant is not written.
  const std::vector<Value>& inputs() const { return inputs_; }
  const std::vector<Value>& outputs() const { return outputs_; }

  // Returns an estimate of the multiply-adds for one row.
  double work() const { return work_; }
  // The working memory of one row.
  int64_t row_bytes() const { return row_bytes_; }
  // The memory that the plan itself holds, apart from shared weights.
  int64_t held_bytes() const { return held_bytes_; }
  // The most rows worth running at once: enough to reuse the weights, few enough to stay in cache.
  int64_t best_row_count() const { return best_row_count_; }

  absl::StatusOr<Rows> Bind(int64_t row_count, Workspace& workspace) const;
  // May overwrite the inputs. Any one row can cause an error, after which no output is valid. The
  // run stops between kernels if `requester` is given and has gone away.
  absl::Status Run(const Rows& rows, const Requester* requester = nullptr) const;

  // The state that MakeStepPlan was told of may have no memory in the arena, so it must be written
  // and read through these. `data` must stay as it is until the outputs have been read.
  void WriteInput(int input, const std::byte* data, const Rows& rows, int64_t row) const;
  void ReadOutput(int output, const Rows& rows, int64_t row, std::byte* to) const;
  // Returns whether ReadOutput may read the memory that WriteInput was given.
  bool reads_inputs_in_place() const { return !input_addresses_.empty(); }

 private:
  friend class Planner;

  struct Call {
    Kernel kernel;
    // The kernel's node, for errors and profiles. `op` is empty for a copy that packs an output.
    std::string_view op;
    std::string name;
    int node_id;
  };

  std::vector<Value> inputs_;
  std::vector<Value> outputs_;
  // For each input that stays outside the arena, the value that holds its address.
  std::map<int, Value> input_addresses_;
  // For each output that is gathered only when it is read, the copies that do so.
  std::map<int, std::vector<StridedCopy>> output_copies_;
  std::vector<Call> calls_;
  std::vector<BufferSlot> slots_;
  int64_t row_bytes_ = 0;
  int64_t best_row_count_ = 1;
  int64_t held_bytes_ = 0;
  double work_ = 0;
  bool keeps_denormals_ = false;
};

}  // namespace gruve

#endif  // GRUVE_GRAPH_PLAN_H_
