// A session table with a clock that tests move, and steps sent to it as a handler would.

#ifndef GRUVE_TESTS_SESSION_HARNESS_H_
#define GRUVE_TESTS_SESSION_HARNESS_H_

#include <atomic>
#include <future>
#include <thread>

#include "gruve/model_testing/models.h"
#include "gruve/serving/session_control.h"
#include "gruve/serving/step_job.h"
#include "gruve/tensor/make.h"

namespace gruve {

class TestSteps final : public StepJob {
 public:
  // `x` is [rows,time,batch,input].
  TestSteps(const std::vector<SessionSummary>& sessions, const Tensor& x) : sessions_(sessions) {
    model_name_ = sessions_[0].model;
    owner_ = sessions_[0].owner;
    inputs_ = {{"x", x}};
    for (const SessionSummary& session : sessions_) {
      rows_.push_back({session.id, session.generation, session.position});
    }
  }

  // Makes its rows those of a client that knows no positions.
  void Unposition(std::shared_ptr<const ServedModel> start_on, bool ends) {
    for (Row& row : rows_) {
      row = {.id = row.id, .takes_next = true, .starts = start_on != nullptr, .ends = ends};
    }
    start_model_ = std::move(start_on);
    allows_non_finite_ = true;
  }

  void set_requester(const Requester* requester) { requester_ = requester; }

  bool is_finished() const {
    return status_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }
  // These wait for the end.
  absl::Status status() const { return status_.get(); }
  const Row& row(int index = 0) const {
    status_.wait();
    return rows_[index];
  }
  Tensor y(int index = 0) const {
    status_.wait();
    return y_.At(index);
  }

 private:
  absl::Status ReserveOutput(const std::string& /*name*/, int64_t /*bytes*/) override {
    return absl::OkStatus();
  }
  absl::StatusOr<Tensor> AllocateOutput(const std::string& /*name*/, DataType type,
                                        const Shape& shape) override {
    return y_ = Must(Zeros(shape, type));
  }
  void Finish(const absl::Status& status) override { finished_.set_value(status); }

  const std::vector<SessionSummary> sessions_;
  Tensor y_;
  std::promise<absl::Status> finished_;
  const std::shared_future<absl::Status> status_ = finished_.get_future();
};

struct SessionHarness {
  static constexpr int64_t kInput = 4;
  static constexpr int64_t kHidden = 6;
  static constexpr int64_t kStateBytes = kHidden * sizeof(float);

  explicit SessionHarness(const SessionLimits& limits = {}) : table(limits, clock) {
    worker.mailbox()->Listen([] {});
  }

  // x [time,batch,4] to y [time,batch,6].
  static std::shared_ptr<const ServedModel> MakeModel(const std::string& name, int variant = 0) {
    GraphBuilder builder;
    for (int skipped = 0; skipped < variant; ++skipped) builder.Weights({1});
    builder.Output("y", builder.Gru(builder.Input("x", {-1, -1, kInput}), kInput, kHidden).y);
    return std::make_shared<const ServedModel>(
        ServedModel{name, builder.Compile(), 1 + variant, absl::StrCat("f", variant)});
  }

  // [1,frames,1,input]
  static Tensor Frames(int64_t frames, uint64_t seed) {
    return Must(Random({1, frames, 1, kInput}, seed, -1, 1));
  }
  // For one row of input.
  Tensor Whole(const Tensor& x) const {
    return RunWhole(*served->model, {{"x", x.At(0)}})[0].tensor;
  }

  // Runs the worker until what other threads do for it has made `is_done`.
  void RunUntil(const std::function<bool()>& is_done) {
    for (worker.RunAll(); !is_done(); worker.RunAll()) {
      std::this_thread::yield();
      worker.mailbox()->Deliver(worker);
    }
  }
  // Calls `start(context, done)`, and returns what `done` is given.
  template <typename Result = SessionSummary, typename Start>
  absl::StatusOr<Result> Await(const Start& start) {
    const auto promise = std::make_shared<std::promise<absl::StatusOr<Result>>>();
    auto result = promise->get_future();
    {
      SessionContext context(storage, worker);
      start(context, [promise](const absl::StatusOr<Result>& given) { promise->set_value(given); });
    }
    RunUntil([&] { return result.wait_for(std::chrono::seconds(0)) == std::future_status::ready; });
    return result.get();
  }
  void CloseStream(uint64_t stream_id) {
    SessionContext context(storage, worker);
    CloseSessionsOfStream(stream_id, context);
  }
  SessionName NameOf(std::string_view id) const { return {owner, served->name, id}; }

