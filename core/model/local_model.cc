#include "gruve/model/local_model.h"

#include <sys/random.h>

#include "absl/container/flat_hash_set.h"
#include "gruve/graph/stream/forecast.h"
#include "gruve/graph/stream/owned_stream.h"
#include "gruve/model/model_of_file.h"
#include "gruve/record/record.h"
#include "gruve/record/session_rules.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/make.h"

namespace gruve {
namespace {

// Lends the calling thread's workspace, and afterwards frees what only a large run needed.
class ThreadWorkspace {
 public:
  ThreadWorkspace() = default;
  ThreadWorkspace(const ThreadWorkspace&) = delete;
  ThreadWorkspace& operator=(const ThreadWorkspace&) = delete;
  ~ThreadWorkspace() { workspace_.Trim(Workspace::kMaxKeptBytes); }

  Workspace& get() const { return workspace_; }

 private:
  static Workspace& OfThisThread() {
    thread_local Workspace workspace;
    return workspace;
  }

  Workspace& workspace_ = OfThisThread();
};

// It asks the kernel each time, so that a forked process does not repeat its parent's numbers.
uint64_t RandomNonZero() {
  uint64_t number = 0;
  while (getrandom(&number, sizeof number, 0) < 0 && errno == EINTR) {
  }
  return number | 1;
}

absl::StatusOr<std::string> CheckedOrRandomId(const std::string& id) {
  if (id.empty()) return absl::StrCat("s", absl::Hex(RandomNonZero()));
  GRUVE_RETURN_IF_ERROR(CheckSessionId(id));
  return id;
}

absl::StatusOr<NamedTensors> WithSampleRate(NamedTensors tensors, int sample_rate) {
  if (sample_rate == 0) return tensors;
  GRUVE_ASSIGN_OR_RETURN(Tensor rate, CreateInts({1}, {sample_rate}));
  tensors.push_back({kSampleRateName, std::move(rate)});
  return tensors;
}

absl::Status WithinModel(const ModelOfFile& file, const absl::Status& status) {
  return Within("model " + Quoted(file.name), status);
}

OwnedStream CheckingStream(const Model& model, StreamState state, uint64_t position) {
  OwnedStream stream(model, *model.streamer(), std::move(state), position);
  stream.RefuseNonFinite();
  return stream;
}

absl::StatusOr<OwnedStream> RestoreStream(const Record& record, const ModelOfFile& file) {
  GRUVE_RETURN_IF_ERROR(CheckFingerprint(record, file.fingerprint));
  const auto& [own, other] = file.compiled;
  const Model& model = other != nullptr && HasStateOf(record, *other) ? *other : *own;
  GRUVE_ASSIGN_OR_RETURN(const RestoredState restored, RestoreState(record, model));
  StreamState state = {restored.format};
  if (restored.state != nullptr) {
    GRUVE_ASSIGN_OR_RETURN(state.bytes,
                           Tensor::Allocate(DataType::kUint8, {restored.format->bytes()}));
    std::copy_n(restored.state.get(), restored.format->bytes(), state.bytes.data());
  }
  return CheckingStream(model, std::move(state), record.head.position);
}

absl::StatusOr<NamedTensors> RunForecast(const OwnedStream& stream, const NamedTensors& next,
                                         const ForecastOptions& options) {
  GRUVE_ASSIGN_OR_RETURN(Forecast forecast, Forecast::Prepare(stream.model(), stream.format(),
                                                              stream.state(), next, options));
  NamedTensors outputs;
  std::vector<Tensor> destinations;
  for (const Forecast::Result& result : forecast.results()) {
    GRUVE_ASSIGN_OR_RETURN(destinations.emplace_back(),
                           Tensor::Allocate(result.type, result.shape));
    outputs.push_back({result.name, destinations.back()});
  }
  GRUVE_RETURN_IF_ERROR(forecast.Run(destinations, ThreadWorkspace().get()));
  return outputs;
}

}  // namespace

struct LocalSession::Contents {
  absl::StatusOr<NamedTensors> NameError(absl::StatusOr<NamedTensors> outputs) const {
    if (outputs.ok()) return outputs;
    return Within(DescribeSession(file->name, id), outputs.status());
  }

