#include "overload.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <thread>

#include "child_server.h"
#include "groups.h"

namespace gruve {
namespace {

using PhaseSeconds = std::chrono::duration<double>;

constexpr int64_t kOverloadCapMib = 512;
constexpr int kOverloadStreams = 8;
constexpr int kGroupsPerStream = 48;
constexpr int kRowsPerMessage = 256;
// A phase is counted once the server's queue has had time to fill.
constexpr std::chrono::milliseconds kPhaseWarmUp{300};
constexpr std::chrono::milliseconds kPhaseLength{1000};

// The messages of the counted part of a phase. Each time is measured from when a message was due.
struct PhaseCounts {
  int64_t sent = 0;
  std::vector<double> answered_ms;
  std::vector<double> refused_ms;
};

double Quantile(std::vector<double> values, double share) {
  if (values.empty()) return 0;
  std::ranges::sort(values);
  return values[std::lround(share * static_cast<double>(values.size() - 1))];
}

// One connection, and groups of sessions that take turns on it.
class Sender {
 public:
  absl::Status Open(const std::string& address, int layers) {
    client_ = std::make_unique<Client>(address);
    GRUVE_ASSIGN_OR_RETURN(stream_, client_->OpenStepStream());
    for (int index = 0; index < kGroupsPerStream / layers; ++index) {
      GRUVE_ASSIGN_OR_RETURN(v1::StreamRequest request,
                             OpenGroup(*stream_, kRowsPerMessage, {}, layers));
      request.set_tag(index);
      GRUVE_RETURN_IF_ERROR(StepGroup(*stream_, request, response_));
      groups_.push_back({std::move(request)});
      idle_.push_back(index);
    }
    return absl::OkStatus();
  }

  bool is_idle() const { return idle_.size() == groups_.size(); }

  // Returns false if every group is still waiting for an answer.
  bool Send(BenchClock::time_point due) {
    if (idle_.empty()) return false;
    Group& group = groups_[idle_.back()];
    idle_.pop_back();
    group.due = due;
    stream_->Send(group.request);
    return true;
  }

  // Takes the answers that have come.
  absl::Status Poll(PhaseCounts& counts) {
    while (!is_idle()) {
      GRUVE_ASSIGN_OR_RETURN(const bool came,
                             stream_->Receive(response_, BenchClock::time_point()));
      if (!came) break;
      GRUVE_RETURN_IF_ERROR(TakeAnswer(counts));
    }
    return absl::OkStatus();
  }

 private:
  struct Group {
    v1::StreamRequest request;
    BenchClock::time_point due;
  };

  absl::Status TakeAnswer(PhaseCounts& counts) {
    absl::Status status = FirstError(response_);
    if (!status.ok() && !absl::IsResourceExhausted(status)) return status;
    Group& group = groups_.at(response_.tag());
    idle_.push_back(response_.tag());
    if (response_.has_step())
      *group.request.mutable_step()->mutable_positions() = response_.step().positions();
    (status.ok() ? counts.answered_ms : counts.refused_ms)
        .push_back(1000 * PhaseSeconds(BenchClock::now() - group.due).count());
    return absl::OkStatus();
  }

  std::unique_ptr<Client> client_;
  std::unique_ptr<StepStream> stream_;
  std::vector<Group> groups_;
  std::vector<size_t> idle_;
  v1::StreamResponse response_;
};

// If `steps_per_second` is 0, the loop is closed: each sender waits for its answer.
absl::StatusOr<PhaseCounts> RunPhase(std::vector<Sender>& senders, double steps_per_second) {
  const bool is_closed = steps_per_second == 0;
  const auto interval = std::chrono::duration_cast<BenchClock::duration>(
      PhaseSeconds(is_closed ? 0 : kRowsPerMessage / steps_per_second));
  auto due = BenchClock::now();
  const auto begin = due + kPhaseWarmUp;
  const auto end = begin + kPhaseLength;
  PhaseCounts counted;
  PhaseCounts uncounted;
  for (size_t turn = 0, next = 0;; ++turn) {
    const auto now = BenchClock::now();
    if (now >= end && std::ranges::all_of(senders, &Sender::is_idle)) return counted;
    if (now >= end + std::chrono::seconds(30)) return absl::DeadlineExceededError("no answer");
    PhaseCounts& counts = now >= begin && now < end ? counted : uncounted;
    for (; !is_closed && due <= now && now < end; due += interval) {
      counts.sent += senders[next++ % senders.size()].Send(due);
    }
    Sender& sender = senders[turn % senders.size()];
    GRUVE_RETURN_IF_ERROR(sender.Poll(counts));
    if (is_closed && now < end && sender.is_idle()) sender.Send(now);
    std::this_thread::yield();
  }
}

double StepsPerSecond(int64_t messages) {
  return static_cast<double>(messages * kRowsPerMessage) / PhaseSeconds(kPhaseLength).count();
}

}  // namespace

absl::Status MeasureOverload(int seconds, int layers,
                             const std::vector<std::string>& server_flags) {
  const std::vector<std::string> usual = {"--max-queued-mib", "128", "--max-queue-seconds", "0.02"};
  ChildServer server(layers);
  GRUVE_RETURN_IF_ERROR(server.Start(server_flags.empty() ? usual : server_flags, /*own_core=*/true,
                                     kOverloadCapMib));
  std::vector<Sender> senders(kOverloadStreams);
  for (Sender& sender : senders) GRUVE_RETURN_IF_ERROR(sender.Open(server.address(), layers));

  std::vector<double> peaks;
  std::vector<double> offered;
  std::vector<double> kept;
  PhaseCounts all;
  for (int round = 0; round < std::max(1, seconds / 3); ++round) {
    GRUVE_ASSIGN_OR_RETURN(const PhaseCounts calm, RunPhase(senders, 0));
    const double peak = peaks.emplace_back(StepsPerSecond(std::ssize(calm.answered_ms)));
    GRUVE_ASSIGN_OR_RETURN(const PhaseCounts flood, RunPhase(senders, 3 * peak));
    offered.push_back(StepsPerSecond(flood.sent) / peak);
    kept.push_back(StepsPerSecond(std::ssize(flood.answered_ms)) / peak);
    all.answered_ms.insert(all.answered_ms.end(), flood.answered_ms.begin(),
                           flood.answered_ms.end());
    all.refused_ms.insert(all.refused_ms.end(), flood.refused_ms.begin(), flood.refused_ms.end());
  }
  std::printf(
      "{\"peak_steps_per_second\": %.0f, \"offered_times_peak\": %.2f, \"kept_share\": %.3f, "
      "\"kept_share_least\": %.3f, \"kept_share_most\": %.3f, \"refused_messages\": %zu, "
      "\"refused_p50_ms\": %.1f, \"refused_p99_ms\": %.1f, \"answered_p50_ms\": %.1f, "
      "\"answered_p99_ms\": %.1f, \"memory_cap_mib\": %d, \"peak_resident_mib\": %.0f}\n",
      Quantile(peaks, 0.5), Quantile(offered, 0.5), Quantile(kept, 0.5), Quantile(kept, 0),
      Quantile(kept, 1), all.refused_ms.size(), Quantile(all.refused_ms, 0.5),
      Quantile(all.refused_ms, 0.99), Quantile(all.answered_ms, 0.5),
      Quantile(all.answered_ms, 0.99), static_cast<int>(kOverloadCapMib), server.PeakResidentMib());
  return absl::OkStatus();
}

}  // namespace gruve
