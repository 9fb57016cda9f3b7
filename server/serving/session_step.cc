#include "gruve/serving/session_step.h"

#include <algorithm>
#include <bit>

#include "gruve/base/out_of_memory.h"
#include "gruve/record/record.h"
#include "gruve/tensor/elementwise.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// Calls `visit(index, bytes)` on one row of each tensor that is defined.
template <typename Visit>
void ForEachRowOf(const std::vector<Tensor>& tensors, int64_t row, const Visit& visit) {
  for (size_t index = 0; index < tensors.size(); ++index) {
    const Tensor& tensor = tensors[index];
    if (!tensor.IsDefined()) continue;
    const int64_t bytes =
        tensor.dims().CountBetween(1, tensor.rank()) * ElementBytes(tensor.type());
    visit(index, std::span(tensor.data() + row * bytes, bytes));
  }
}

int64_t OutputBytes(const StepRow& row) {
  int64_t total = 0;
  ForEachRowOf(row.tensors->outputs, row.row, [&](size_t, auto bytes) { total += bytes.size(); });
  return total;
}

template <typename... Parts>
absl::Status StepError(absl::StatusCode code, const ServedSession& session, const Parts&... parts) {
  return {code, absl::StrCat(DescribeSession(session.name()), parts...)};
}

// Hashes the inputs, and checks that they are finite. Records hold the hash, so it must not change.
absl::Status ReadStepInputs(SessionStep& step) {
  const StepTensors& tensors = *step.row.tensors;
  absl::Status status;
  ForEachRowOf(tensors.inputs, step.row.row, [&](size_t index, std::span<std::byte> bytes) {
    const auto* floats = reinterpret_cast<const float*>(bytes.data());
    if (!step.allows_non_finite && tensors.inputs[index].type() == DataType::kFloat32 &&
        !AllFinite({floats, bytes.size() / sizeof(float)})) {
      status.Update(StepError(absl::StatusCode::kInvalidArgument, *step.session, ": input ",
                              Quoted(step.session->served->model->inputs()[index].name),
                              " holds NaN or infinity"));
    }
    if (!step.names_position) return;
    step.input_hash = std::rotl(step.input_hash, 17) * 5 +
                      StableHash({reinterpret_cast<const char*>(floats), bytes.size()});
  });
  if (tensors.finishes) step.input_hash = ~step.input_hash;
  return status;
}

absl::Status CheckStep(const StepRunner& runner, SessionStep& step) {
  const ServedSession& session = *step.session;
  if (!step.names_generation) step.generation = session.generation;
  if (!step.names_position) step.position = session.position;
  if (step.generation != session.generation) return WrongGenerationError(session, step.generation);
  const LastStep& last = session.last_step;
  step.is_repeat = last.frames > 0 && step.position == session.position - last.frames;
  if (step.position != session.position && !step.is_repeat) {
    return WrongPositionError(session, step.position);
  }
  if (session.state && step.row.tensors->positions() > 0 &&
      !session.format->HasShapesOf(*runner.state_format())) {
    return StepError(absl::StatusCode::kInvalidArgument, session, " has state ",
                     session.format->Describe(), ", but these inputs need ",
                     runner.state_format()->Describe());
  }
  GRUVE_RETURN_IF_ERROR(ReadStepInputs(step));
  if (step.is_repeat &&
      (step.row.tensors->positions() != last.frames || step.input_hash != last.input_hash ||
       (last.kept_outputs && last.kept_bytes != OutputBytes(step.row)))) {
    return StepError(absl::StatusCode::kOutOfRange, session, " is at position ", session.position,
                     ", and took other input at position ", step.position);
  }
  return absl::OkStatus();
}

// Returns whether the step has to be computed, and if so sets the state to start from.
bool BeginStep(const StepRunner& runner, SessionStep& step) {
  step.row.status = CheckStep(runner, step);
  if (!step.row.status.ok() || step.row.tensors->positions() == 0) return false;
  const ServedSession& session = *step.session;
  if (!step.is_repeat) {
    step.row.state = session.state ? session.state.get() : runner.state_format()->initial();
    return true;
  }
  const std::byte* kept = session.last_step.kept.get();
  if (!session.last_step.kept_outputs) {
    step.row.state = kept;
    return true;
  }
  ForEachRowOf(step.row.tensors->outputs, step.row.row, [&](size_t, std::span<std::byte> bytes) {
    std::copy_n(kept, bytes.size(), bytes.data());
    kept += bytes.size();
  });
  return false;
}

absl::Status AllocateBlock(int64_t bytes, std::unique_ptr<std::byte[]>& block) {
  return RefuseIfOutOfMemory([&] { block = std::make_unique_for_overwrite<std::byte[]>(bytes); });
}

// What a session keeps to answer a repeat of its last step.
struct KeptForRepeat {
  bool keeps_outputs = false;
  // Whether the session's own block is kept, since the step has one to replace it with.
  bool takes_state = false;
  int32_t bytes = 0;
  // It is null if the session's earlier block will do.
  std::unique_ptr<std::byte[]> block;
};

// Chooses the step's outputs, or the previous state if the outputs would take more than twice as
// much. Outputs whose counts vary are always computed again. The session does not change yet.
absl::Status ChooseWhatToKeep(const StepRunner& runner, const SessionStep& step,
                              KeptForRepeat& choice) {
  if (!step.names_position) return absl::OkStatus();
  const int64_t state_bytes = runner.state_format()->bytes();
  const int64_t output_bytes = OutputBytes(step.row);
  choice.keeps_outputs = !runner.counts_vary() && output_bytes <= 2 * state_bytes;
  choice.takes_state = !choice.keeps_outputs && step.next_block && step.session->state;
  choice.bytes = static_cast<int32_t>(choice.keeps_outputs ? output_bytes : state_bytes);
  const LastStep& last = step.session->last_step;
  if (choice.takes_state || (last.kept && last.kept_bytes == choice.bytes)) return absl::OkStatus();
  return AllocateBlock(choice.bytes, choice.block);
}

