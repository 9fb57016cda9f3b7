// How a run shares its work with a ThreadTeam.
//
//   Crew crew(scratch, parts);
//   GRUVE_RETURN_IF_ERROR(crew.ForEach(parts, [&](int64_t part, int member, Scratch& own) {...}));

#ifndef GRUVE_TENSOR_CREW_H_
#define GRUVE_TENSOR_CREW_H_

#include <array>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "gruve/tensor/scratch.h"
#include "gruve/tensor/thread_team.h"

namespace gruve {

// The calling thread, and the helpers of its scratch's team that were idle when it was made. It
// never waits for a helper to become free, and without a team it is the caller alone. Only the
// thread that made it may use it. A task may make a crew of its own.
class Crew {
 public:
  static constexpr int kMaxMembers = 64;
  // Waking a helper takes about as long as this many multiply-adds, so a part should have more.
  static constexpr int64_t kLeastWork = 2'000'000;

  // `member` is below size(), and no two calls have the same at once. Member 0 is the caller, with
  // the scratch that the crew was made from; a helper brings its own.
  using Task = absl::FunctionRef<absl::Status(int64_t part, int member, Scratch& scratch)>;

  // Takes up to `most` members, the caller included.
  Crew(Scratch& scratch, int64_t most);
  ~Crew();
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;

  int size() const { return 1 + hired_; }

  // Calls `task` once for every part below `parts`, with denormals flushed if the caller flushes
  // them, and returns the error of the lowest part that failed. Member i starts with part i, so
  // that repeated calls find their data in its cache; the other parts go to whoever is free. The
  // caller takes back the part of a helper that has not started, so a helper without a core delays
  // only work that it has begun.
  absl::Status ForEach(int64_t parts, Task task);

 private:
  Scratch& scratch_;
  int hired_ = 0;
  std::array<TeamHelper*, kMaxMembers - 1> helpers_;
};

}  // namespace gruve

#endif  // GRUVE_TENSOR_CREW_H_
