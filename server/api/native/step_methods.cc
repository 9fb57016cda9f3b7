// The native methods Step and Stream.

#include <optional>
#include <random>

#include "gruve/api/native/methods.h"
#include "gruve/serving/session_control.h"
#include "gruve/serving/step_job.h"

namespace gruve {
namespace {

uint64_t ThisReplica() {
  static const uint64_t replica = [] {
    std::random_device random;
    return std::uniform_int_distribution<uint64_t>(1)(random);
  }();
  return replica;
}

void ReplyWithStreamError(uint64_t tag, const absl::Status& status, Call& call) {
  v1::StreamResponse response;
  response.set_tag(tag);
  response.mutable_error()->set_code(static_cast<int>(status.code()));
  response.mutable_error()->set_message(std::string(status.message()));
  response.mutable_error()->set_reason(ReasonOf(status));
  call.CountAs(status.code());
  call.Reply(response);
}

class NativeStep final : public StepJob {
 public:
  // With a tag, it is answered as a message of a stream.
  static void Start(std::shared_ptr<const v1::StepRequest> request, std::optional<uint64_t> tag,
                    Call& call, SessionStorage sessions, Worker& worker) {
    const auto job = std::make_shared<NativeStep>(std::move(request), tag, call);
    job->has_store_ = sessions.persister != nullptr;
    if (const absl::Status status = job->ReadRequest(); !status.ok()) return job->Finish(status);
    StepJob::Start(job, sessions, worker);
  }

  NativeStep(std::shared_ptr<const v1::StepRequest> request, std::optional<uint64_t> tag,
             Call& call)
      : request_(std::move(request)), tag_(tag), call_(call) {}

 private:
  absl::Status ReadRequest() {
    if (request_->replica() != 0 && request_->replica() != ThisReplica()) {
      return absl::FailedPreconditionError(
          "the request is for another replica, or for this one before it restarted");
    }
    const int count = request_->ids_size();
    GRUVE_RETURN_IF_ERROR(CheckSessionCount(count));
    if (request_->generations_size() != count || request_->positions_size() != count) {
      return Invalid("the request has ", count, " ids, ", request_->generations_size(),
                     " generations and ", request_->positions_size(),
                     " positions, expected one of each per row");
    }
    GRUVE_ASSIGN_OR_RETURN(inputs_, BorrowTensors(request_->inputs()));
    model_name_ = request_->model();
    finishes_ = request_->finish();
    owner_ = call_.owner();
    requester_ = &call_;
    rows_.reserve(count);
    for (int row = 0; row < count; ++row) {
      rows_.push_back({request_->ids(row), request_->generations(row), request_->positions(row)});
    }
    return absl::OkStatus();
  }

  absl::Status AcceptModel(const std::shared_ptr<const ServedModel>& served) override {
    if (request_->accepts_frame_counts() ||
        !served->model->streamer()->default_runner().counts_vary()) {
      return absl::OkStatus();
    }
    return absl::FailedPreconditionError(absl::StrCat(
        "the steps of model ", Quoted(served->name),
        " give varying numbers of frames, which this client does not read; upgrade it, or set "
        "accepts_frame_counts and read frame_counts"));
  }

  void AddFrameCounts(v1::StepResponse& step) const {
    for (const auto& [name, axis, counts] : output_frames_) {
      v1::FrameCounts& added = *step.add_frame_counts();
      if (axis != kNoTimeAxis) added.set_axis(axis);
      const std::span<const int64_t> values = counts.values<const int64_t>();
      added.mutable_counts()->Add(values.begin(), values.end());
    }
  }

  absl::Status ReserveOutput(const std::string& name, int64_t bytes) override {
    return gruve::ReserveOutput(name, bytes, reply_bytes_, call_);
  }

  absl::StatusOr<Tensor> AllocateOutput(const std::string& name, DataType type,
                                        const Shape& shape) override {
    return AllocateInProto(name, type, shape, *response_->mutable_step()->add_outputs());
  }

