#include "gruve/audio/transforms.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "gruve/audio/mel_filters.h"
#include "gruve/graph/planner.h"
#include "gruve/graph/run_rows.h"
#include "gruve/tensor/make.h"

namespace gruve {
namespace {

// `place` runs from 0 at the block's first sample to 1 just past its last. `step` is one sample.
double WindowAt(AudioWindow window, double place, double step) {
  const double sine = std::sin(std::numbers::pi * place);
  switch (window) {
    case AudioWindow::kHann:
      return sine * sine;
    case AudioWindow::kSqrtHann:
      return sine;
    case AudioWindow::kHamming:
      return 0.08 + 0.92 * sine * sine;
    case AudioWindow::kVorbis:
      return std::sin(std::numbers::pi / 2 *
                      std::pow(std::sin(std::numbers::pi * (place + step / 2)), 2));
  }
  return 1;
}

std::vector<double> WindowOf(const AudioSettings& settings) {
  std::vector<double> weights(settings.size, 1);
  const double step = 1 / static_cast<double>(settings.size);
  for (size_t index = 0; settings.window && index < weights.size(); ++index) {
    weights[index] = WindowAt(*settings.window, static_cast<double>(index) * step, step);
  }
  return weights;
}

// Applies an operator to `value` and a constant, which is a column or a single number.
absl::StatusOr<ValueId> WithConstant(Graph& graph, const std::string& op, ValueId value,
                                     const std::vector<double>& column) {
  GRUVE_ASSIGN_OR_RETURN(Tensor constant,
                         Create({std::ssize(column), 1}, {column.begin(), column.end()}));
  return graph.Apply(op, {value, graph.AddConstant(std::move(constant))});
}

absl::StatusOr<ValueId> AddLogMel(Graph& graph, ValueId spectrum, const AudioSettings& settings) {
  const MelSettings& mel = settings.mel;
  const ValueId squares = graph.Apply("Mul", {spectrum, spectrum});
  const auto part = [&](int64_t index) {
    return graph.Apply(
        "Slice", {squares, graph.AddInts({index}), graph.AddInts({index + 1}), graph.AddInts({1})});
  };
  ValueId value = graph.Apply("Transpose", {graph.Apply("Add", {part(0), part(1)})});
  if (mel.power == 1) value = graph.Apply("Sqrt", {value});
  GRUVE_ASSIGN_OR_RETURN(Tensor filters, MelFilters(settings));
  value = graph.Apply("MatMul", {value, graph.AddConstant(std::move(filters))});
  GRUVE_ASSIGN_OR_RETURN(value, WithConstant(graph, "Add", value, {mel.offset}));
  GRUVE_ASSIGN_OR_RETURN(value, WithConstant(graph, "Max", value, {mel.floor}));
  value = graph.Apply("Log", {value});
  if (mel.logarithm == MelSettings::Logarithm::kNatural) return value;
  // Decibels are 10 times the logarithm of a power, or 20 times that of a magnitude.
  const double factor =
      mel.logarithm == MelSettings::Logarithm::kBase10 ? 1 : 20 / static_cast<double>(mel.power);
  return WithConstant(graph, "Mul", value, {factor * std::numbers::log10e});
}

}  // namespace

absl::StatusOr<BlockTransform> BlockTransform::Compile(Graph graph, ValueId result,
                                                       const Shape& input) {
  graph.outputs.push_back({.name = "result", .value = result});
  PackedWeights weights;
  BlockTransform transform;
  GRUVE_ASSIGN_OR_RETURN(transform.plan_, MakePlan(graph, AsPlanInputs({input}), weights));
  return transform;
}

absl::StatusOr<BlockTransform> BlockTransform::ToFeatures(const AudioSettings& settings) {
  Graph graph;
  ValueId value = graph.AddInput({.name = "block"});
  if (settings.window) {
    GRUVE_ASSIGN_OR_RETURN(value, WithConstant(graph, "Mul", value, WindowOf(settings)));
  }
  if (settings.features != AudioFeatures::kSamples) {
    value =
        graph.Apply("DFT", {value, graph.AddInts({settings.mel.fft_size.value_or(settings.size)})},
                    {{"onesided", int64_t{1}}});
  }
  if (settings.features == AudioFeatures::kLogMel) {
    GRUVE_ASSIGN_OR_RETURN(value, AddLogMel(graph, value, settings));
  }
  return Compile(std::move(graph), value, {settings.size, 1});
}

absl::StatusOr<BlockTransform> BlockTransform::ToSamples(const AudioSettings& settings) {
  // Dividing by less would magnify float32's rounding errors past a 16-bit sample's.
  constexpr double kMinSummedSquares = 1e-5;
  std::vector<double> weights = WindowOf(settings);
  std::vector<double> squares(settings.hop);
  for (size_t index = 0; index < weights.size(); ++index) {
    squares[index % settings.hop] += weights[index] * weights[index];
  }
  if (std::ranges::min(squares) < kMinSummedSquares) {
    return Invalid(R"(its "window" of )", settings.size,
                   R"( samples cannot be inverted at a "hop" of )", settings.hop,
                   ", since the blocks overlap too little");
  }
  for (size_t index = 0; index < weights.size(); ++index) {
    weights[index] /= squares[index % settings.hop];
  }
  Graph graph;
  ValueId value = graph.AddInput({.name = "features"});
  const bool is_spectrum = settings.features == AudioFeatures::kStft;
  if (is_spectrum) {
    value = graph.Apply("DFT", {value, graph.AddInts({settings.size})},
                        {{"onesided", int64_t{1}}, {"inverse", int64_t{1}}});
  }
  GRUVE_ASSIGN_OR_RETURN(value, WithConstant(graph, "Mul", value, weights));
  return Compile(std::move(graph), value,
                 is_spectrum ? Shape{settings.size / 2 + 1, 2} : Shape{settings.size, 1});
}

absl::Status BlockTransform::Run(std::span<Block> blocks, Workspace& workspace) const {
  const Value& input = plan_->inputs()[0];
  const Value& output = plan_->outputs()[0];
  std::vector<Block*> items(blocks.size());
  std::ranges::transform(blocks, items.begin(), [](Block& block) { return &block; });
  RunRows<Block>(
      *plan_, items, workspace,
      [&](const Block& block, const Rows& rows, int64_t row) {
        std::copy_n(block.input, input.element_count(), rows.Data<float>(input, row));
      },
      [&](const Block& block, const Rows& rows, int64_t row) {
        std::copy_n(rows.Data<float>(output, row), output.element_count(), block.output);
      });
  for (const Block& block : blocks) GRUVE_RETURN_IF_ERROR(block.status);
  return absl::OkStatus();
}

}  // namespace gruve
