#include "gruve/recurrent/fused_group.h"

#include <algorithm>
#include <array>
#include <utility>

#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// Returns whether this step should read the weights backward. Steps alternate, so that each starts
// with the weights that are still in cache. A stream's steps are separate calls, so the flag is
// kept per thread, as the cache is. It has no effect on results.
bool FlipWeightOrder() {
  static thread_local bool backward = false;
  return backward = !backward;
}

// With fewer sequences than this, the inputs of several frames are multiplied at once (projected),
// so that the input weights are read less often.
constexpr int64_t kMinRowsUnprojected = 16;
// A sweep on several threads reads fewer weights if it has more stages, but the threads synchronise
// after each stage. So each thread's slice of a stage has at least this many weights.
constexpr int64_t kMinStageWeights = 96 << 10;
constexpr int64_t kMaxStages = 8;

// Runs one group from its first frame to its last. It lives on the stack of RunFusedGroup. It is a
// template so that a tiny layer without a cell state does not pay for one.
template <bool kHasCellState>
class GroupRun {
 public:
  // NOLINTNEXTLINE(*-member-init): only the entries in use are set, since clearing all costs time.
  GroupRun(const FusedCell& fused, const RecurrentPass& pass, const FusedGroup& group)
      : fused_(fused), group_(group), sequences_(fused.shape, pass, group.first) {}

  absl::Status Run(Scratch& scratch) {
    GRUVE_RETURN_IF_ERROR(PlaceBuffers(scratch));
    for (int64_t i = 0; i < group_.count; ++i) {
      Start(members_[i], states_ + i * fused_.state_width);
      if constexpr (kHasCellState) StartCell(members_[i], cells_ + i * fused_.width);
    }
    for (int64_t done = 0; done < sequences_.frames();) {
      done = QueueBatches(done);
      for (int64_t batch = 0, first = 0; batch < batch_count_; first += sizes_[batch++]) {
        GRUVE_RETURN_IF_ERROR(RunBatch(first, sizes_[batch]));
      }
    }
    for (int64_t i = 0; i < group_.count; ++i) {
      const Member& member = members_[i];
      if (kHasCellState && member.cell != member.sequence.final_cell) {
        std::copy_n(member.cell, fused_.shape.units, member.sequence.final_cell);
      }
      if (member.state == member.sequence.final_state) continue;
      std::copy_n(member.state, fused_.shape.state_size, member.sequence.final_state);
    }
    return absl::OkStatus();
  }

 private:
  // One sequence of the group. Each frame writes `next`, which is then swapped with `spare`.
  struct Member {
    Sequence sequence;
    const float* state;
    float* next;
    float* spare;
    // A unit's cell state is read by no other unit, so it needs no second buffer.
    const float* cell;
    float* next_cell;
  };

  bool UsesStepKernel() const { return fused_.kernels.step != nullptr && !group_.use_matmuls; }

  absl::Status PlaceBuffers(Scratch& scratch) {
    const int64_t count = group_.count;
    const bool projects = !UsesStepKernel() || (sequences_.frames() > 1 &&
                                                count < kMinRowsUnprojected && !fused_.fits_l1);
    // A matmul may write more rows than it is given.
    const int64_t projected =
        group_.use_matmuls ? kGroupRows : std::min(count * sequences_.frames(), kGroupRows);
    const int64_t gated = UsesStepKernel() ? 0 : group_.use_matmuls ? kGroupRows : count;
    const bool carries =
        UsesStepKernel() && projects && count == 1 && fused_.kernels.sweep != nullptr;
    const int64_t width = fused_.width;
    const int64_t gates_width = fused_.shape.gates * width;
    const int64_t states = 2 * count * fused_.state_width;
    const int64_t cells = kHasCellState ? count * width : 0;
    const int64_t from_state = gated * fused_.hidden.gates * width;
    const int64_t from_late = gated * fused_.late.gates * fused_.state_width;
    const int64_t each = gated * width;
    const int64_t floats = states + cells + from_state + from_late + 2 * each +
                           (projects ? (projected + 1) * gates_width : 0);
    const int64_t matmul_bytes = group_.use_matmuls ? fused_.matmul_bytes : 0;
    GRUVE_ASSIGN_OR_RETURN(const std::span memory,
                           scratch.Reserve(matmul_bytes + floats * sizeof(float)));
    matmul_scratch_ = memory.data();
    auto* unused = reinterpret_cast<float*>(memory.data() + matmul_bytes);
    const auto take = [&](int64_t size) { return std::exchange(unused, unused + size); };
    states_ = take(states);
    cells_ = take(cells);
    buffers_ = {take(from_state), take(from_late), take(each), take(each)};
    from_input_ = projects ? take(projected * gates_width) : nullptr;
    carry_ = carries ? unused : nullptr;
    return absl::OkStatus();
  }

