#include "gruve/gru/fused_group.h"

#include <algorithm>
#include <array>
#include <utility>

#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// Each step reads the weights in the opposite order to the last, so that it starts with those still
// in cache. A stream's steps are separate calls, so the order is kept with the thread, whose cache
// it is. It has no effect on results.
bool TurnAround() {
  static thread_local bool backward = false;
  return backward = !backward;
}

// With this many rows, a step reuses the input's weights well enough by itself.
constexpr int64_t kLeastRowsUnprojected = 16;
// A crew's walk reads fewer weights the more stages it has, but its members meet after each. So a
// member's slice of a stage has at least this many.
constexpr int64_t kLeastStageWeights = 96 << 10;
constexpr int64_t kMaxStages = 8;

class GroupRun {
 public:
  // NOLINTNEXTLINE(*-member-init): only the entries in use are set, since clearing all costs time.
  GroupRun(const FusedCell& fused, const GruPass& pass, const FusedGroup& group)
      : fused_(fused), group_(group), sequences_(fused.cell, pass, group.first) {}

  absl::Status Run(Scratch& scratch) {
    GRUVE_RETURN_IF_ERROR(PlaceBuffers(scratch));
    for (int64_t i = 0; i < group_.count; ++i) Start(members_[i], states_ + i * fused_.width);
    for (int64_t done = 0; done < sequences_.frames();) {
      done = ListWaves(done);
      for (int64_t wave = 0, first = 0; wave < wave_count_; first += sizes_[wave++]) {
        GRUVE_RETURN_IF_ERROR(RunWave(first, sizes_[wave]));
      }
    }
    for (int64_t i = 0; i < group_.count; ++i) {
      const Member& member = members_[i];
      if (member.state == member.sequence.final_state) continue;
      std::copy_n(member.state, fused_.cell.hidden_size, member.sequence.final_state);
    }
    return absl::OkStatus();
  }

 private:
  // Each frame writes `next`, which then changes places with `spare`.
  struct Member {
    Sequence sequence;
    const float* state;
    float* next;
    float* spare;
  };

  bool Steps() const { return fused_.step != nullptr && !group_.use_matmuls; }

  absl::Status PlaceBuffers(Scratch& scratch) {
    const int64_t count = group_.count;
    const bool projects = !Steps() || (sequences_.frames() > 1 && count < kLeastRowsUnprojected &&
                                       !IsSmall(fused_.cell));
    // A matmul may write more rows than it is given.
    const int64_t projected =
        group_.use_matmuls ? kGroupRows : std::min(count * sequences_.frames(), kGroupRows);
    const int64_t gated = Steps() ? 0 : group_.use_matmuls ? kGroupRows : count;
    const bool carries = Steps() && projects && count == 1 && fused_.walk != nullptr;
    const int64_t rows = 2 * count + 5 * gated + kGateCount * (projects ? projected + 1 : 0);
    const int64_t width = fused_.width;
    const int64_t matmul_bytes = group_.use_matmuls ? fused_.matmul_bytes : 0;
    GRUVE_ASSIGN_OR_RETURN(const std::span memory,
                           scratch.Reserve(matmul_bytes + rows * width * sizeof(float)));
    matmul_scratch_ = memory.data();
    states_ = reinterpret_cast<float*>(memory.data() + matmul_bytes);
    float* gates = states_ + 2 * count * width;
    const int64_t each = gated * width;
    buffers_ = {gates, gates + 2 * each, gates + 3 * each, gates + 4 * each};
    from_input_ = projects ? gates + 5 * each : nullptr;
    carry_ = carries ? from_input_ + kGateCount * projected * width : nullptr;
    return absl::OkStatus();
  }

  void Start(Member& member, float* own) {
    const Sequence& sequence = member.sequence = sequences_.Next();
    member.state = sequence.initial_state;
    member.next = own + group_.count * fused_.width;
    member.spare = own;
    // States that need no padding are read and written where they lie. The turns are such that the
    // last of all frames writes the final state.
    if (fused_.width != fused_.cell.hidden_size || sequence.initial_state == nullptr) {
      sequences_.ReadInitialState(sequence, own);
      member.state = own;
    } else if (sequence.initial_state != sequence.final_state) {
      (sequences_.frames() % 2 == 1 ? member.next : member.spare) = sequence.final_state;
    }
  }