  // It owns the model, so it must be destroyed after the stream.
  std::shared_ptr<const ModelOfFile> file;
  std::string id;
  OwnedStream stream;
};

LocalSession::LocalSession(Contents contents)
    : contents_(std::make_unique<Contents>(std::move(contents))) {}
LocalSession::LocalSession(LocalSession&&) noexcept = default;
LocalSession& LocalSession::operator=(LocalSession&&) noexcept = default;
LocalSession::~LocalSession() = default;

const std::string& LocalSession::id() const { return contents_->id; }
uint64_t LocalSession::position() const { return contents_->stream.position(); }

int LocalSession::sample_rate() const {
  const OwnedStream& stream = contents_->stream;
  return static_cast<int>(stream.model().streamer()->SampleRateOf(stream.state()));
}

absl::StatusOr<NamedTensors> LocalSession::Step(const NamedTensors& inputs) {
  return contents_->NameError(contents_->stream.Step(inputs, ThreadWorkspace().get()));
}

absl::StatusOr<NamedTensors> LocalSession::Finish() {
  return contents_->NameError(
      contents_->stream.Step({}, ThreadWorkspace().get(), /*finishes=*/true));
}

LocalSession::Results LocalSession::StepAll(std::span<LocalSession* const> sessions,
                                            const NamedTensors& inputs) {
  return AdvanceAll(sessions, inputs, /*finishes=*/false);
}

LocalSession::Results LocalSession::FinishAll(std::span<LocalSession* const> sessions) {
  return AdvanceAll(sessions, {}, /*finishes=*/true);
}

LocalSession::Results LocalSession::AdvanceAll(std::span<LocalSession* const> sessions,
                                               const NamedTensors& inputs, bool finishes) {
  if (sessions.empty()) return Invalid("a group needs at least one session");
  const Contents& first = *sessions[0]->contents_;
  std::vector<OwnedStream*> streams;
  absl::flat_hash_set<const LocalSession*> seen;
  for (LocalSession* session : sessions) {
    Contents& own = *session->contents_;
    if (!seen.insert(session).second) {
      return Invalid(DescribeSession(own.file->name, own.id), " is in the group twice");
    }
    if (&own.stream.model() != &first.stream.model()) {
      return Invalid(DescribeSession(own.file->name, own.id), " and ",
                     DescribeSession(first.file->name, first.id), " must have the same model");
    }
    streams.push_back(&own.stream);
  }
  Results results = OwnedStream::StepAll(streams, inputs, ThreadWorkspace().get(), finishes);
  if (!results.ok()) return WithinModel(*first.file, results.status());
  for (size_t row = 0; row < sessions.size(); ++row) {
    (*results)[row] = sessions[row]->contents_->NameError(std::move((*results)[row]));
  }
  return results;
}

absl::StatusOr<NamedTensors> LocalSession::Forecast(const NamedTensors& next, int64_t frames,
                                                    const std::string& output,
                                                    const std::string& input) const {
  return contents_->NameError(RunForecast(contents_->stream, next, {frames, output, input}));
}

absl::StatusOr<NamedTensors> LocalSession::GetState() const {
  const OwnedStream& stream = contents_->stream;
  NamedTensors state =
      stream.format().Views(stream.state() != nullptr ? stream.state() : stream.format().initial());
  for (NamedTensor& piece : state) {
    GRUVE_ASSIGN_OR_RETURN(piece.tensor, CopyOf(piece.tensor));
  }
  return state;
}

absl::Status LocalSession::SetState(const NamedTensors& state) {
  OwnedStream& stream = contents_->stream;
  GRUVE_ASSIGN_OR_RETURN(StreamState first,
                         StartingState(stream.model(), contents_->file->name, state,
                                       /*allows_non_finite=*/false, stream.state()));
  stream = CheckingStream(stream.model(), std::move(first), /*position=*/0);
  return absl::OkStatus();
}

absl::StatusOr<LocalSession> LocalSession::Fork(const std::string& new_id) const {
  GRUVE_ASSIGN_OR_RETURN(std::string id, CheckedOrRandomId(new_id));
  return LocalSession({contents_->file, std::move(id), contents_->stream});
}

std::string LocalSession::Export() const {
  const auto& [file, id, stream] = *contents_;
  const RecordHead head = {RandomNonZero(), stream.position(), kDefaultIdleTimeout, file->version,
                           stream.format().bytes()};
  return EncodeRecord(
      {head, file->name, id, file->fingerprint, stream.format(), stream.state(), LastStep()});
}

absl::StatusOr<LocalModel> LocalModel::Load(const std::filesystem::path& path,
                                            const LocalModelOptions& options) {
  GRUVE_ASSIGN_OR_RETURN(ModelOfFile file, ModelOfFile::Load(path, options));
  return LocalModel(std::make_shared<const ModelOfFile>(std::move(file)));
}

const std::string& LocalModel::name() const { return file_->name; }

absl::StatusOr<NamedTensors> LocalModel::Infer(const NamedTensors& inputs, int sample_rate) const {
  GRUVE_ASSIGN_OR_RETURN(const NamedTensors all, WithSampleRate(inputs, sample_rate));
  absl::StatusOr<NamedTensors> outputs = file_->compiled.model->Infer(all, ThreadWorkspace().get());
  if (!outputs.ok()) return WithinModel(*file_, outputs.status());
  return outputs;
}

absl::StatusOr<NamedTensors> LocalModel::InferWithStates(const NamedTensors& inputs,
                                                         NamedTensors& final_states) const {
  const Model& model = *file_->compiled.model;
  absl::StatusOr<NamedTensors> outputs =
      model.Infer(inputs, ThreadWorkspace().get(), /*with_final_states=*/true);
  if (!outputs.ok()) return WithinModel(*file_, outputs.status());
  final_states.assign(outputs->begin() + std::ssize(model.outputs()), outputs->end());
  outputs->resize(model.outputs().size());
  return outputs;
}

absl::StatusOr<LocalSession> LocalModel::OpenSession(const LocalSessionOptions& options) const {
  const Model& model = *file_->compiled.model;
  GRUVE_ASSIGN_OR_RETURN(std::string id, CheckedOrRandomId(options.id));
  GRUVE_ASSIGN_OR_RETURN(const NamedTensors pieces,
                         WithSampleRate(options.state, options.sample_rate));
  GRUVE_ASSIGN_OR_RETURN(StreamState first, StartingState(model, file_->name, pieces));
  return LocalSession({file_, std::move(id), CheckingStream(model, std::move(first), 0)});
}

absl::StatusOr<LocalSession> LocalModel::ImportSession(std::string_view record) const {
  GRUVE_ASSIGN_OR_RETURN(const Record decoded, DecodeRecord(record));
  absl::StatusOr<OwnedStream> stream = RestoreStream(decoded, *file_);
  if (!stream.ok()) return Within(DescribeSession(decoded.model, decoded.id), stream.status());
  return LocalSession({file_, std::string(decoded.id), *std::move(stream)});
}

const ModelOfFile& ContentsOf(const LocalModel& model) { return *model.file_; }
const Model& ModelOf(const LocalSession& session) { return session.contents_->stream.model(); }

}  // namespace gruve
