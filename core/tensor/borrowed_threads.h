// Parallel loops on the helper threads of a ThreadTeam.
//
//   BorrowedThreads threads(scratch, parts);
//   absl::Status status = threads.ForEach(parts, [&](int64_t part, int thread, Scratch& own)
//   {...});

#ifndef GRUVE_TENSOR_BORROWED_THREADS_H_
#define GRUVE_TENSOR_BORROWED_THREADS_H_

#include <array>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "gruve/tensor/scratch.h"
#include "gruve/tensor/thread_team.h"

namespace gruve {

// The calling thread plus some idle helpers of the scratch's team, which are reserved until this is
// destroyed. It never waits for a busy helper. Without a team, the caller does all the work. Only
// the thread that constructed it may use it, but a task may construct another.
class BorrowedThreads {
 public:
  static constexpr int kMaxThreads = 64;
  // Waking a helper takes about as long as this many multiply-adds, so a part should have more.
  static constexpr int64_t kMinPartWork = 2'000'000;

  // `thread` is below size(), and differs between calls that run at the same time. Thread 0 is the
  // caller, which uses the constructor's `scratch`. Each helper has a scratch of its own.
  using Task = absl::FunctionRef<absl::Status(int64_t part, int thread, Scratch& scratch)>;

  // Reserves helpers until size() is `most`, or until none is idle.
  BorrowedThreads(Scratch& scratch, int64_t most);
  ~BorrowedThreads();
  BorrowedThreads(const BorrowedThreads&) = delete;
  BorrowedThreads& operator=(const BorrowedThreads&) = delete;

  int size() const { return 1 + helper_count_; }

  // Calls `task` once for every part below `parts`, and returns the error of the lowest part that
  // failed. Helpers flush denormals if the caller does. Thread i starts with part i, so that
  // repeated calls find their data in its cache. The other parts go to whichever thread is free.
  // The caller takes back the part of a helper that has not started, so a helper that gets no core
  // delays only work that it has begun.
  absl::Status ForEach(int64_t parts, Task task);

 private:
  Scratch& scratch_;
  int helper_count_ = 0;
  std::array<TeamHelper*, kMaxThreads - 1> helpers_;
};

}  // namespace gruve

#endif  // GRUVE_TENSOR_BORROWED_THREADS_H_
