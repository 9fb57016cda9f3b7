#include "gruve/graph/stream/owned_stream.h"

#include <algorithm>
#include <array>
#include <map>

#include "gruve/tensor/copy.h"
#include "gruve/tensor/elementwise.h"

namespace gruve {
namespace {

// More rows than this would only take more memory for next states.
constexpr size_t kMaxRowsOfBatch = 256;

absl::Status CheckRowCounts(std::span<const NamedTensor> inputs, int64_t rows) {
  for (const auto& [name, tensor] : inputs) {
    if (tensor.rank() > 0 && tensor.size(0) == rows) continue;
    return Invalid("input ", Quoted(name), " has shape ", ShapeToString(tensor.shape()),
                   ", expected a first axis of ", rows, ", with one row per session");
  }
  return absl::OkStatus();
}

absl::StatusOr<NamedTensors> GatherRows(std::span<const NamedTensor> inputs,
                                        std::span<const int64_t> rows) {
  NamedTensors gathered;
  for (const auto& [name, tensor] : inputs) {
    if (rows.back() - rows.front() + 1 == std::ssize(rows)) {
      gathered.push_back({name, tensor.Slice(0, rows.front(), std::ssize(rows))});
      continue;
    }
    Shape shape = tensor.shape();
    shape[0] = std::ssize(rows);
    GRUVE_ASSIGN_OR_RETURN(const Tensor copy, Tensor::Allocate(tensor.type(), shape));
    for (int64_t row = 0; row < shape[0]; ++row) {
      GRUVE_RETURN_IF_ERROR(Copy(tensor.At(rows[row]), copy.At(row)));
    }
    gathered.push_back({name, copy});
  }
  return gathered;
}

}  // namespace

// The steps of streams that have the same runner.
class OwnedStream::Batch {
 public:
  // `inputs` have a row for each of `streams`. Returns an error if they fit none of them.
  static absl::Status Run(std::span<OwnedStream* const> streams,
                          std::span<const NamedTensor> inputs, bool finishes, Workspace& workspace,
                          std::span<Outputs> results) {
    const OwnedStream& first = *streams[0];
    const int64_t count = std::ssize(streams);
    GRUVE_ASSIGN_OR_RETURN(
        PreparedSteps steps,
        first.streamer_->Prepare(inputs, count, {finishes, 0, &first.format(), first.state()}));
    if (steps.tensors.positions() == 0) {
      std::ranges::fill(results, NamedTensors());
      return absl::OkStatus();
    }
    for (int index = 0; index < std::ssize(first.model_->outputs()); ++index) {
      if (!first.model_->analysis().IsStepOutput(index)) continue;
      GRUVE_RETURN_IF_ERROR(steps.runner->AllocateRows(index, count, steps.tensors));
    }
    Batch(steps).Advance(streams, workspace, results);
    return absl::OkStatus();
  }

 private:
  struct Row {
    StepRow step;
    Tensor next_state;
  };

  explicit Batch(const PreparedSteps& steps) : runner_(*steps.runner), tensors_(steps.tensors) {}

  void Advance(std::span<OwnedStream* const> streams, Workspace& workspace,
               std::span<Outputs> results) const {
    std::vector<Row> rows(streams.size());
    std::vector<StepRow*> computed;
    for (int64_t index = 0; index < std::ssize(rows); ++index) {
      Row& row = rows[index];
      row.step = {&tensors_, index};
      row.step.status = Begin(*streams[index], row);
      if (row.step.status.ok()) computed.push_back(&row.step);
    }
    runner_.Advance(computed, workspace);
    for (size_t index = 0; index < rows.size(); ++index) {
      results[index] = Commit(*streams[index], rows[index]);
    }
  }

  absl::Status Begin(const OwnedStream& stream, Row& row) const {
    const StateFormat& format = *runner_.state_format();
    if (stream.state() != nullptr && !stream.format().HasShapesOf(format)) {
      return Invalid("it has state ", stream.format().Describe(), ", but these inputs need ",
                     format.Describe());
    }
    for (size_t index = 0; stream.refuses_non_finite_ && index < tensors_.inputs.size(); ++index) {
      const Tensor& input = tensors_.inputs[index];
      if (!input.IsDefined() || input.type() != DataType::kFloat32) continue;
      if (AllFinite(input.At(row.step.row).values<const float>())) continue;
      return Invalid("input ", Quoted(stream.model_->inputs()[index].name),
                     " holds NaN or infinity");
    }
    GRUVE_ASSIGN_OR_RETURN(row.next_state, Tensor::Allocate(DataType::kUint8, {format.bytes()}));
    row.step.state = stream.state() != nullptr ? stream.state() : format.initial();
    row.step.next_state = row.next_state.data();
    return absl::OkStatus();
  }