  void Finish(const absl::Status& status) override {
    if (!status.ok()) return tag_ ? ReplyWithStreamError(*tag_, status, call_) : call_.Fail(status);
    v1::StepResponse& step = *response_->mutable_step();
    step.set_replica(ThisReplica());
    step.mutable_positions()->Reserve(static_cast<int>(rows_.size()));
    if (has_store_) step.mutable_durable_positions()->Reserve(static_cast<int>(rows_.size()));
    for (int index = 0; index < std::ssize(rows_); ++index) {
      const Row& row = rows_[index];
      step.add_positions(row.position);
      if (has_store_) step.add_durable_positions(row.durable_position);
      if (row.status.ok()) continue;
      if (step.errors().empty()) call_.CountAs(row.status.code());
      v1::RowError& error = *step.add_errors();
      FillRowError(index, row.status, error);
      error.set_generation(row.generation);
      error.set_position(row.position);
    }
    if (step.errors_size() == std::ssize(rows_)) {
      step.clear_outputs();
    } else {
      AddFrameCounts(step);
    }
    if (!tag_) return call_.Reply(step);
    response_->set_tag(*tag_);
    call_.Reply(*response_);
  }

  const std::shared_ptr<const v1::StepRequest> request_;
  const std::optional<uint64_t> tag_;
  Call& call_;
  MessageInArena<v1::StreamResponse> response_;
  int64_t reply_bytes_ = 0;
  bool has_store_ = false;
};

class StepStream final : public StreamHandler {
 public:
  explicit StepStream(const Backend& backend) : backend_(backend) {}

  void Handle(Call& call, Worker& worker) override {
    const auto owner = std::make_shared<MessageInArena<v1::StreamRequest>>();
    const MessageInArena<v1::StreamRequest>& request = *owner;
    const int64_t request_bytes = call.request_bytes();
    // This ends the stream, since without the tag the client could not tell which request failed.
    if (const absl::Status status = call.Parse(*request); !status.ok()) return call.Fail(status);
    if (request->has_step()) {
      return NativeStep::Start({owner, &request->step()}, request->tag(), call, backend_.sessions,
                               worker);
    }
    const uint64_t tag = request->tag();
    if (!request->has_open()) {
      return ReplyWithStreamError(tag, Invalid("the request is neither a step nor an open"), call);
    }
    if (stream_id_ == 0) stream_id_ = backend_.sessions.table->NewUniqueNumber();
    if (request_bytes < static_cast<int64_t>(RunOn::kBulkPoolIfManyIds)) {
      return Open(*request, call, worker);
    }
    worker.Schedule([this, owner, &call](Worker& bulk) { Open(**owner, call, bulk); },
                    /*is_long=*/true, call.owner());
  }

  void Refuse(Call& call, const absl::Status& why, Worker& /*worker*/) override {
    call.DropLongFields();
    MessageInArena<v1::StreamRequest> request;
    if (const absl::Status status = call.Parse(*request); !status.ok()) return call.Fail(status);
    ReplyWithStreamError(request->tag(), why, call);
  }

  void End(Worker& worker) override {
    SessionContext context(backend_.sessions, worker);
    if (stream_id_ != 0) CloseSessionsOfStream(stream_id_, context);
  }

 private:
  void Open(const v1::StreamRequest& request, Call& call, Worker& worker) const {
    const auto answer = [tag = request.tag(),
                         &call](absl::StatusOr<v1::OpenSessionsResponse> opened) {
      if (!opened.ok()) return ReplyWithStreamError(tag, opened.status(), call);
      v1::StreamResponse response;
      response.set_tag(tag);
      *response.mutable_open() = *std::move(opened);
      call.Reply(response);
    };
    if (const absl::Status wanted = call.CheckWanted(); !wanted.ok()) return answer(wanted);
    SessionContext context(backend_.sessions, worker);
    OpenRequestedSessions(request.open(), call.owner(), stream_id_, backend_.models, context,
                          answer);
  }

  const Backend& backend_;
  uint64_t stream_id_ = 0;
};

}  // namespace

void AddStepMethods(const Backend& backend, std::vector<Method>& methods) {
  methods.push_back(UnaryMethod<v1::StepRequest>(
      GruveMethod("Step"), RunOn::kWorker,
      [&backend](const auto& request, Call& call, Worker& worker) {
        NativeStep::Start(request, std::nullopt, call, backend.sessions, worker);
      }));
  methods.push_back({.descriptor = GruveMethod("Stream"), .new_stream_handler = [&backend] {
                       return std::make_unique<StepStream>(backend);
                     }});
}

}  // namespace gruve
