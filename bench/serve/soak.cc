#include "soak.h"

#include <algorithm>
#include <cstdio>
#include <deque>
#include <numeric>
#include <random>
#include <thread>

#include "absl/strings/str_join.h"
#include "child_server.h"
#include "groups.h"
#include "gruve/tensor/make.h"

namespace gruve {
namespace {

// The server remembers how its last million sessions ended. At this rate, that memory is full
// within the first quarter of a twenty-minute run.
constexpr int64_t kSoakGroupSize = 400;
constexpr std::chrono::milliseconds kSoakTick{100};
constexpr size_t kSoakGroupsAlive = 3;

class SessionChurn {
 public:
  explicit SessionChurn(std::string address) : address_(std::move(address)), client_(address_) {}

  // Opens a group, steps all, ends the oldest, and sends a sequence and a bad request.
  absl::Status Tick() {
    const auto ending = static_cast<Ending>(ticks_++ % 3);
    v1::OpenSessionsRequest options;
    options.set_close_with_stream(ending == Ending::kWithConnection);
    if (ending == Ending::kExpiry) options.set_idle_timeout_seconds(10);
    Group& added = groups_.emplace_back(Group{Client(address_), ending});
    GRUVE_ASSIGN_OR_RETURN(added.stream, added.client.OpenStepStream());
    GRUVE_ASSIGN_OR_RETURN(added.request, OpenGroup(*added.stream, kSoakGroupSize, options));
    for (Group& group : groups_) {
      GRUVE_RETURN_IF_ERROR(StepGroup(*group.stream, group.request, response_));
      steps_ += kSoakGroupSize;
    }
    if (groups_.size() == kSoakGroupsAlive) GRUVE_RETURN_IF_ERROR(EndOldest());

    const auto frames = static_cast<int64_t>(1 + random_() % 400);
    GRUVE_ASSIGN_OR_RETURN(const Tensor x, Random({frames, 1, kBenchWidth}, ticks_, -1, 1));
    GRUVE_RETURN_IF_ERROR(client_.Infer(kBenchModel, {{"x", x}}).status());
    const absl::Status unknown = client_.Infer(absl::StrCat("no-", ticks_), {{"x", x}}).status();
    return absl::IsNotFound(unknown) ? absl::OkStatus()
                                     : Invalid("an unknown model gave ", unknown.ToString());
  }

  int64_t sessions() const { return ticks_ * kSoakGroupSize; }
  int64_t steps() const { return steps_; }

 private:
  enum class Ending : uint8_t { kClose, kExpiry, kWithConnection };
  struct Group {
    Client client;
    Ending ending;
    std::unique_ptr<StepStream> stream;
    v1::StreamRequest request;
  };

  absl::Status EndOldest() {
    const Group oldest = std::move(groups_.front());
    groups_.pop_front();
    if (oldest.ending != Ending::kClose) return absl::OkStatus();
    const auto& ids = oldest.request.step().ids();
    return client_.CloseSessions(kBenchModel, {ids.begin(), ids.end()});
  }

  const std::string address_;
  const Client client_;
  std::deque<Group> groups_;
  v1::StreamResponse response_;
  std::mt19937 random_{1};
  int64_t ticks_ = 0;
  int64_t steps_ = 0;
};

}  // namespace

absl::Status Soak(int seconds, const std::vector<std::string>& server_flags) {
  constexpr int kSamplesPerQuarter = 10;
  ChildServer server;
  GRUVE_RETURN_IF_ERROR(server.Start(server_flags, /*own_core=*/false, /*memory_cap_mib=*/0));
  SessionChurn churn(server.address());
  std::vector<double> samples;
  const auto start = BenchClock::now();
  const auto between_samples =
      std::chrono::milliseconds(std::chrono::seconds(seconds)) / (4 * kSamplesPerQuarter);
  while (std::ssize(samples) < 4 * kSamplesPerQuarter) {
    const auto now = BenchClock::now();
    if (now >= start + between_samples * (std::ssize(samples) + 1)) {
      samples.push_back(server.ResidentMib());
      continue;
    }
    GRUVE_RETURN_IF_ERROR(churn.Tick());
    std::this_thread::sleep_until(now + kSoakTick);
  }
  std::vector<double> quarters;
  for (auto first = samples.begin(); first != samples.end(); first += kSamplesPerQuarter) {
    quarters.push_back(std::accumulate(first, first + kSamplesPerQuarter, 0.0) /
                       kSamplesPerQuarter);
  }
  std::puts(absl::StrCat("{\"seconds\": ", seconds, ", \"sessions\": ", churn.sessions(),
                         ", \"steps\": ", churn.steps(), ", \"mean_mib_by_quarter\": [",
                         absl::StrJoin(quarters, ", "),
                         "], \"last_quarter_growth\": ", quarters[3] / quarters[2] - 1,
                         ", \"resident_mib\": [", absl::StrJoin(samples, ", "), "]}")
                .c_str());
  return absl::OkStatus();
}

}  // namespace gruve