  void Start(Member& member, float* own) {
    const Sequence& sequence = member.sequence = sequences_.Next(kHasCellState);
    member.state = sequence.initial_state;
    member.next = own + group_.count * fused_.state_width;
    member.spare = own;
    // A state that needs no padding is read and written in the caller's memory. The two buffers
    // alternate so that the last frame writes the final state.
    if (fused_.state_width != fused_.shape.state_size || sequence.initial_state == nullptr) {
      sequences_.ReadInitialState(sequence, own);
      member.state = own;
    } else if (sequence.initial_state != sequence.final_state) {
      (sequences_.frames() % 2 == 1 ? member.next : member.spare) = sequence.final_state;
    }
  }

  void StartCell(Member& member, float* own) const {
    const Sequence& sequence = member.sequence;
    member.next_cell = fused_.width != fused_.shape.units ? own : sequence.final_cell;
    member.cell = sequence.initial_cell;
    if (member.next_cell == own || sequence.initial_cell == nullptr) {
      sequences_.ReadInitialCell(sequence, member.next_cell);
      member.cell = member.next_cell;
    }
  }

  // Queues as many time steps after `done` as fit the arrays, and returns the new `done`.
  int64_t QueueBatches(int64_t done) {
    const std::span members(members_.data(), group_.count);
    int64_t queued = 0;
    int64_t batches = 0;
    for (; done < sequences_.frames() && queued + std::ssize(members) <= kGroupRows; ++done) {
      const int64_t frame = sequences_.FrameAfter(done);
      const int64_t first = queued;
      for (Member& member : members) {
        if (!sequences_.Has(member.sequence, frame)) [[unlikely]] {
          sequences_.Skip(member.sequence, frame);
          continue;
        }
        inputs_[queued] = sequences_.Input(member.sequence, frame);
        outputs_[queued] = sequences_.Output(member.sequence, frame);
        states_before_[queued] = std::exchange(member.state, member.next);
        if constexpr (kHasCellState) {
          cells_before_[queued] = std::exchange(member.cell, member.next_cell);
          cells_after_[queued] = member.next_cell;
        }
        states_after_[queued++] = member.next;
        std::swap(member.next, member.spare);
      }
      if (queued > first) sizes_[batches++] = queued - first;
    }
    batch_count_ = batches;
    queued_ = queued;
    return done;
  }

  absl::Status RunBatch(int64_t first, int64_t count) {
    const bool backward = FlipWeightOrder();
    const int64_t width = fused_.width;
    FrameBatch batch = {.output_size = fused_.shape.state_size,
                        .width = width,
                        .count = count,
                        .first = 0,
                        .end = width,
                        .inputs = &inputs_[first],
                        .from_input = from_input_ != nullptr
                                          ? from_input_ + first * fused_.shape.gates * width
                                          : nullptr,
                        .states = &states_before_[first],
                        .next_states = &states_after_[first],
                        .outputs = &outputs_[first],
                        .cells = &cells_before_[first],
                        .next_cells = &cells_after_[first]};
    if (carry_ != nullptr) return SweepStages(batch, backward);
    if (UsesStepKernel()) {
      return ForEachSlice(batch, [&](const FrameBatch& slice) { return Step(slice, backward); });
    }
    GRUVE_RETURN_IF_ERROR(
        ForEachSlice(batch, [&](const FrameBatch& slice) { return RunGates(slice, backward); }));
    if (!fused_.has_late_product()) return absl::OkStatus();
    batch.width = batch.end = fused_.state_width;
    return ForEachSlice(batch,
                        [&](const FrameBatch& slice) { return RunLateProduct(slice, backward); });
  }

