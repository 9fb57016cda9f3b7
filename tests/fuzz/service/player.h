#ifndef GRUVE_TESTS_FUZZ_SERVICE_PLAYER_H_
#define GRUVE_TESTS_FUZZ_SERVICE_PLAYER_H_

#include <atomic>
#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "gruve/scheduler/scheduler.h"
#include "service.h"

namespace gruve {

// Stands where gRPC does: gives requests to the handlers, and checks each answer. It has a session
// table and a pool of its own, and the caller's thread is its worker.
class Player {
 public:
  Player() { service_.UseSessions(sessions_); }
  // Waits for every answer, and ends the streams.
  ~Player();

  void Play(ScriptedRequest request);
  // Plays a request after the earlier ones, and waits for it. Whether it succeeded.
  bool Ask(std::string_view method, const google::protobuf::Message& request,
           google::protobuf::Message& response);

 private:
  class PlayedCall;
  struct Outcome {
    const Method* method;
    bool answered = false;
    std::optional<std::string> reply;
  };

  const Outcome& Start(const ScriptedRequest& request, Worker& worker);
  void FillIn(ScriptedRequest& request);
  void CountFromSessions(v1::StepRequest& step, uint8_t flags);
  void AwaitAll();
  void EndStream(const Method& method);

  FuzzedService& service_ = FuzzedService::Get();
  std::map<const Method*, std::unique_ptr<StreamHandler>> streams_;
  // Time passes only when the script says so.
  std::atomic<int64_t> seconds_ = 0;

  std::mutex mutex_;
  std::condition_variable answered_;
  std::deque<Outcome> outcomes_;
  int unanswered_ = 0;

  const ClockFunction clock_ = [this] { return TimePoint(std::chrono::seconds(1 + seconds_)); };
  SessionTable sessions_{{.max_sessions = 12, .max_state_bytes = 1 << 20}, clock_};
  // A valid request may be slow, and that is no finding.
  std::optional<BulkPool> bulk_{std::in_place, 1, WorkLimits{.max_multiply_adds = 1e8}, clock_};
  Worker worker_{*bulk_};
};

}  // namespace gruve

#endif  // GRUVE_TESTS_FUZZ_SERVICE_PLAYER_H_
