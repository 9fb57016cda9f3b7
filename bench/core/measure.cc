#include "measure.h"

#include <algorithm>
#include <cmath>
#include <ctime>
#include <functional>
#include <vector>

#include "bare_onednn.h"
#include "gruve/gru/definition.h"
#include "gruve/lstm/cell.h"
#include "gruve/recurrent/engines.h"
#include "gruve/tensor/denormals.h"
#include "gruve/tensor/make.h"
#include "gruve/tensor/status.h"
#include "gruve/tensor/thread_team.h"
#include "peak.h"

namespace gruve {
namespace {

using Call = std::function<absl::Status()>;

constexpr double kTurnMicros = 1000;
constexpr double kShapeMicros = 600'000;
constexpr size_t kMinRounds = 7;
constexpr std::array kTolerances = {1e-5F, 1e-2F, 5e-2F};  // For each Precision.

double Micros(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return 1e6 * now.tv_sec + 1e-3 * now.tv_nsec;
}

// Returns the mean time of a call. The first is not counted, since it refills the caches.
absl::StatusOr<double> TakeTurn(const Call& call, int64_t repeats, clockid_t clock) {
  GRUVE_RETURN_IF_ERROR(call());
  const double start = Micros(clock);
  for (int64_t i = 0; i < repeats; ++i) GRUVE_RETURN_IF_ERROR(call());
  return (Micros(clock) - start) / repeats;
}

Timing Summarize(std::vector<double> values) {
  std::ranges::sort(values);
  const size_t count = values.size();
  return {values[count / 2], (values[count * 3 / 4] - values[count / 4]) / values[count / 2]};
}

double MedianRatio(std::vector<double> above, const std::vector<double>& below) {
  std::ranges::transform(above, below, above.begin(), std::divides());
  return Summarize(above).median_us;
}

// Returns, for each call, its time in each round.
absl::StatusOr<std::vector<std::vector<double>>> TimeInTurns(const std::vector<Call>& calls,
                                                             clockid_t clock) {
  std::vector<int64_t> repeats;
  for (const Call& call : calls) {
    GRUVE_ASSIGN_OR_RETURN(const double micros, TakeTurn(call, 1, clock));
    repeats.push_back(std::ceil(kTurnMicros / std::max(micros, 0.1)));
  }
  std::vector<std::vector<double>> times(calls.size());
  const double end = Micros(clock) + kShapeMicros;
  while (times[0].size() < kMinRounds || Micros(clock) < end) {
    for (size_t i = 0; i < calls.size(); ++i) {
      GRUVE_ASSIGN_OR_RETURN(times[i].emplace_back(), TakeTurn(calls[i], repeats[i], clock));
    }
  }
  return times;
}

absl::StatusOr<CellDefinition> RandomCell(BenchCell kind, int64_t size) {
  const float scale = 1 / std::sqrt(static_cast<float>(size));
  const int gates = kind == BenchCell::kGru ? int{kGateCount} : int{kLstmGateCount};
  GateWeights weights;
  uint64_t seed = 10;
  for (int gate = 0; gate < gates; ++gate) {
    GRUVE_ASSIGN_OR_RETURN(weights.input.emplace_back(),
                           Random({size, size}, ++seed, -scale, scale));
    GRUVE_ASSIGN_OR_RETURN(weights.hidden.emplace_back(),
                           Random({size, size}, ++seed, -scale, scale));
    GRUVE_ASSIGN_OR_RETURN(weights.input_bias.emplace_back(),
                           Random({size}, ++seed, -scale, scale));
    GRUVE_ASSIGN_OR_RETURN(weights.hidden_bias.emplace_back(),
                           Random({size}, ++seed, -scale, scale));
  }
  return kind == BenchCell::kGru ? DefineGru({size, size}, weights) : DefineLstm({}, weights);
}

// The tensors of one contender's pass. A GRU leaves the cell states alone.
struct BenchPass {
  RecurrentPass View() const {
    return {.input = input,
            .initial_state = initial_state,
            .initial_cell = initial_cell,
            .lengths = none,
            .mask = none,
            .reverse = false,
            .output = output,
            .final_state = final_state,
            .final_cell = final_cell};
  }

