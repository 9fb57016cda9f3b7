#ifndef GRUVE_TESTS_FAULTS_LIVE_SESSIONS_H_
#define GRUVE_TESTS_FAULTS_LIVE_SESSIONS_H_

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <random>
#include <thread>
#include <vector>

#include "gruve/client/client.h"
#include "gruve/client_testing/small_gru.h"

namespace gruve {

// Live streams of SmallGru. At each tick of a clock, as a sensor has one, every session that is not
// waiting takes a step of 1 to 3 random frames. The members are for one thread.
class LiveSessions {
 public:
  // What one session has sent and got.
  struct History {
    Tensor Inputs() const;
    Tensor Outputs() const;

    std::minstd_rand random;
    std::vector<float> x;
    std::vector<float> y;
    int64_t steps = 0;
    int64_t answers = 0;
    // It has failed with DATA_LOSS, and its last step is not counted.
    bool is_lost = false;
  };

  struct Options {
    int sessions = 0;
    uint32_t seed = 0;
    std::chrono::milliseconds tick{50};
    // Makes DATA_LOSS end only its own session, for a store that can lose acknowledged writes.
    bool tolerates_loss = false;
  };

  LiveSessions(const Client& client, const Options& options);
  LiveSessions(const LiveSessions&) = delete;
  LiveSessions& operator=(const LiveSessions&) = delete;
  ~LiveSessions() { Stop(); }

  // Waits until each session has had a step answered that it had not yet begun, or any has failed.
  void AwaitEverySession();
  // Waits for ticks, whether or not steps are answered.
  void AwaitTicks(int ticks);
  // Starts no more steps, and waits for those under way.
  void Stop();

  // The first failure of a step.
  absl::Status status();
  // These are for after Stop. The first checks that each frame got one output, with the bits that a
  // server without faults gives, and returns the number of frames.
  int64_t ExpectOutputsOf(const SmallGru& model, const Client& undisturbed) const;
  std::vector<Session>& sessions() { return sessions_; }
  const std::vector<History>& histories() const { return histories_; }

 private:
  void Tick();
  void Record(size_t index, const absl::StatusOr<NamedTensors>& outputs);

  const Options options_;
  std::vector<Session> sessions_;

  std::mutex mutex_;
  std::condition_variable ticked_;
  std::vector<History> histories_;
  absl::Status status_;
  int64_t ticks_ = 0;
  int64_t unanswered_ = 0;
  bool stopping_ = false;
  std::thread clock_;
};

// Returns the value of an environment variable, if it is set.
int NumberFrom(const char* variable, int usual);

}  // namespace gruve

#endif  // GRUVE_TESTS_FAULTS_LIVE_SESSIONS_H_
