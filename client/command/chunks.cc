#include "gruve/client/command/chunks.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "gruve/client/command/terminal.h"
#include "gruve/files/csv_layout.h"
#include "gruve/files/tensor_infos.h"
#include "gruve/io/csv.h"
#include "gruve/tensor/status.h"

namespace gruve::command {
namespace {

bool TakesCalls(const v1::ModelInfo& model) {
  return model.session().kind() == v1::SESSION_KIND_CALLS;
}

// A model whose steps are calls could give other outputs for a CSV's single rows than for them all.
absl::Status CheckRowsCanBeSteps(const v1::ModelInfo& model, const v1::TensorInfo& input) {
  if (input.has_time_axis() ? !TakesCalls(model) : !HasFreeLengthWithoutTime(model, input))
    return absl::OkStatus();
  return Invalid("each step of this model is one call on input ", Quoted(input.name()), " ",
                 AxesToString(input),
                 ", so CSV rows cannot be streamed: use an .npy file, or gruve infer");
}

// Converts CSV rows to the model's type, and passes them on in steps of `chunk` rows.
class RowBuffer {
 public:
  RowBuffer(const v1::TensorInfo& input, int64_t chunk, const StepSink& sink)
      : input_(input), chunk_(chunk), sink_(sink) {}

  // Converts one row at a time, so that the rows before a bad one are still answered.
  absl::Status Add(const Tensor& table, const std::vector<std::string>& times) {
    for (int64_t i = 0; i < table.size(0); ++i) {
      const absl::StatusOr<Tensor> row = ConvertToModelType(input_, table.At(i));
      ++seen_;
      if (!row.ok()) return Within(absl::StrCat("stdin, row ", seen_), row.status());
      type_ = row->type();
      columns_ = row->element_count();
      bytes_ += row->bytes();
      if (!times.empty()) times_.push_back(times[i]);
      if (++rows_ == chunk_) GRUVE_RETURN_IF_ERROR(Flush());
    }
    return absl::OkStatus();
  }

  absl::Status Flush() {
    if (rows_ == 0) return absl::OkStatus();
    GRUVE_ASSIGN_OR_RETURN(const Tensor table, Tensor::FromBytes(type_, {rows_, columns_}, bytes_));
    rows_ = 0;
    bytes_.clear();
    GRUVE_ASSIGN_OR_RETURN(const Tensor frames, LayOutRows(input_, table));
    return sink_({{input_.name(), frames}}, std::exchange(times_, {}));
  }