  // Returns the multiple of units at which a slice may start. It keeps slices on separate cache
  // lines, and on the boundaries of every matrix's blocks or panels.
  int64_t SliceAlignment() const {
    const bool gates_fill_panels = UsesStepKernel() || fused_.hidden.gates == kPanelVectors;
    return kMaxLanes * (gates_fill_panels ? kBlockPanels : kPanelVectors);
  }

  template <typename Phase>
  absl::Status ForEachSlice(const FrameBatch& batch, const Phase& phase) const {
    if (group_.threads == nullptr) return phase(batch);
    const int64_t grain = SliceAlignment();
    const int64_t grains = (batch.end - batch.first + grain - 1) / grain;
    const int64_t parts = std::min<int64_t>(group_.threads->size(), grains);
    return group_.threads->ForEach(parts, [=](int64_t part, int /*thread*/, Scratch& /*scratch*/) {
      FrameBatch slice = batch;
      slice.first = batch.first + grains * part / parts * grain;
      slice.end = std::min(batch.first + grains * (part + 1) / parts * grain, batch.end);
      return phase(slice);
    });
  }

  absl::Status SweepStages(FrameBatch batch, bool backward) {
    Sweep sweep = {backward, !std::exchange(carrying_, true), carry_};
    const int64_t width = batch.width;
    int64_t units = width;
    if (group_.threads != nullptr) {
      const int64_t threads = group_.threads->size();
      const int64_t round = threads * SliceAlignment();
      const int64_t wanted =
          std::max(threads * kMinStageWeights / (fused_.shape.gates * width), width / kMaxStages);
      units = (wanted + round - 1) / round * round;
    }
    const int64_t last = (width - 1) / units * units;
    for (int64_t done = 0; done < width; done += units) {
      batch.first = backward ? last - done : done;
      batch.end = std::min(batch.first + units, width);
      if (group_.threads != nullptr) {
        sweep.stage_first = batch.first;
        sweep.stage_end = batch.end;
      }
      GRUVE_RETURN_IF_ERROR(
          ForEachSlice(batch, [this, sweep](const FrameBatch& slice) -> absl::Status {
            GRUVE_RETURN_IF_ERROR(Project(slice, sweep.backward));
            fused_.kernels.sweep(slice, fused_.step_panels.hidden, sweep);
            return absl::OkStatus();
          }));
    }
    return absl::OkStatus();
  }

  absl::Status Step(const FrameBatch& batch, bool backward) const {
    if (batch.from_input != nullptr) GRUVE_RETURN_IF_ERROR(Project(batch, backward));
    fused_.kernels.step(batch, fused_.step_panels, backward);
    return absl::OkStatus();
  }

  // Computes a whole step, or the step as far as the operands of its late product.
  absl::Status RunGates(const FrameBatch& batch, bool backward) const {
    if (!backward) GRUVE_RETURN_IF_ERROR(Project(batch, backward));
    GRUVE_RETURN_IF_ERROR(
        Multiply(fused_.hidden, batch, batch.states, batch.count, buffers_.from_state, backward));
    if (backward) GRUVE_RETURN_IF_ERROR(Project(batch, backward));
    const GateKernel& gates = fused_.kernels.gates;
    (fused_.has_late_product() ? gates.prepare : gates.advance)(batch, buffers_);
    return absl::OkStatus();
  }

  absl::Status RunLateProduct(const FrameBatch& batch, bool backward) const {
    std::array<const float*, kGroupRows> operands;
    for (int64_t i = 0; i < batch.count; ++i)
      operands[i] = buffers_.late_operands + i * fused_.width;
    GRUVE_RETURN_IF_ERROR(
        Multiply(fused_.late, batch, operands.data(), batch.count, buffers_.from_late, backward));
    fused_.kernels.gates.advance(batch, buffers_);
    return absl::OkStatus();
  }