  // Lists as many time steps after `done` as fit, and returns how many are then done.
  int64_t ListWaves(int64_t done) {
    const std::span members(members_.data(), group_.count);
    int64_t listed = 0;
    int64_t waves = 0;
    for (; done < sequences_.frames() && listed + std::ssize(members) <= kGroupRows; ++done) {
      const int64_t frame = sequences_.FrameAfter(done);
      const int64_t first = listed;
      for (Member& member : members) {
        if (!sequences_.Has(member.sequence, frame)) [[unlikely]] {
          sequences_.Skip(member.sequence, frame);
          continue;
        }
        inputs_[listed] = sequences_.Input(member.sequence, frame);
        outputs_[listed] = sequences_.Output(member.sequence, frame);
        states_before_[listed] = std::exchange(member.state, member.next);
        states_after_[listed++] = member.next;
        std::swap(member.next, member.spare);
      }
      if (listed > first) sizes_[waves++] = listed - first;
    }
    wave_count_ = waves;
    listed_ = listed;
    return done;
  }

  absl::Status RunWave(int64_t first, int64_t count) {
    const bool backward = TurnAround();
    const int64_t width = fused_.width;
    const Wave wave = {
        .cell = &fused_.cell,
        .width = width,
        .count = count,
        .first = 0,
        .end = width,
        .inputs = &inputs_[first],
        .from_input = from_input_ != nullptr ? from_input_ + first * kGateCount * width : nullptr,
        .states = &states_before_[first],
        .next_states = &states_after_[first],
        .outputs = &outputs_[first]};
    if (carry_ != nullptr) return WalkStages(wave, backward);
    if (Steps()) {
      return BySlices(wave, [&](const Wave& slice) { return Step(slice, backward); });
    }
    GRUVE_RETURN_IF_ERROR(BySlices(wave, [&](const Wave& slice) { return Open(slice, backward); }));
    if (fused_.cell.reset == ResetForm::kAfter) return absl::OkStatus();
    return BySlices(wave, [&](const Wave& slice) { return FinishResetBefore(slice, backward); });
  }

  // A slice starts with a cache line, and with a block or a panel of every matrix.
  int64_t SliceGrain() const {
    return kMaxLanes * (fused_.cell.reset == ResetForm::kAfter ? kBlockPanels : kPanelVectors);
  }

  template <typename Phase>
  absl::Status BySlices(const Wave& wave, const Phase& phase) const {
    if (group_.crew == nullptr) return phase(wave);
    const int64_t grain = SliceGrain();
    const int64_t grains = (wave.end - wave.first + grain - 1) / grain;
    const int64_t parts = std::min<int64_t>(group_.crew->size(), grains);
    return group_.crew->ForEach(parts, [=](int64_t part, int /*member*/, Scratch& /*scratch*/) {
      Wave slice = wave;
      slice.first = wave.first + grains * part / parts * grain;
      slice.end = std::min(wave.first + grains * (part + 1) / parts * grain, wave.end);
      return phase(slice);
    });
  }

  absl::Status WalkStages(Wave wave, bool backward) {
    Walk walk = {backward, !std::exchange(carrying_, true), carry_};
    const int64_t width = wave.width;
    int64_t units = width;
    if (group_.crew != nullptr) {
      const int64_t members = group_.crew->size();
      const int64_t round = members * SliceGrain();
      const int64_t wanted =
          std::max(members * kLeastStageWeights / (kGateCount * width), width / kMaxStages);
      units = (wanted + round - 1) / round * round;
    }
    const int64_t last = (width - 1) / units * units;
    for (int64_t done = 0; done < width; done += units) {
      wave.first = backward ? last - done : done;
      wave.end = std::min(wave.first + units, width);
      if (group_.crew != nullptr) {
        walk.stage_first = wave.first;
        walk.stage_end = wave.end;
      }
      GRUVE_RETURN_IF_ERROR(BySlices(wave, [this, walk](const Wave& slice) -> absl::Status {
        GRUVE_RETURN_IF_ERROR(Project(slice, walk.backward));
        fused_.walk(slice, fused_.step_panels.hidden, walk);
        return absl::OkStatus();
      }));
    }
    return absl::OkStatus();
  }

