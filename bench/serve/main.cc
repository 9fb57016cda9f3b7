// The clients and the echo server that bench/compare starts. Each mode prints one JSON object.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>

#include "absl/strings/numbers.h"
#include "absl/synchronization/mutex.h"
#include "echo_server.h"
#include "groups.h"
#include "gruve/client/client.h"
#include "gruve/tensor/make.h"
#include "gruve/tensor/status.h"
#include "overload.h"
#include "soak.h"
#include "socket_load.h"

namespace gruve {
namespace {

// Times an echo, a raw step and a Session::Step. They take turns, so that noise affects all alike.
absl::Status MeasureRoundTrips(const Client& client, const Client& echo) {
  constexpr int kTurns = 40;
  constexpr int kTripsPerTurn = 250;
  GRUVE_ASSIGN_OR_RETURN(const auto echo_stream, echo.OpenStepStream());
  GRUVE_ASSIGN_OR_RETURN(const auto stream, client.OpenStepStream());
  GRUVE_ASSIGN_OR_RETURN(v1::StreamRequest request, OpenGroup(*stream, 1));
  GRUVE_ASSIGN_OR_RETURN(Session session, client.OpenSession(kBenchModel));
  GRUVE_ASSIGN_OR_RETURN(const Tensor x, Random({1, 1, kBenchWidth}, 2, -1, 1));
  const NamedTensors inputs = {{"x", x}};
  const v1::StreamRequest empty;
  v1::StreamResponse response;
  const std::array<std::function<absl::Status()>, 3> trips = {
      [&] { return Exchange(*echo_stream, empty, response); },
      [&] { return StepGroup(*stream, request, response); },
      [&] { return session.Step(inputs).status(); }};

  std::array<std::vector<double>, 3> times;
  for (int turn = 0; turn < 3 * kTurns; ++turn) {
    for (int trip = 0; trip < kTripsPerTurn; ++trip) {
      const auto start = BenchClock::now();
      GRUVE_RETURN_IF_ERROR(trips[turn % 3]());
      times[turn % 3].push_back(
          std::chrono::duration<double, std::micro>(BenchClock::now() - start).count());
    }
  }
  for (std::vector<double>& each : times) std::ranges::sort(each);
  const size_t middle = kTurns * kTripsPerTurn / 2;
  std::printf("{\"echo_us\": %.2f, \"stream_us\": %.2f, \"session_us\": %.2f}\n", times[0][middle],
              times[1][middle], times[2][middle]);
  return absl::OkStatus();
}

absl::Status InferLongSequences(const Client& client, int64_t seconds) {
  GRUVE_ASSIGN_OR_RETURN(const Tensor x, Random({10'000, 1, kBenchWidth}, 3, -1, 1));
  int calls = 0;
  for (const auto end = BenchClock::now() + std::chrono::seconds(seconds); BenchClock::now() < end;
       ++calls) {
    GRUVE_RETURN_IF_ERROR(client.Infer(kBenchModel, {{"x", x}}).status());
  }
  std::printf("{\"calls\": %d}\n", calls);
  return absl::OkStatus();
}

absl::Status FillWithSessions(const Client& client, int64_t count, int steps) {
  constexpr int64_t kGroup = 250;
  GRUVE_ASSIGN_OR_RETURN(const auto stream, client.OpenStepStream());
  v1::StreamResponse response;
  for (int64_t opened = 0; opened < count; opened += kGroup) {
    GRUVE_ASSIGN_OR_RETURN(v1::StreamRequest request,
                           OpenGroup(*stream, std::min(kGroup, count - opened)));
    for (int step = 0; step < steps; ++step)
      GRUVE_RETURN_IF_ERROR(StepGroup(*stream, request, response));
  }
  std::puts("{}");
  return absl::OkStatus();
}

absl::Status RunMode(const std::vector<std::string>& words) {
  // gruve-server turns this off too, so the echo server is a fair baseline.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  if (words.size() == 1 && words[0] == "echo-server") return RunEchoServer();
  if (int seconds = 0; words.size() >= 2 && absl::SimpleAtoi(words[1], &seconds) && seconds > 0) {
    const std::vector<std::string> flags(words.begin() + 2, words.end());
    if (words[0] == "overload") return MeasureOverload(seconds, /*layers=*/1, flags);
    if (words[0] == "overload-deep") return MeasureOverload(seconds, /*layers=*/4, flags);
    if (words[0] == "soak") return Soak(seconds, flags);
  }
  if (int count = 0;
      words.size() == 5 && words[0] == "sockets" && absl::SimpleAtoi(words[4], &count)) {
    return LoadSockets(words[1], words[2], words[3], count);
  }
  if (words.size() == 3) {
    const Client client(words[1]);
    if (words[0] == "round-trips") return MeasureRoundTrips(client, Client(words[2]));
    if (int64_t number = 0; absl::SimpleAtoi(words[2], &number)) {
      if (words[0] == "long-infers") return InferLongSequences(client, number);
      if (words[0] == "open") return FillWithSessions(client, number, 0);
      if (words[0] == "open-and-step") return FillWithSessions(client, number, 3);
    }
  }
  return Invalid(
      "expected `overload|overload-deep|soak SECONDS [SERVER FLAG...]`; the other modes are parts "
      "of `./dev bench`");
}

}  // namespace
}  // namespace gruve

int main(int argc, char** argv) {
  const absl::Status status = gruve::RunMode({argv + 1, argv + argc});
  if (!status.ok()) std::fprintf(stderr, "gruve-bench-serve: %s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
}
