#include "gruve/tensor/thread_team.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <system_error>
#include <thread>
#include <utility>

#include "gruve/base/mutex.h"
#include "gruve/tensor/borrowed_threads.h"
#include "gruve/tensor/denormals.h"

namespace gruve {
namespace {

// How long a thread spins before it sleeps. This is longer than the gap between two steps of a
// layer, and about twice what a wake-up takes.
constexpr std::chrono::microseconds kSpinTime(100);
constexpr int64_t kSleepingScratchBytes = int64_t{16} << 20;

void CpuPause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Returns whether `ready` became true within kSpinTime.
template <typename Ready>
bool SpinUntil(const Ready& ready) {
  if (ready()) return true;
  const auto end = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int i = 0; i < 16; ++i) {
      CpuPause();
      if (ready()) return true;
    }
  } while (std::chrono::steady_clock::now() < end);
  return false;
}

}  // namespace

// The shared state of one call of ForEach. It lives on the caller's stack.
class TeamJob {
 public:
  TeamJob(int64_t parts, int threads, BorrowedThreads::Task task)
      : task_(task), parts_(parts), thread_count_(threads), next_(threads), failed_part_(parts) {}

  // Runs `part`, and then any that nobody has taken.
  void RunFrom(int64_t part, int thread, Scratch& scratch) {
    const FlushDenormals flush(flushes_denormals_);
    while (part < parts_) {
      if (absl::Status status = task_(part, thread, scratch); !status.ok()) {
        const MutexLock lock(mutex_);
        if (part < failed_part_) status_ = std::move(status);
        failed_part_ = std::min(failed_part_, part);
      }
      part = parts_ > thread_count_ ? next_.fetch_add(1, std::memory_order_relaxed) : parts_;
    }
  }

  // Takes no lock, because it is called only after every thread has finished.
  absl::Status TakeStatus() ABSL_NO_THREAD_SAFETY_ANALYSIS { return std::move(status_); }

 private:
  const BorrowedThreads::Task task_;
  const int64_t parts_;
  const int thread_count_;
  const bool flushes_denormals_ = FlushDenormals::IsOn();
  std::atomic<int64_t> next_;
  Mutex mutex_;
  int64_t failed_part_ ABSL_GUARDED_BY(mutex_);
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
};

// One helper thread. Any thread may call TryReserve. Only the one that succeeded may call the rest.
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
    SetState(State::kStopping);
    thread_.join();
  }

  bool TryReserve() {
    return !reserved_.load(std::memory_order_relaxed) && !reserved_.exchange(true);
  }
  void Release() { reserved_.store(false, std::memory_order_release); }

  void Post(TeamJob& job, int thread) {
    job_ = &job;
    thread_index_ = thread;
    SetState(State::kPosted);
  }
  // Takes the job back, and returns true, if the helper has not begun it.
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
      job_->RunFrom(thread_index_, thread_index_, scratch_);
      SetState(State::kIdle);
    }
  }

  bool Change(State from, State to) {
    return state_ == from && state_.compare_exchange_strong(from, to);
  }

  // Sets the state and wakes any sleeper. No wake-up is lost: a sleeper increments sleepers_ before
  // it reads the state, and this reads sleepers_ after it writes the state.
  void SetState(State state) {
    state_ = state;
    if (sleepers_ == 0) return;
    { const MutexLock lock(mutex_); }
    changed_.NotifyAll();
  }

  template <typename Ready>
  void SleepUntil(const Ready& ready) {
    MutexLock lock(mutex_);
    ++sleepers_;
    while (!ready()) changed_.Wait(lock);
    --sleepers_;
  }

  std::atomic<State> state_ = State::kIdle;
  std::atomic<bool> reserved_ = false;
  std::atomic<int> sleepers_ = 0;
  TeamJob* job_ = nullptr;
  int thread_index_ = 0;
  Mutex mutex_;  // Guards no data. It orders a sleeper's wait with the notification.
  CondVar changed_;
  Scratch scratch_;
  std::thread thread_;
};

ThreadTeam::ThreadTeam(int helpers, const std::function<void()>& on_start) {
  try {
    while (std::ssize(helpers_) < helpers) {
      helpers_.push_back(std::make_unique<TeamHelper>(this, on_start));
    }
  } catch (const std::system_error&) {
    // Carry on with the threads that started, since helpers are optional.
  }
}

ThreadTeam::~ThreadTeam() = default;

BorrowedThreads::BorrowedThreads(Scratch& scratch, int64_t most) : scratch_(scratch) {
  if (scratch.team() == nullptr) return;
  most = std::min<int64_t>(most, kMaxThreads);
  for (const auto& helper : scratch.team()->helpers_) {
    if (size() >= most) break;
    if (helper->TryReserve()) helpers_[helper_count_++] = helper.get();
  }
}

BorrowedThreads::~BorrowedThreads() {
  for (int i = 0; i < helper_count_; ++i) helpers_[i]->Release();
}

absl::Status BorrowedThreads::ForEach(int64_t parts, Task task) {
  const int threads = static_cast<int>(std::clamp<int64_t>(parts, 1, size()));
  TeamJob job(parts, threads, task);
  for (int thread = 1; thread < threads; ++thread) helpers_[thread - 1]->Post(job, thread);
  job.RunFrom(0, 0, scratch_);
  for (int thread = 1; thread < threads; ++thread) {
    if (helpers_[thread - 1]->Withdraw()) job.RunFrom(thread, 0, scratch_);
  }
  for (int thread = 1; thread < threads; ++thread) helpers_[thread - 1]->AwaitIdle();
  return job.TakeStatus();
}

}  // namespace gruve