  absl::Status Step(const Wave& wave, bool backward) const {
    if (wave.from_input != nullptr) GRUVE_RETURN_IF_ERROR(Project(wave, backward));
    const TinyStepKernel& tiny = fused_.tiny_step;
    const bool many =
        tiny.step != nullptr && wave.count >= tiny.least_rows && from_input_ == nullptr;
    (many ? tiny.step : fused_.step)(wave, fused_.step_panels, backward);
    return absl::OkStatus();
  }

  // All of a step for reset-after, and up to r ⊙ h for reset-before.
  absl::Status Open(const Wave& wave, bool backward) const {
    if (!backward) GRUVE_RETURN_IF_ERROR(Project(wave, backward));
    GRUVE_RETURN_IF_ERROR(
        Multiply(fused_.hidden, wave, wave.states, wave.count, buffers_.from_state, backward));
    if (backward) GRUVE_RETURN_IF_ERROR(Project(wave, backward));
    const bool after = fused_.cell.reset == ResetForm::kAfter;
    (after ? fused_.gates.advance : fused_.gates.reset)(wave, buffers_);
    return absl::OkStatus();
  }

  absl::Status FinishResetBefore(const Wave& wave, bool backward) const {
    std::array<const float*, kGroupRows> resets;
    for (int64_t i = 0; i < wave.count; ++i) resets[i] = buffers_.resets + i * wave.width;
    GRUVE_RETURN_IF_ERROR(
        Multiply(fused_.candidate, wave, resets.data(), wave.count, buffers_.from_reset, backward));
    fused_.gates.advance(wave, buffers_);
    return absl::OkStatus();
  }

  // The first of the listed waves multiplies the inputs of them all.
  absl::Status Project(const Wave& wave, bool backward) const {
    if (wave.from_input != from_input_) return absl::OkStatus();
    return Multiply(fused_.input, wave, inputs_.data(), listed_, from_input_, backward);
  }

  // Computes the columns of the wave's units.
  absl::Status Multiply(const FusedMatrix& matrix, const Wave& wave, const float* const* in,
                        int64_t count, float* out, bool backward) const {
    if (group_.use_matmuls) return matrix.matmul->Multiply(in, count, out, matmul_scratch_);
    const Panels& panels = matrix.panels;
    const int64_t column = matrix.gates * wave.first;
    panels.MultiplyColumns({in, 1, count, out + column, panels.width()}, column,
                           matrix.gates * (wave.end - wave.first) / panels.lanes(), backward);
    return absl::OkStatus();
  }

  const FusedCell& fused_;
  const FusedGroup& group_;
  Sequences sequences_;

  std::byte* matmul_scratch_;
  float* states_;      // [2,count,width]
  float* from_input_;  // Null if each step multiplies its own inputs.
  float* carry_;       // Null unless each step is a Walk.
  bool carrying_ = false;
  GateBuffers buffers_;
  std::array<Member, kGroupRows> members_;

  // The frames that are computed next, in order. A wave is the group's part of one time step.
  int64_t listed_;
  int64_t wave_count_;
  std::array<int64_t, kGroupRows> sizes_;
  std::array<const float*, kGroupRows> inputs_;
  std::array<const float*, kGroupRows> states_before_;
  std::array<float*, kGroupRows> states_after_;
  std::array<float*, kGroupRows> outputs_;
};

}  // namespace

bool RunLoneFrame(const FusedCell& cell, const GruPass& pass) {
  const float* input = pass.input.data<float>();
  const float* state = pass.initial_state.data<float>();
  auto* next = pass.final_state.data<float>();
  float* output = pass.output.IsDefined() ? pass.output.data<float>() : nullptr;
  if (cell.step == nullptr || cell.width != cell.cell.hidden_size ||
      !pass.initial_state.IsDefined() || state == next || pass.lengths.IsDefined() ||
      pass.mask.IsDefined()) {
    return false;
  }
  cell.step({&cell.cell, cell.width, 1, 0, cell.width, &input, nullptr, &state, &next, &output},
            cell.step_panels, TurnAround());
  return true;
}

// Flattened, since calls would be a good part of a small layer's frame.
[[gnu::flatten]] absl::Status RunFusedGroup(const FusedCell& cell, const GruPass& pass,
                                            const FusedGroup& group, Scratch& scratch) {
  return GroupRun(cell, pass, group).Run(scratch);
}

}  // namespace gruve