  // For the first queued batch, multiplies the inputs of all the queued ones. Otherwise does
  // nothing.
  absl::Status Project(const FrameBatch& batch, bool backward) const {
    if (batch.from_input != from_input_) return absl::OkStatus();
    return Multiply(fused_.input, batch, inputs_.data(), queued_, from_input_, backward);
  }

  // Computes the columns of the product that belong to the batch's units.
  absl::Status Multiply(const FusedMatrix& matrix, const FrameBatch& batch, const float* const* in,
                        int64_t count, float* out, bool backward) const {
    if (group_.use_matmuls) return matrix.matmul->Multiply(in, count, out, matmul_scratch_);
    const Panels& panels = matrix.panels;
    const int64_t column = matrix.gates * batch.first;
    panels.MultiplyColumns({in, 1, count, out + column, panels.width()}, column,
                           matrix.gates * (batch.end - batch.first) / panels.lanes(), backward);
    return absl::OkStatus();
  }

  const FusedCell& fused_;
  const FusedGroup& group_;
  Sequences sequences_;

  std::byte* matmul_scratch_;
  float* states_;      // [2,count,state_width]
  float* cells_;       // [count,width]
  float* from_input_;  // Null if each step multiplies its own inputs.
  float* carry_;       // Null unless each step is a Sweep.
  bool carrying_ = false;
  GateBuffers buffers_;
  std::array<Member, kGroupRows> members_;

  // The queued frames, in order. sizes_ gives the number of frames in each time step's batch.
  int64_t queued_;
  int64_t batch_count_;
  std::array<int64_t, kGroupRows> sizes_;
  std::array<const float*, kGroupRows> inputs_;
  std::array<const float*, kGroupRows> states_before_;
  std::array<float*, kGroupRows> states_after_;
  std::array<float*, kGroupRows> outputs_;
  std::array<const float*, kGroupRows> cells_before_;
  std::array<float*, kGroupRows> cells_after_;
};

}  // namespace

bool RunLoneFrame(const FusedCell& cell, const RecurrentPass& pass) {
  const float* input = pass.input.data<float>();
  const float* state = pass.initial_state.data<float>();
  auto* next = pass.final_state.data<float>();
  float* output = pass.output.IsDefined() ? pass.output.data<float>() : nullptr;
  if (cell.kernels.step == nullptr || cell.width != cell.shape.units ||
      !pass.initial_state.IsDefined() || state == next || pass.lengths.IsDefined() ||
      pass.mask.IsDefined() || (cell.shape.has_cell_state && !pass.initial_cell.IsDefined())) {
    return false;
  }
  const float* cell_state = pass.initial_cell.data<float>();
  auto* next_cell = pass.final_cell.data<float>();
  cell.kernels.step({cell.width, cell.width, 1, 0, cell.width, &input, nullptr, &state, &next,
                     &output, &cell_state, &next_cell},
                    cell.step_panels, FlipWeightOrder());
  return true;
}

// All calls are inlined, since their overhead would be significant in a small layer.
[[gnu::flatten]] absl::Status RunFusedGroup(const FusedCell& cell, const RecurrentPass& pass,
                                            const FusedGroup& group, Scratch& scratch) {
  if (const NarrowKernel& narrow = cell.kernels.narrow;
      narrow.run != nullptr && group.count >= narrow.min_rows && !group.use_matmuls &&
      pass.input.size(1) > 0 && !pass.lengths.IsDefined() && !pass.mask.IsDefined()) {
    Sequences sequences(cell.shape, pass, group.first);
    narrow.run(pass, sequences, group.count, cell.step_panels);
    return absl::OkStatus();
  }
  if (cell.shape.has_cell_state) return GroupRun<true>(cell, pass, group).Run(scratch);
  return GroupRun<false>(cell, pass, group).Run(scratch);
}

}  // namespace gruve
