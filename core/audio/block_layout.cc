#include "gruve/audio/block_layout.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "gruve/tensor/make.h"

namespace gruve {
namespace {

Shape WithoutOnes(Shape shape) {
  shape.erase(std::remove(shape.begin(), shape.end(), 1), shape.end());
  return shape;
}

// Returns the one of `candidates` that has `name` or, if that is empty, the only one.
absl::StatusOr<int> ChoosePort(const char* key, const std::string& name,
                               std::span<const Port> ports, const std::vector<int>& candidates) {
  std::vector<std::string> names;
  for (const int index : candidates) {
    if (ports[index].name == name || (name.empty() && candidates.size() == 1)) return index;
    names.push_back(Quoted(ports[index].name));
  }
  return Invalid(Quoted(key), " is ", name.empty() ? "missing" : Quoted(name), ", expected one of ",
                 absl::StrJoin(names, ", "));
}

// Returns the shape of one block's features, without axes of size 1, and words for them.
std::pair<Shape, std::string> FeaturesOf(const AudioSettings& settings) {
  if (settings.features == AudioFeatures::kSamples) {
    return {{settings.size}, absl::StrCat(R"(a block of "size" )", settings.size)};
  }
  if (settings.features == AudioFeatures::kStft) {
    const int64_t bins = settings.size / 2 + 1;
    return {{bins, 2},
            absl::StrCat(R"(the "stft" of "size" )", settings.size, ", which is [", bins, ",2]")};
  }
  if (!settings.mel.bands) return {{}, R"("log_mel" bands, unless "mels" gives their number)"};
  return {{*settings.mel.bands}, absl::StrCat(*settings.mel.bands, R"( "mels")")};
}

// Returns the shape of the input for one block, and sets `layout.frames_per_block`.
absl::StatusOr<Shape> FitFeatures(const Model& model, const AudioSettings& settings,
                                  BlockLayout& layout) {
  const Port& port = model.inputs()[layout.input];
  const int time_axis = model.analysis().input_axes[layout.input];
  if (port.type != DataType::kFloat32) {
    return Invalid("input ", Quoted(port.name), " has type ", TypeName(port.type),
                   ", expected float32");
  }
  Shape shape = ShapeWithFreeSize(port, 1);
  if (time_axis != kNoTimeAxis) shape[time_axis] = 1;
  const Shape declared = WithoutOnes(shape);
  const auto [wanted, words] = FeaturesOf(settings);
  if (wanted.empty() ? declared.size() == 1 : declared == WithoutOnes(wanted)) return shape;

  if (settings.features == AudioFeatures::kSamples && time_axis != kNoTimeAxis &&
      declared.empty()) {
    if (settings.size != settings.hop || model.streamer()->default_runner().counts_vary()) {
      return Invalid("input ", Quoted(port.name), " ", port.DescribeAxes(),
                     R"( takes single samples along time, so set "size" and "hop" to 1)");
    }
    shape[time_axis] = layout.frames_per_block = settings.size;
    return shape;
  }
  // The features may go on a free axis: the last, or the last before real and imaginary parts.
  const int axis = static_cast<int>(shape.size() - wanted.size());
  if (!wanted.empty() && axis >= 0 && axis != time_axis && (*port.axes)[axis].is_free()) {
    shape[axis] = wanted[0];
    if (WithoutOnes(shape) == wanted) return shape;
  }
  return Invalid("input ", Quoted(port.name), " ", port.DescribeAxes(), " does not take ", words);
}

// Chooses the input for the features, and finds the runner for steps of one block.
absl::Status FitInputs(const Model& model, const AudioSettings& settings, BlockLayout& layout) {
  const StreamAnalysis& analysis = model.analysis();
  std::vector<int> required;
  for (int index = 0; index < std::ssize(model.inputs()); ++index) {
    const Port& port = model.inputs()[index];
    if (port.if_omitted != Port::IfOmitted::kRefuse) continue;
    if (analysis.DecidesShape(index)) {
      return Invalid("input ", Quoted(port.name), " decides a shape or a branch, so give its ",
                     R"(value under "constants")");
    }
    required.push_back(index);
  }
  GRUVE_ASSIGN_OR_RETURN(layout.input,
                         ChoosePort("input", settings.input, model.inputs(), required));
  GRUVE_ASSIGN_OR_RETURN(const Shape features, FitFeatures(model, settings, layout));
  GRUVE_ASSIGN_OR_RETURN(layout.features, Dims::Packed(features));

  NamedTensors sample;
  for (const int index : required) {
    const Port& port = model.inputs()[index];
    if (index != layout.input && analysis.input_axes[index] != kNoTimeAxis) {
      return Unsupported("input ", Quoted(port.name), " has frames too, and audio can feed only ",
                         Quoted(model.inputs()[layout.input].name));
    }
    Shape shape = index == layout.input ? features : ShapeWithFreeSize(port, 1);
    if (index != layout.input) layout.other_inputs.push_back({index, shape});
    shape.insert(shape.begin(), 1);
    GRUVE_ASSIGN_OR_RETURN(Tensor zeros, Zeros(shape, port.type));
    sample.push_back({port.name, std::move(zeros)});
  }
  const absl::StatusOr<PreparedSteps> steps = model.streamer()->Prepare(sample, 1, {});
  if (!steps.ok()) {
    return Within("the model does not run on " + FeaturesOf(settings).second, steps.status());
  }
  layout.runner = steps->runner;
  return absl::OkStatus();
}

absl::Status FitOutputs(const Model& model, BlockLayout& layout) {
  const StreamAnalysis& analysis = model.analysis();
  const StepRunner& runner = *layout.runner;
  bool blocks_are_steps = layout.frames_per_block > 1;
  for (int index = 0; index < std::ssize(model.outputs()); ++index) {
    if (!analysis.IsStepOutput(index) ||
        std::ranges::count(analysis.whole_state, index, &StatePair::output) > 0) {
      continue;
    }
    const auto& [type, axis, schedule] = runner.output(index);
    if (runner.counts_vary() && axis == kNoTimeAxis) {
      return Unsupported(
          "output ", Quoted(model.outputs()[index].name),
          " has no time axis, so a model with a delay cannot give it for each block");
    }
    blocks_are_steps |= !runner.counts_vary() && (axis == kNoTimeAxis || schedule.per_block > 1);
    layout.outputs.push_back({index, type, {}, axis, schedule});
  }
  if (!blocks_are_steps) layout.features_axis = analysis.input_axes[layout.input];
  for (BlockLayout::Output& output : layout.outputs) {
    Shape shape = runner.OutputShape(output.index, {.frames = layout.frames_per_block}).value();
    if (blocks_are_steps) {
      output.axis = kNoTimeAxis;
      output.schedule = {};
    } else if (analysis.windows) {
      shape.erase(shape.begin());
    } else {
      shape[output.axis] = 1;
    }
    if (std::ssize(shape) + 2 > Dims::kMaxRank) {
      return Unsupported("an output has too many axes to gain those of rows and blocks");
    }
    GRUVE_ASSIGN_OR_RETURN(output.entry, Dims::Packed(shape));
  }
  return absl::OkStatus();
}

absl::Status FitAudioOutput(const Model& model, const AudioSettings& settings,
                            BlockLayout& layout) {
  if (settings.features == AudioFeatures::kLogMel) {
    return Invalid(R"("log_mel" features cannot be turned back into audio, so remove "output")");
  }
  std::vector<int> indices;
  indices.reserve(layout.outputs.size());
  for (const BlockLayout::Output& output : layout.outputs) indices.push_back(output.index);
  GRUVE_ASSIGN_OR_RETURN(const int index, ChoosePort("output", settings.output.value_or(""),
                                                     model.outputs(), indices));
  const size_t place = std::ranges::find(indices, index) - indices.begin();
  const BlockLayout::Output& output = layout.outputs[place];
  const std::string name = Quoted(model.outputs()[index].name);
  if (model.analysis().windows || output.schedule.per_block != layout.runner->block_size().frames) {
    return Invalid("output ", name, " does not have a frame for each block");
  }
  const auto [wanted, words] = FeaturesOf(settings);
  const Shape shape = WithoutOnes(output.entry.Sizes());
  const bool is_one_hop = settings.features == AudioFeatures::kSamples && !settings.window &&
                          shape == WithoutOnes({settings.hop});
  if (output.type != DataType::kFloat32 || (shape != WithoutOnes(wanted) && !is_one_hop)) {
    return Invalid("output ", name, " is ", TypeName(output.type), " ", output.entry.ToString(),
                   ", expected ", words);
  }
  layout.audio_output = place;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<BlockLayout> BlockLayout::Fit(const Model& model, const AudioSettings& settings) {
  if (model.streamer() == nullptr) {
    return Unsupported("it needs a model that streams, and this one does not: ",
                       model.analysis().obstacle);
  }
  BlockLayout layout;
  GRUVE_RETURN_IF_ERROR(FitInputs(model, settings, layout));
  GRUVE_RETURN_IF_ERROR(FitOutputs(model, layout));
  if (settings.output) GRUVE_RETURN_IF_ERROR(FitAudioOutput(model, settings, layout));
  return layout;
}

}  // namespace gruve