  Outputs Commit(OwnedStream& stream, Row& row) const {
    GRUVE_RETURN_IF_ERROR(row.step.status);
    if (stream.refuses_non_finite_ && !runner_.state_format()->IsFinite(row.step.next_state)) {
      return Invalid("the step would put NaN or infinity into its state");
    }
    GRUVE_ASSIGN_OR_RETURN(NamedTensors outputs, OutputsOf(*stream.model_, row.step.row));
    stream.state_ = {runner_.state_format(), std::move(row.next_state)};
    stream.position_ += tensors_.positions();
    return outputs;
  }

  Outputs OutputsOf(const Model& model, int64_t row) const {
    NamedTensors outputs;
    for (int index = 0; index < std::ssize(tensors_.outputs); ++index) {
      if (!tensors_.outputs[index].IsDefined()) continue;
      Tensor output = tensors_.outputs[index].At(row);
      if (runner_.counts_vary()) {
        const int64_t frames = tensors_.output_frames[index].data<int64_t>()[row];
        const int axis = runner_.output(index).axis;
        if (axis == kNoTimeAxis && frames == 0) continue;
        if (axis != kNoTimeAxis) {
          GRUVE_ASSIGN_OR_RETURN(output, Packed(output.Slice(axis, 0, frames), output.type()));
        }
      }
      outputs.push_back({model.outputs()[index].name, std::move(output)});
    }
    return outputs;
  }

  const StepRunner& runner_;
  const StepTensors& tensors_;
};

absl::StatusOr<OwnedStream> OwnedStream::Open(const Model& model, const Streamer& streamer,
                                              std::span<const NamedTensor> state) {
  GRUVE_ASSIGN_OR_RETURN(StreamState first, streamer.RestartState(state, /*old=*/nullptr));
  return OwnedStream(model, streamer, std::move(first), /*position=*/0);
}

OwnedStream::Outputs OwnedStream::Step(std::span<const NamedTensor> inputs, Workspace& workspace,
                                       bool finishes) {
  GRUVE_ASSIGN_OR_RETURN(const NamedTensors row, AsOneRow(inputs));
  Outputs outputs;
  GRUVE_RETURN_IF_ERROR(Batch::Run(std::array{this}, row, finishes, workspace, {&outputs, 1}));
  return outputs;
}

absl::StatusOr<std::vector<OwnedStream::Outputs>> OwnedStream::StepAll(
    std::span<OwnedStream* const> streams, std::span<const NamedTensor> inputs,
    Workspace& workspace, bool finishes) {
  GRUVE_RETURN_IF_ERROR(CheckRowCounts(inputs, std::ssize(streams)));
  std::map<std::string, std::vector<int64_t>> rows_of_key;
  for (int64_t row = 0; row < std::ssize(streams); ++row) {
    const OwnedStream& stream = *streams[row];
    const StepOptions options = {finishes, row, &stream.format(), stream.state()};
    rows_of_key[stream.streamer_->RowKey(inputs, options)].push_back(row);
  }

  std::vector<Outputs> results(streams.size());
  bool any_ran = streams.empty();
  const auto run = [&](std::span<const int64_t> rows) {
    std::vector<OwnedStream*> batch;
    for (const int64_t row : rows) batch.push_back(streams[row]);
    std::vector<Outputs> outputs(rows.size());
    const absl::StatusOr<NamedTensors> gathered = GatherRows(inputs, rows);
    const absl::Status status = gathered.ok()
                                    ? Batch::Run(batch, *gathered, finishes, workspace, outputs)
                                    : gathered.status();
    any_ran |= status.ok();
    for (size_t index = 0; index < rows.size(); ++index) {
      results[rows[index]] = status.ok() ? std::move(outputs[index]) : status;
    }
  };
  for (const auto& [key, rows] : rows_of_key) {
    for (size_t first = 0; first < rows.size(); first += kMaxRowsOfBatch) {
      run(std::span(rows).subspan(first, std::min(kMaxRowsOfBatch, rows.size() - first)));
    }
  }
  if (!any_ran) return results[0].status();
  return results;
}

}  // namespace gruve
