#include "gruve/tensor/thread_team.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "gruve/tensor/crew.h"
#include "gruve/tensor/denormals.h"

namespace gruve {
namespace {

// Longer than the gap between two steps of a layer, and about twice what a wake-up takes.
constexpr std::chrono::microseconds kTeamSpin(100);
constexpr int64_t kSleepingScratchBytes = int64_t{16} << 20;

void RelaxCore() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Whether `ready` came true within kTeamSpin.
template <typename Ready>
bool SpinUntil(const Ready& ready) {
  if (ready()) return true;
  const auto end = std::chrono::steady_clock::now() + kTeamSpin;
  do {
    for (int i = 0; i < 16; ++i) {
      RelaxCore();
      if (ready()) return true;
    }
  } while (std::chrono::steady_clock::now() < end);
  return false;
}

}  // namespace

// One call of ForEach. It lives on the caller's stack.
class TeamJob {
 public:
  TeamJob(int64_t parts, int members, Crew::Task task)
      : task_(task), parts_(parts), members_(members), next_(members), failed_part_(parts) {}

  // Runs `part`, and then any that nobody has taken.
  void RunFrom(int64_t part, int member, Scratch& scratch) {
    const FlushDenormals flush(flushes_denormals_);
    while (part < parts_) {
      if (absl::Status status = task_(part, member, scratch); !status.ok()) {
        const std::lock_guard lock(mutex_);
        if (part < failed_part_) status_ = std::move(status);
        failed_part_ = std::min(failed_part_, part);
      }
      part = parts_ > members_ ? next_.fetch_add(1, std::memory_order_relaxed) : parts_;
    }
  }

  // Once every member has finished.
  absl::Status TakeStatus() { return std::move(status_); }

 private:
  const Crew::Task task_;
  const int64_t parts_;
  const int members_;
  const bool flushes_denormals_ = FlushDenormals::IsOn();
  std::atomic<int64_t> next_;
  std::mutex mutex_;  // Guards what follows.
  int64_t failed_part_;
  absl::Status status_;
};

// One thread. All but Hire is for the crew that has hired it.
class alignas(64) TeamHelper {
 public:
  TeamHelper(ThreadTeam* team, const std::function<void()>& on_start) {
    scratch_.set_team(team);
    thread_ = std::thread([this, on_start] {
      if (on_start) on_start();
      Serve();
    });
  }
  ~TeamHelper() {
    Enter(State::kStopping);
    thread_.join();
  }

  bool Hire() { return !hired_.load(std::memory_order_relaxed) && !hired_.exchange(true); }
  void Dismiss() { hired_.store(false, std::memory_order_release); }

  void Post(TeamJob& job, int member) {
    job_ = &job;
    member_ = member;
    Enter(State::kPosted);
  }
  // Whether the job was taken back before the helper began it.
  bool Withdraw() { return Change(State::kPosted, State::kIdle); }
  void AwaitIdle() {
    const auto idle = [this] { return state_ == State::kIdle; };
    if (!SpinUntil(idle)) SleepUntil(idle);
  }

 private:
  enum class State : uint8_t { kIdle, kPosted, kRunning, kStopping };

  void Serve() {
    const auto called = [this] { return state_ != State::kIdle; };
    while (state_ != State::kStopping) {
      if (!SpinUntil(called)) {
        scratch_.Trim(kSleepingScratchBytes);
        SleepUntil(called);
      }
      if (!Change(State::kPosted, State::kRunning)) continue;
      job_->RunFrom(member_, member_, scratch_);
      Enter(State::kIdle);
    }
  }

  bool Change(State from, State to) {
    return state_ == from && state_.compare_exchange_strong(from, to);
  }

  // A sleeper counts itself before it looks at the state, and this looks at the count after it has
  // set the state, so one of them sees the other.
  void Enter(State state) {
    state_ = state;
    if (sleepers_ == 0) return;
    { const std::lock_guard lock(mutex_); }
    changed_.notify_all();
  }

  template <typename Ready>
  void SleepUntil(const Ready& ready) {
    std::unique_lock lock(mutex_);
    ++sleepers_;
    changed_.wait(lock, ready);
    --sleepers_;
  }

  std::atomic<State> state_ = State::kIdle;
  std::atomic<bool> hired_ = false;
  std::atomic<int> sleepers_ = 0;
  TeamJob* job_ = nullptr;
  int member_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
  Scratch scratch_;
  std::thread thread_;
};

ThreadTeam::ThreadTeam(int helpers, const std::function<void()>& on_start) {
  try {
    while (std::ssize(helpers_) < helpers) {
      helpers_.push_back(std::make_unique<TeamHelper>(this, on_start));
    }
  } catch (const std::system_error&) {
    // Every run can do without helpers.
  }
}

ThreadTeam::~ThreadTeam() = default;

Crew::Crew(Scratch& scratch, int64_t most) : scratch_(scratch) {
  if (scratch.team() == nullptr) return;
  most = std::min<int64_t>(most, kMaxMembers);
  for (const auto& helper : scratch.team()->helpers_) {
    if (size() >= most) break;
    if (helper->Hire()) helpers_[hired_++] = helper.get();
  }
}

Crew::~Crew() {
  for (int i = 0; i < hired_; ++i) helpers_[i]->Dismiss();
}

absl::Status Crew::ForEach(int64_t parts, Task task) {
  const int members = static_cast<int>(std::clamp<int64_t>(parts, 1, size()));
  TeamJob job(parts, members, task);
  for (int member = 1; member < members; ++member) helpers_[member - 1]->Post(job, member);
  job.RunFrom(0, 0, scratch_);
  for (int member = 1; member < members; ++member) {
    if (helpers_[member - 1]->Withdraw()) job.RunFrom(member, 0, scratch_);
  }
  for (int member = 1; member < members; ++member) helpers_[member - 1]->AwaitIdle();
  return job.TakeStatus();
}

}  // namespace gruve
