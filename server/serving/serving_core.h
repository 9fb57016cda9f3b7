// What all transports share: the worker threads, the admission of calls, and the counts of answers.

#ifndef GRUVE_SERVING_SERVING_CORE_H_
#define GRUVE_SERVING_SERVING_CORE_H_

#include <array>
#include <atomic>
#include <deque>
#include <map>
#include <string>
#include <utility>

#include "gruve/access/authenticator.h"
#include "gruve/serving/byte_budget.h"
#include "gruve/serving/worker_thread.h"

namespace gruve {

struct ServingLimits {
  // The bytes of requests and replies under way.
  int64_t max_queued_bytes = int64_t{2} << 30;
  // The streams and unary calls that are open at once, over all connections.
  int max_streams = 20'000;
};

// Who may call a method.
enum class RequiredRole : uint8_t {
  // For probes. The request of a caller without credentials is never read, and parses as empty.
  kAnyone,
  kUser,
  // For loading and unloading models.
  kAdmin,
};

// Counts the answers of one method by status code. Each message of a stream is one answer, and so
// is the refusal of a stream.
struct AnswerCounters {
  void Add(absl::StatusCode code) {
    const auto index = static_cast<size_t>(code);
    by_code[index < by_code.size() ? index : static_cast<size_t>(absl::StatusCode::kUnknown)].Add();
  }

  std::array<Counter, 17> by_code;
};

// One for each server. Thread-safe. It must outlive the transports.
class ServingCore {
 public:
  // A service and one of its methods, such as "gruve.v1.Gruve" and "Infer".
  using MethodName = std::pair<std::string, std::string>;

  // `authenticator` and `bulk` must outlive it.
  ServingCore(const ServingLimits& limits, const Authenticator& authenticator, BulkPool& bulk);

  // Starts a thread that serves `source`, until the transport calls WorkerThread::Stop.
  WorkerThread& StartWorker(EventSource& source);
  // Makes probes report that the server is not ready. It keeps serving.
  void BeginDrain();
  // Does the same, and also makes streams end once they have answered the requests that they have.
  void BeginShutdown();
  bool is_ready() const { return is_ready_; }
  bool is_shutting_down() const { return is_shutting_down_; }

  const Authenticator& authenticator() const { return authenticator_; }
  const ByteBudget& budget() const { return budget_; }
  int64_t open_streams() const { return user_streams_.used() + anonymous_streams_.used(); }
  int64_t open_user_streams() const { return user_streams_.used(); }
  void set_has_several_owners(bool has_several);
  bool has_several_owners() const { return budget_.has_several_owners(); }

  // Returns the counters of a method, which last as long as the core.
  AnswerCounters& AnswersOf(const MethodName& method);
  void ForEachMethod(const std::function<void(const MethodName&, const AnswerCounters&)>& visit);

 private:
  friend class CallAdmission;

  void PostToWorkers(const std::function<void(EventSource&)>& task);
  void CancelStalledCalls();

  const Authenticator& authenticator_;
  BulkPool& bulk_;
  ByteBudget budget_;
  SharedLimit user_streams_;
  // The transport may buffer a flow-control window of unread bytes for each anonymous stream.
  SharedLimit anonymous_streams_{32};
  SharedLimit refused_streams_{4096};
  std::atomic<bool> is_ready_ = true;
  std::atomic<bool> is_shutting_down_ = false;
  std::atomic<TimePoint> next_stall_check_;

  Mutex mutex_;
  std::deque<WorkerThread> workers_ ABSL_GUARDED_BY(mutex_);
  std::map<MethodName, AnswerCounters> answers_ ABSL_GUARDED_BY(mutex_);
};

// The credentials that a caller presented. Either member may be empty.
struct CallerCredentials {
  // The value of the Authorization header.
  std::string_view authorization;
  // The client's certificate in PEM, which TLS has verified.
  std::string_view certificate;
};

// Applies authentication and the server's limits to one unary call or stream. A transport keeps one
// for as long as the call is open, and calls Authenticate, then CountStream, and AdmitRequest for
// each request. Not thread-safe.
class CallAdmission {
 public:
  explicit CallAdmission(ServingCore& core) : core_(core), bytes_(&core.budget_.UsageOf(0)) {}
  CallAdmission(const CallAdmission&) = delete;
  CallAdmission& operator=(const CallAdmission&) = delete;
  ~CallAdmission() {
    if (counted_in_ != nullptr) counted_in_->Add(*streams_, -1);
  }

  absl::Status Authenticate(const CallerCredentials& credentials, RequiredRole role);
  // These do not change after Authenticate. An anonymous caller's requests must not be read.
  Owner owner() const { return owner_; }
  bool is_admin() const { return is_admin_; }
  ByteAccount byte_account() const { return {&core_.budget_, bytes_}; }
  bool is_anonymous() const { return is_anonymous_; }

  // Counts the call against the limit on open streams, or refuses it.
  absl::Status CountStream();
  // Counts a call that has been refused, but whose request the transport still wants to read.
  // Returns false if there are too many of those.
  bool CountRefusedStream();
  // Reserves memory for a request of that size, unless the server is overloaded. `may_be_live` says
  // that it is a stream's only request, which the scheduler may prefer to those that are queued.
  absl::Status AdmitRequest(int64_t bytes, Reservation& reservation, Worker& worker,
                            bool may_be_live = false) const;

  // Returns whether the tokens have changed, so that a stream must call Reauthenticate.
  bool needs_reauthentication() const {
    return !is_anonymous_ && token_version_ != core_.authenticator_.token_version();
  }
  absl::Status Reauthenticate(const CallerCredentials& credentials);

 private:
  absl::StatusOr<Identity> Identify(const CallerCredentials& credentials);
  bool CountIn(SharedLimit& streams);

  ServingCore& core_;
  Owner owner_ = 0;
  bool is_admin_ = false;
  bool is_anonymous_ = false;
  uint64_t token_version_ = 0;
  SharedLimit::Usage* bytes_;
  SharedLimit* counted_in_ = nullptr;
  SharedLimit::Usage* streams_ = nullptr;
};

}  // namespace gruve

#endif  // GRUVE_SERVING_SERVING_CORE_H_