void RememberStep(const SessionStep& step, KeptForRepeat& choice) {
  LastStep& last = step.session->last_step;
  if (!step.names_position) {
    last = {};
    return;
  }
  last.input_hash = step.input_hash;
  last.frames = static_cast<int32_t>(step.row.tensors->positions());
  last.kept_outputs = choice.keeps_outputs;
  last.kept_bytes = choice.bytes;
  if (choice.takes_state) {
    last.kept = std::move(step.session->state);
    return;
  }
  if (choice.block) last.kept = std::move(choice.block);
  std::byte* kept = last.kept.get();
  if (!last.kept_outputs) {
    std::copy_n(step.row.state, choice.bytes, kept);
    return;
  }
  ForEachRowOf(step.row.tensors->outputs, step.row.row, [&](size_t, std::span<std::byte> output) {
    kept = std::ranges::copy(output, kept).out;
  });
}

absl::Status CommitStep(const StepRunner& runner, SessionStep& step, SessionTable& table) {
  ServedSession& session = *step.session;
  if (!step.row.status.ok()) {
    return Within(DescribeSession(session.name()), step.row.status);
  }
  if (step.is_repeat) return absl::OkStatus();
  const StateFormat& format = *runner.state_format();
  if (!step.allows_non_finite && !format.IsFinite(step.row.next_state)) {
    return StepError(absl::StatusCode::kInvalidArgument, session,
                     ": the step would put NaN or infinity into its state");
  }
  // Whatever can fail comes first, so that a refusal leaves the session as it was.
  if (!step.next_block && !session.state) {
    GRUVE_RETURN_IF_ERROR(AllocateBlock(format.bytes(), step.next_block));
    std::copy_n(step.row.next_state, format.bytes(), step.next_block.get());
  }
  KeptForRepeat kept;
  GRUVE_RETURN_IF_ERROR(ChooseWhatToKeep(runner, step, kept));
  if (!session.state) GRUVE_RETURN_IF_ERROR(table.ChangeFormat(session, runner.state_format()));
  table.UpdateContents(session, [&] {
    RememberStep(step, kept);
    if (step.next_block) {
      session.state = std::move(step.next_block);
    } else {
      std::copy_n(step.row.next_state, format.bytes(), session.state.get());
    }
    session.position += step.row.tensors->positions();
  });
  return absl::OkStatus();
}

void RunStepGroup(const StepRunner& runner, std::span<SessionStep> steps, int64_t state_stride,
                  SessionTable& table, Worker& worker) {
  // A large state is computed into a block that the session then takes, which saves two copies. A
  // small one is copied in less time than a block takes to allocate.
  constexpr int64_t kMinOwnBlockBytes = 4096;
  const bool is_large = state_stride >= kMinOwnBlockBytes;
  const auto next_states =
      worker.next_states().Reserve(is_large ? 0 : std::ssize(steps) * state_stride);
  std::vector<StepRow*> computed;
  computed.reserve(steps.size());
  for (SessionStep& step : steps) {
    step.row.status.Update(next_states.status());
    if (!step.row.status.ok() || !BeginStep(runner, step)) continue;
    if (is_large) step.row.status = AllocateBlock(runner.state_format()->bytes(), step.next_block);
    if (!step.row.status.ok()) continue;
    step.row.next_state = is_large ? step.next_block.get()
                                   : next_states->data() + std::ssize(computed) * state_stride;
    computed.push_back(&step.row);
  }
  runner.Advance(computed, worker.workspace());

  for (SessionStep& step : steps) {
    if (step.row.next_state == nullptr) continue;
    step.row.status = CommitStep(runner, step, table);
    step.next_block.reset();
    if (!step.row.status.ok()) ClearStepOutputs(step.row);
  }
}

}  // namespace

void ClearStepOutputs(const StepRow& row) {
  const auto clear = [](size_t, std::span<std::byte> bytes) {
    std::ranges::fill(bytes, std::byte{0});
  };
  ForEachRowOf(row.tensors->outputs, row.row, clear);
  ForEachRowOf(row.tensors->output_frames, row.row, clear);
}

absl::Status WrongGenerationError(const ServedSession& session, uint64_t generation) {
  return StepError(absl::StatusCode::kAborted, session, " is in generation ", session.generation,
                   ", not ", generation, ": it was reset, given a state or opened again");
}

absl::Status WrongPositionError(const ServedSession& session, uint64_t position) {
  return StepError(absl::StatusCode::kOutOfRange, session, " is at position ", session.position,
                   ", not ", position);
}

void RunSessionSteps(const StepRunner& runner, std::span<SessionStep> steps, SessionTable& table,
                     Worker& worker) {
  constexpr int64_t kMaxStateBytes = 16 << 20;
  const int64_t state_stride = (runner.state_format()->bytes() + 63) / 64 * 64;
  const size_t at_once = std::clamp<int64_t>(kMaxStateBytes / std::max<int64_t>(state_stride, 1), 1,
                                             WorkQueue::kFullBatchRows);
  for (size_t first = 0; first < steps.size(); first += at_once) {
    RunStepGroup(runner, steps.subspan(first, std::min(at_once, steps.size() - first)),
                 state_stride, table, worker);
  }
}

}  // namespace gruve