  Tensor input, initial_state, initial_cell, none, output, final_state, final_cell;
};

absl::StatusOr<BenchPass> RandomPass(const BenchShape& shape) {
  const Shape frames = {1, shape.steps, shape.batch, shape.size};
  const Shape state = {1, shape.batch, shape.size};
  BenchPass pass;
  GRUVE_ASSIGN_OR_RETURN(pass.input, Random(frames, 1, -1, 1));
  GRUVE_ASSIGN_OR_RETURN(pass.initial_state, Random(state, 2, -1, 1));
  GRUVE_ASSIGN_OR_RETURN(pass.initial_cell, Random(state, 3, -1, 1));
  GRUVE_ASSIGN_OR_RETURN(pass.final_cell, Zeros(state));
  GRUVE_ASSIGN_OR_RETURN(pass.output, Zeros(frames));
  GRUVE_ASSIGN_OR_RETURN(pass.final_state, Zeros(state));
  return pass;
}

// Compares the outputs and the final states. Returns NaN if either pass has a NaN.
float LargestDifference(const BenchPass& a, const BenchPass& b) {
  float largest = 0;
  for (const auto results : {&BenchPass::output, &BenchPass::final_state, &BenchPass::final_cell}) {
    const float* other = (b.*results).data<float>();
    for (const float value : (a.*results).values<float>()) {
      const float difference = std::abs(value - *other++);
      if (std::isnan(difference)) return difference;
      largest = std::max(largest, difference);
    }
  }
  return largest;
}

}  // namespace

absl::StatusOr<Measurement> Measure(BenchCell kind, const BenchShape& shape) {
  constexpr std::array<EngineOptions, kContenderCount> kOptions = {
      {{},
       {Engine::kAuto},
       {Engine::kFused},
       {Engine::kOneDnn},
       {Engine::kFused, Precision::kBFloat16},
       {Engine::kAuto, Precision::kBFloat16},
       {Engine::kAuto, Precision::kInt8},
       {Engine::kOneDnn, Precision::kInt8}}};
  const FlushDenormals flush;
  Measurement result = {shape};
  std::array<BenchPass, kContenderCount> passes;
  for (BenchPass& pass : passes) {
    GRUVE_ASSIGN_OR_RETURN(pass, RandomPass(shape));
  }
  GRUVE_ASSIGN_OR_RETURN(const CellDefinition cell, RandomCell(kind, shape.size));

  std::vector<Call> calls(kContenderCount);
  GRUVE_ASSIGN_OR_RETURN(calls[kBareOneDnn], PrepareBareOneDnn(cell, passes[kBareOneDnn].View()));
  std::array<std::unique_ptr<const RecurrentLayer>, kContenderCount> layers;
  Scratch scratch;
  for (int i = kAutoEngine; i < kContenderCount; ++i) {
    GRUVE_ASSIGN_OR_RETURN(layers[i], PackLayer(cell, kOptions[i]));
    calls[i] = [&, i] { return layers[i]->Run(passes[i].View(), scratch); };
  }
  double peak_operations = 0;
  calls.emplace_back([&] {
    peak_operations = RunPeakLoop();
    return absl::OkStatus();
  });
  GRUVE_ASSIGN_OR_RETURN(const auto times, TimeInTurns(calls, CLOCK_THREAD_CPUTIME_ID));

  for (int i = 0; i < kContenderCount; ++i) {
    const float tolerance = kTolerances[static_cast<int>(kOptions[i].precision)];
    if (!(LargestDifference(passes[i], passes[kBareOneDnn]) <= tolerance)) {
      return absl::InternalError(
          absl::StrCat(kContenderNames[i], " differs from bare oneDNN by more than ", tolerance));
    }
    result.timings[i] = Summarize(times[i]);
  }
  const double operations = 2.0 * cell.shape.WeightCount() * shape.batch * shape.steps;
  result.auto_engine = EngineName(layers[kAutoEngine]->EngineFor(shape.steps, shape.batch));
  result.speedup = MedianRatio(times[kBareOneDnn], times[kAutoEngine]);
  result.peak_gflops = peak_operations / Summarize(times.back()).median_us / 1000;
  result.share_of_peak =
      operations / peak_operations * MedianRatio(times.back(), times[kAutoEngine]);
  result.bf16_engine = EngineName(layers[kAutoBFloat16]->EngineFor(shape.steps, shape.batch));
  result.bf16_vs_f32 = MedianRatio(times[kAutoEngine], times[kAutoBFloat16]);
  result.int8_vs_f32 = MedianRatio(times[kAutoEngine], times[kAutoInt8]);
  result.onednn_int8_vs_f32 = MedianRatio(times[kAutoEngine], times[kOneDnnInt8]);
  result.bf16_error = LargestDifference(passes[kAutoBFloat16], passes[kBareOneDnn]);
  result.int8_error = LargestDifference(passes[kAutoInt8], passes[kBareOneDnn]);
  return result;
}

absl::StatusOr<ThreadScaling> MeasureThreads(BenchCell kind, const BenchShape& shape, int threads) {
  GRUVE_ASSIGN_OR_RETURN(const CellDefinition cell, RandomCell(kind, shape.size));
  GRUVE_ASSIGN_OR_RETURN(const auto layer, PackLayer(cell, {}));
  ThreadTeam team(threads - 1);
  std::array<Scratch, 2> scratches;
  scratches[1].set_team(&team);
  std::array<BenchPass, 2> passes;
  std::vector<Call> calls;
  for (size_t i = 0; i < passes.size(); ++i) {
    GRUVE_ASSIGN_OR_RETURN(passes[i], RandomPass(shape));
    calls.emplace_back([&, i] { return layer->Run(passes[i].View(), scratches[i]); });
  }
  GRUVE_ASSIGN_OR_RETURN(const auto times, TimeInTurns(calls, CLOCK_MONOTONIC));
  if (LargestDifference(passes[0], passes[1]) != 0) {
    return absl::InternalError(absl::StrCat(threads, " threads give other results than one"));
  }
  return ThreadScaling{shape, Summarize(times[0]), Summarize(times[1]),
                       MedianRatio(times[0], times[1])};
}

}  // namespace gruve