 private:
  const v1::TensorInfo& input_;
  const int64_t chunk_;
  const StepSink& sink_;
  int64_t seen_ = 0;
  DataType type_ = DataType::kFloat32;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  std::string bytes_;
  std::vector<std::string> times_;
};

}  // namespace

absl::StatusOr<FileChunks> FileChunks::Read(const Arguments& arguments,
                                            const v1::ModelInfo& model) {
  const std::string& path = arguments.input;
  FileChunks chunks(model);
  GRUVE_ASSIGN_OR_RETURN(chunks.file_, ReadInputFile(arguments, model));
  for (NamedTensor& named : std::exchange(chunks.file_.tensors, {})) {
    const v1::TensorInfo& info = *FindInfo(model.inputs(), named.name);
    const bool is_state = info.is_state();
    // An audio model also takes its samples without their first axis.
    if (model.has_audio() && info.has_time_axis() && named.tensor.rank() == 1)
      named.tensor = named.tensor.View(named.tensor.dims().By(1));
    if (!is_state) GRUVE_RETURN_IF_ERROR(Within(Quoted(path), CheckFinite(named)));
    (is_state ? chunks.state_ : chunks.file_.tensors).push_back(std::move(named));
  }
  GRUVE_RETURN_IF_ERROR(Within(Quoted(path), chunks.CountFrames()));
  return chunks;
}

absl::Status FileChunks::CountFrames() {
  if (file_.csv_input != nullptr) {
    // With a time axis, the rows of a file can all be one step.
    if (!file_.csv_input->has_time_axis())
      GRUVE_RETURN_IF_ERROR(CheckRowsCanBeSteps(*model_, *file_.csv_input));
    frames_ = file_.tensors[0].tensor.size(0);
    return Slice(0, std::min<int64_t>(frames_, 1)).status();
  }
  counts_calls_ = std::ranges::any_of(
      file_.tensors, [&](const NamedTensor& input) { return HasAxisOfCalls(input); });
  const std::string* counted = nullptr;
  for (const v1::TensorInfo& info : model_->inputs()) {
    const Tensor* tensor = FindTensor(file_.tensors, info.name());
    if (tensor == nullptr && !info.optional() && !info.is_state()) {
      return Invalid("input ", Quoted(info.name()), " is missing");
    }
    if (tensor == nullptr ||
        (counts_calls_ ? !HasAxisOfCalls({info.name(), *tensor}) : !info.has_time_axis()))
      continue;
    if (!counts_calls_ && (tensor->rank() <= info.time_axis() ||
                           (!info.unknown_rank() && tensor->rank() != info.axes_size()))) {
      return Invalid("input ", Quoted(info.name()), " has shape ", ShapeToString(tensor->shape()),
                     ", expected ", AxesToString(info));
    }
    const int64_t frames = tensor->size(counts_calls_ ? 0 : info.time_axis());
    if (counted != nullptr && frames != frames_) {
      return Invalid("input ", Quoted(info.name()), " has ", frames, " frames, but ",
                     Quoted(*counted), " has ", frames_);
    }
    counted = &info.name();
    frames_ = frames;
  }
  return absl::OkStatus();
}

bool FileChunks::HasAxisOfCalls(const NamedTensor& input) const {
  const v1::TensorInfo& info = *FindInfo(model_->inputs(), input.name);
  const bool feeds_state_back = std::ranges::any_of(model_->inputs(), &v1::TensorInfo::is_state);
  return (TakesCalls(*model_) || feeds_state_back) && !info.unknown_rank() &&
         input.tensor.rank() == info.axes_size() + 1;
}

int64_t FileChunks::StepFrames(int64_t chunk) const {
  if (counts_calls_) return 1;
  if (!TakesCalls(*model_)) return chunk;
  // One call on part of a sequence is not part of one call on all of it.
  const bool has_time = std::ranges::any_of(model_->inputs(), &v1::TensorInfo::has_time_axis);
  return has_time ? frames_ : 1;
}

absl::StatusOr<NamedTensors> FileChunks::Slice(int64_t start, int64_t count) const {
  NamedTensors inputs = file_.tensors;
  for (auto& [name, tensor] : inputs) {
    if (file_.csv_input != nullptr) {
      GRUVE_ASSIGN_OR_RETURN(tensor, LayOutRows(*file_.csv_input, tensor.Slice(0, start, count)));
    } else if (counts_calls_) {
      if (HasAxisOfCalls({name, tensor})) tensor = tensor.At(start);
    } else if (const std::optional<int> axis = TimeAxis(model_->inputs(), name)) {
      tensor = tensor.Slice(*axis, start, count);
    }
  }
  return inputs;
}

absl::Status ReadStdinChunks(const v1::ModelInfo& model, CsvOptions options, int64_t chunk,
                             const StepSink& sink, const NoticeSink& notify) {
  GRUVE_ASSIGN_OR_RETURN(const v1::TensorInfo* input, SoleInput(model));
  GRUVE_RETURN_IF_ERROR(CheckRowsCanBeSteps(model, *input));
  CsvReader reader(std::move(options));
  RowBuffer rows(*input, TakesCalls(model) ? 1 : chunk, sink);
  std::array<char, 65536> bytes{};
  while (true) {
    GRUVE_RETURN_IF_ERROR(AwaitInput(STDIN_FILENO));
    // Unlike fread, this returns as soon as any bytes have arrived.
    const ssize_t count = read(STDIN_FILENO, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return absl::ErrnoToStatus(errno, "cannot read stdin");
    const absl::Status parsed =
        count > 0 ? reader.Feed({bytes.data(), static_cast<size_t>(count)}) : reader.Finish();
    GRUVE_ASSIGN_OR_RETURN(const Tensor table, reader.TakeRows());
    for (std::string& notice : reader.TakeNotices()) notify(std::move(notice));
    absl::Status status = rows.Add(table, reader.TakeTimes());
    status.Update(Within("stdin", parsed));
    if (status.ok() && count > 0) continue;
    GRUVE_RETURN_IF_ERROR(rows.Flush());
    return status;
  }
}

}  // namespace gruve::command