  absl::StatusOr<std::vector<SessionSummary>> TryOpen(const std::vector<std::string_view>& ids,
                                                      OpenOptions options = {}) {
    options.owner = owner;
    return Await<std::vector<SessionSummary>>([&](SessionContext& context, auto done) {
      OpenSessions(served, ids, options, context, done);
    });
  }
  SessionSummary Open(std::string_view id, const OpenOptions& options = {}) {
    return Must(TryOpen({id}, options))[0];
  }

  // Queues the steps without running them.
  std::shared_ptr<TestSteps> Send(const std::vector<SessionSummary>& sessions, const Tensor& x) {
    auto job = std::make_shared<TestSteps>(sessions, x);
    StepJob::Start(job, storage, worker);
    return job;
  }
  std::shared_ptr<TestSteps> Step(SessionSummary session, uint64_t position, const Tensor& x) {
    session.position = position;
    auto job = Send({session}, x);
    worker.RunAll();
    if (storage.persister) RunUntil([&] { return job->is_finished(); });
    return job;
  }
  enum Mark { kNext = 0, kStart = 1, kEnd = 2 };
  // Queues a step that names no position.
  std::shared_ptr<TestSteps> SendNext(const std::string& id, int marks, const Tensor& x) {
    auto job = std::make_shared<TestSteps>(
        std::vector<SessionSummary>{{.model = served->name, .id = id, .owner = owner}}, x);
    job->Unposition((marks & kStart) != 0 ? served : nullptr, (marks & kEnd) != 0);
    StepJob::Start(job, storage, worker);
    return job;
  }
  std::shared_ptr<TestSteps> StepNext(const std::string& id, int marks, const Tensor& x) {
    auto job = SendNext(id, marks, x);
    RunUntil([&] { return job->is_finished(); });
    return job;
  }

  absl::StatusOr<SessionSummary> Look(std::string_view id) {
    return Await([&](SessionContext& context, auto done) {
      WithSession(
          NameOf(id), Access::kInspect, context,
          [this, done](const absl::StatusOr<const ServedSession*>& session, SessionContext&) {
            if (!session.ok()) return done(session.status());
            done(SummaryOf(**session, table.Now()));
          });
    });
  }
  absl::StatusOr<SessionSummary> Reset(std::string_view id) {
    return Await([&](SessionContext& context, auto done) {
      SetSessionState(NameOf(id), {}, context, done);
    });
  }
  absl::StatusOr<SessionSummary> Fork(std::string_view id, std::string_view new_id) {
    return Await([&](SessionContext& context, auto done) {
      ForkSession(NameOf(id), new_id, context, done);
    });
  }
  absl::StatusOr<SessionSummary> Save(std::string_view id) {
    return Await(
        [&](SessionContext& context, auto done) { CheckpointSession(NameOf(id), context, done); });
  }
  absl::StatusOr<SessionSummary> Close(std::string_view id) {
    return Await(
        [&](SessionContext& context, auto done) { CloseSession(NameOf(id), context, done); });
  }
  absl::StatusOr<SessionListing> List(const std::string& model = "", const std::string& token = "",
                                      size_t page_size = 1000) {
    return Await<SessionListing>([&](SessionContext& context, auto done) {
      ListSessions(owner, model, token, page_size, context, done);
    });
  }

  Owner owner = 0;
  std::atomic<int64_t> seconds = 0;
  std::shared_ptr<const ServedModel> served = MakeModel("gru");
  const ClockFunction clock = [this] { return TimePoint(std::chrono::seconds(seconds)); };
  SessionTable table;
  SessionStorage storage{&table};
  BulkPool bulk{2, {}, clock};
  Worker worker{bulk};
};

}  // namespace gruve

#endif  // GRUVE_TESTS_SESSION_HARNESS_H_
