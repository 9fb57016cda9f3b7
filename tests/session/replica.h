// Session tables that share one real store, whose faults tests choose.

#ifndef GRUVE_TESTS_SESSION_REPLICA_H_
#define GRUVE_TESTS_SESSION_REPLICA_H_

#include <mutex>

#include "gruve/persistence/session_persister.h"
#include "gruve/store/sqlite_store.h"
#include "gruve/testing/paths.h"
#include "harness.h"

namespace gruve {

// SQLite, shared as Redis would be, with a clock that tests move.
struct CommonStore {
  StoreOperation Apply(StoreOperation operation) {
    const std::lock_guard lock(mutex);
    EXPECT_OK(store->Apply({&operation, 1}));
    return operation;
  }
  int64_t Count() {
    const std::lock_guard lock(mutex);
    return Must(store->RemoveExpired());
  }

  const TempDir folder;
  std::atomic<int64_t> seconds = 0;
  std::mutex mutex;
  // Told of each batch that a replica has applied.
  std::function<void(std::span<const StoreOperation>)> on_batch;
  const std::unique_ptr<StateStore> store = Must(OpenSqliteStore(folder.path(), [this] {
    return std::chrono::system_clock::time_point(std::chrono::seconds(seconds));
  }));
};

enum class Fault : uint8_t { kNone, kDown, kLosesAnswers };

class FaultyStore final : public StateStore {
 public:
  FaultyStore(CommonStore& common, const std::atomic<Fault>& fault)
      : common_(common), fault_(fault) {}

  bool is_shared() const override { return true; }
  absl::Status Apply(std::span<StoreOperation> operations) override {
    const std::lock_guard lock(common_.mutex);
    const Fault fault = fault_;
    if (fault != Fault::kDown) GRUVE_RETURN_IF_ERROR(common_.store->Apply(operations));
    if (common_.on_batch) common_.on_batch(operations);
    return fault == Fault::kNone ? absl::OkStatus() : absl::UnavailableError("it is down");
  }
  absl::StatusOr<Page> List(const std::string& prefix, const std::string& after,
                            int count) override {
    const std::lock_guard lock(common_.mutex);
    if (fault_ == Fault::kDown) return absl::UnavailableError("it is down");
    return common_.store->List(prefix, after, count);
  }
  absl::StatusOr<int64_t> CountRecords(const std::string& prefix) override {
    const std::lock_guard lock(common_.mutex);
    return common_.store->CountRecords(prefix);
  }
  absl::StatusOr<Space> MeasureSpace() override {
    const std::lock_guard lock(common_.mutex);
    return common_.store->MeasureSpace();
  }
  // It never fails, so that a test's own call is the first to meet a fault.
  absl::StatusOr<int64_t> RemoveExpired() override { return common_.Count(); }

  absl::StatusOr<bool> RenewArchive(const std::string& key,
                                    std::chrono::milliseconds lifetime) override {
    const std::lock_guard lock(common_.mutex);
    return common_.store->RenewArchive(key, lifetime);
  }
  absl::StatusOr<bool> PutArchive(const std::string& key, std::string_view bytes,
                                  std::chrono::milliseconds lifetime) override {
    const std::lock_guard lock(common_.mutex);
    return common_.store->PutArchive(key, bytes, lifetime);
  }
  absl::StatusOr<std::optional<std::string>> ReadArchive(const std::string& key) override {
    const std::lock_guard lock(common_.mutex);
    return common_.store->ReadArchive(key);
  }

 private:
  CommonStore& common_;
  const std::atomic<Fault>& fault_;
};

// It checkpoints only when it is told to, or is over its limits. Destroying it is a crash.
struct Replica : SessionHarness {
  static constexpr std::chrono::hours kInterval{24};
  static constexpr size_t kMaxWaiting = 64;

  explicit Replica(CommonStore& common, bool durable_steps = false,
                   const SessionLimits& limits = {})
      : SessionHarness(limits),
        persister({kInterval, durable_steps,
                   [this](const std::string&, int64_t, const std::string&) { return served; },
                   kMaxWaiting},
                  std::make_unique<FaultyStore>(common, fault), table) {
    storage.persister = &persister;
  }

  void Heal() {
    fault = Fault::kNone;
    ++seconds;
    EXPECT_OK(persister.Checkpoint());
  }

  // Frames of one stream, and its outputs.
  Tensor Part(int64_t start, int64_t count) const { return x.Slice(1, start, count); }
  ::testing::AssertionResult Continues(const SessionSummary& session, int64_t start,
                                       int64_t count) {
    const auto job = Step(session, start, Part(start, count));
    if (!job->row().status.ok()) return IsOk(job->row().status);
    return IsClose(job->y(), y.Slice(0, start, count));
  }

  const Tensor x = Frames(40, 1);
  const Tensor y = Whole(x);
  std::atomic<Fault> fault = Fault::kNone;
  SessionPersister persister;
};

}  // namespace gruve

#endif  // GRUVE_TESTS_SESSION_REPLICA_H_
