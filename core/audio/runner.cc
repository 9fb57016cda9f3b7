#include "gruve/audio/runner.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

#include "gruve/audio/kernels.h"
#include "gruve/graph/profile/profile.h"
#include "gruve/graph/stream/streamer.h"
#include "gruve/tensor/make.h"

namespace gruve {
namespace {

// This is 23 years at 48 kHz, and its product with a sample rate fits an int64.
constexpr int64_t kMaxSamples = int64_t{1} << 45;

// Returns the piece kGivenPiece. It is unsigned here, since users can set it to any value.
uint64_t* GivenIn(std::byte* state) {
  return reinterpret_cast<uint64_t*>(state + sizeof(SampleFormat));
}

const Tensor& SamplesOf(const StepTensors& step, SampleEncoding encoding) {
  if (encoding == SampleEncoding::kMuLaw) return step.inputs[AudioPipeline::kMuLaw];
  return step
      .inputs[encoding == SampleEncoding::kALaw ? AudioPipeline::kALaw : AudioPipeline::kAudio];
}

}  // namespace

absl::StatusOr<std::shared_ptr<const AudioRunner>> AudioRunner::Make(const AudioPipeline& pipeline,
                                                                     SampleFormat format) {
  GRUVE_RETURN_IF_ERROR(CheckSampleRate(format.rate));
  if (format.encoding < 0 || format.encoding > static_cast<int64_t>(SampleEncoding::kALaw)) {
    return Invalid(R"(its state "audio_encoding" is )", format.encoding, ", expected 0 to 3");
  }
  std::shared_ptr<AudioRunner> runner(new AudioRunner(pipeline, format));
  GRUVE_RETURN_IF_ERROR(runner->MakeLinksAndState());
  runner->counts_vary_ = true;
  runner->block_size_ = {
      CeilDivide(pipeline.stages[0].settings().hop * format.rate, pipeline.sample_rate())};
  for (const AudioPipeline::Output& output : pipeline.outputs) {
    runner->outputs_.push_back(
        pipeline.IsAudio(output)
            ? Output{TypeOfSamples(runner->encoding()), 1}
            : Output{pipeline.stages[output.stage].layout().outputs[output.output].type, 0});
  }
  return runner;
}

absl::Status AudioRunner::MakeLinksAndState() {
  NamedTensors pieces;
  const auto add_number = [&](std::string name, int64_t value) -> absl::Status {
    GRUVE_ASSIGN_OR_RETURN(Tensor number, CreateInts({}, {value}));
    pieces.push_back({std::move(name), std::move(number)});
    return absl::OkStatus();
  };
  GRUVE_RETURN_IF_ERROR(add_number(kSampleRateName, format_.rate));
  GRUVE_RETURN_IF_ERROR(add_number("audio_encoding", format_.encoding));
  GRUVE_ASSIGN_OR_RETURN(Tensor given, Zeros({std::ssize(pipeline_.outputs)}, DataType::kInt64));
  pieces.push_back({kGivenPiece, std::move(given)});

  int64_t rate = format_.rate;
  double delay = 0;
  std::vector<std::pair<size_t, size_t>> link_pieces;
  const auto add_link = [&](const AudioStage* stage) -> absl::Status {
    const int64_t to_rate = stage != nullptr ? stage->settings().sample_rate : format_.rate;
    const std::string prefix = stage != nullptr ? stage->prefix() : "output_";
    Link& link = links_.emplace_back(Link{Resampler(rate, to_rate)});
    link.delay_seconds = delay + link.resampler.delay_seconds();
    frame_work_ += (link.resampler.work() * static_cast<double>(rate) +
                    (stage != nullptr ? stage->work() : 0) * static_cast<double>(to_rate)) /
                   static_cast<double>(format_.rate);
    // The count is an int64, so the stage's pieces after it are aligned as in its own format.
    const size_t count_piece = pieces.size();
    GRUVE_RETURN_IF_ERROR(add_number(prefix + "audio_samples", 0));
    if (stage != nullptr) {
      for (auto& [name, tensor] : stage->state_format().Views(stage->state_format().initial())) {
        pieces.push_back({prefix + name, std::move(tensor)});
      }
    }
    link_pieces.emplace_back(count_piece, pieces.size());
    GRUVE_ASSIGN_OR_RETURN(Tensor history, Zeros({link.resampler.history_size()}));
    pieces.push_back({prefix + "audio_resampler", std::move(history)});
    return absl::OkStatus();
  };
  for (const AudioStage& stage : pipeline_.stages) {
    GRUVE_RETURN_IF_ERROR(add_link(&stage));
    if (const std::optional<size_t> audio = stage.layout().audio_output) {
      rate = stage.settings().sample_rate;
      delay = links_.back().delay_seconds + stage.DelaySeconds(*audio);
    }
  }
  if (pipeline_.IsAudio(pipeline_.outputs[0])) GRUVE_RETURN_IF_ERROR(add_link(nullptr));

  std::set<std::string> names;
  for (const auto& [name, tensor] : pieces) {
    if (!names.insert(name).second) return Unsupported("two states are named ", Quoted(name));
  }
  GRUVE_ASSIGN_OR_RETURN(StateFormat format, StateFormat::Of(pieces));
  for (size_t index = 0; index < links_.size(); ++index) {
    links_[index].count_offset = format.pieces()[link_pieces[index].first].offset;
    links_[index].history_offset = format.pieces()[link_pieces[index].second].offset;
  }
  state_format_ = std::make_shared<const StateFormat>(std::move(format));
  return absl::OkStatus();
}

double AudioRunner::DelaySeconds(int output) const {
  const AudioPipeline::Output& source = pipeline_.outputs[output];
  if (pipeline_.IsAudio(source)) return links_.back().delay_seconds;
  return links_[source.stage].delay_seconds +
         pipeline_.stages[source.stage].DelaySeconds(source.output);
}

std::optional<Shape> AudioRunner::OutputShape(int output, const StepTensors& step) const {
  // A step gives at most its own length and all that was held back. Rounding adds a little.
  constexpr int64_t kSpare = 8;
  const AudioPipeline::Output& source = pipeline_.outputs[output];
  const auto rate = static_cast<double>(format_.rate);
  const double seconds = static_cast<double>(step.frames + kSpare) / rate + DelaySeconds(output);
  if (pipeline_.IsAudio(source)) return Shape{1, std::llround(seconds * rate)};
  const AudioStage& stage = pipeline_.stages[source.stage];
  const BlockLayout::Output& entries = stage.layout().outputs[source.output];
  Shape shape = entries.entry.Sizes();
  shape.insert(shape.begin(), std::llround(std::ceil(seconds / stage.HopSeconds(source.output))) +
                                  entries.schedule.per_block);
  return shape;
}

absl::StatusOr<int64_t> AudioRunner::FramesOfSequence(int output, int64_t frames) const {
  const AudioPipeline::Output& source = pipeline_.outputs[output];
  if (pipeline_.IsAudio(source)) return frames;
  for (size_t index = 0; index <= source.stage; ++index) {
    if (index < source.stage && !pipeline_.stages[index].layout().audio_output) continue;
    frames = links_[index].resampler.SamplesGiven(frames, /*finished=*/true);
  }
  return pipeline_.stages[source.stage].EntriesOfSignal(source.output, frames);
}

absl::Status AudioRunner::Decode(Progress& row, int64_t count) const {
  StepRow& step = *row.step;
  row.signal.resize(count);
  if (count > 0) {
    const Tensor& samples = SamplesOf(*step.tensors, encoding());
    const int64_t first = step.row * step.tensors->frames + step.frames_done;
    DecodeSamples(encoding(), samples.data() + first * ElementBytes(samples.type()), row.signal);
  }
  step.frames_done += count;
  row.finishes = step.tensors->finishes && step.frames_done == step.tensors->frames;
  if (AreWithin(row.signal, kMaxFloatSample)) return absl::OkStatus();
  return Invalid(R"(input "audio" holds )",
                 *std::ranges::find_if_not(
                     row.signal, [](float sample) { return std::abs(sample) <= kMaxFloatSample; }),
                 ", expected float32 samples from -1 to 1; send 16-bit samples as int16");
}

absl::StatusOr<int64_t> AudioRunner::Resample(const Link& link, const Progress& row,
                                              std::vector<float>& samples) const {
  std::byte* next = row.step->next_state;
  GRUVE_ASSIGN_OR_RETURN(const int64_t taken,
                         ReadFrameCount(row.state + link.count_offset, kMaxSamples));
  *reinterpret_cast<int64_t*>(next + link.count_offset) = taken + std::ssize(samples);
  if (const int64_t kept = link.resampler.history_size(); kept > 0) {
    auto* history = reinterpret_cast<float*>(next + link.history_offset);
    std::memmove(history, row.state + link.history_offset, kept * sizeof(float));
    samples = link.resampler.Run(samples, taken, row.finishes, history);
  }
  return link.resampler.SamplesGiven(taken, /*finished=*/false);
}

absl::StatusOr<std::byte*> AudioRunner::ClaimFrames(size_t output, int64_t count,
                                                    Progress& row) const {
  const StepRow& step = *row.step;
  GivenIn(step.next_state)[output] += count;
  if (count == 0 || output >= step.tensors->outputs.size()) return nullptr;
  const Tensor& tensor = step.tensors->outputs[output];
  if (!tensor.IsDefined()) return nullptr;
  const int axis = outputs_[output].axis + 1;
  const int64_t first = std::exchange(row.written[output], row.written[output] + count);
  // Users can set the state, and so make its counts disagree.
  if (first + count > tensor.size(axis)) return Invalid("the counts in its state do not agree");
  SetOutputFrames(step, static_cast<int>(output), first + count);
  return tensor.At(step.row).At(first, axis - 1).data();
}

void AudioRunner::RunStage(size_t index, std::span<Progress> rows, Workspace& workspace) const {
  const AudioStage& stage = pipeline_.stages[index];
  const Link& link = links_[index];
  size_t first_input = AudioPipeline::kFirstOtherInput;
  for (size_t earlier = 0; earlier < index; ++earlier) {
    first_input += pipeline_.stages[earlier].layout().other_inputs.size();
  }
  const int64_t offset = link.count_offset + static_cast<int64_t>(sizeof(int64_t));
  std::vector<AudioStage::Row> parts(rows.size());
  {
    const ProfiledPart timed(workspace.profile, "AudioResample");
    for (size_t place = 0; place < rows.size(); ++place) {
      const Progress& row = rows[place];
      const StepRow& step = *row.step;
      AudioStage::Row& part = parts[place];
      part = {row.state + offset, step.next_state + offset, 0, row.signal, {}, row.finishes};
      const absl::StatusOr<int64_t> taken = Resample(link, row, part.samples);
      part.status = step.status.ok() ? taken.status() : step.status;
      part.taken = taken.value_or(0);
      for (size_t input = 0; step.tensors->frames > 0 && input < stage.layout().other_inputs.size();
           ++input) {
        part.other_inputs.push_back(step.tensors->inputs[first_input + input].At(step.row).data());
      }
    }
  }
  stage.Advance(parts, workspace);
  for (size_t place = 0; place < rows.size(); ++place) {
    Progress& row = rows[place];
    AudioStage::Row& part = parts[place];
    absl::Status& status = row.step->status = std::move(part.status);
    if (stage.layout().audio_output) row.signal = std::move(part.samples);
    for (size_t output = 0; status.ok() && output < pipeline_.outputs.size(); ++output) {
      const AudioPipeline::Output& source = pipeline_.outputs[output];
      if (source.stage != index || pipeline_.IsAudio(source)) continue;
      const std::vector<std::byte>& entries = part.entries[source.output];
      const int64_t bytes = stage.layout().outputs[source.output].entry_bytes();
      const auto to = ClaimFrames(output, std::ssize(entries) / std::max<int64_t>(bytes, 1), row);
      status = to.status();
      if (to.ok() && *to != nullptr) std::ranges::copy(entries, *to);
    }
  }
}

absl::Status AudioRunner::Encode(Progress& row) const {
  GRUVE_ASSIGN_OR_RETURN(const int64_t given, Resample(links_.back(), row, row.signal));
  // Resampling there and back rounds the length up, so the audio is cut to that of the input.
  const int64_t taken =
      *reinterpret_cast<const int64_t*>(row.step->next_state + links_[0].count_offset);
  const int64_t count = std::clamp<int64_t>(taken - given, 0, std::ssize(row.signal));
  GRUVE_ASSIGN_OR_RETURN(std::byte* const to, ClaimFrames(0, count, row));
  if (to != nullptr) EncodeSamples(encoding(), std::span(row.signal).first(count), to);
  return absl::OkStatus();
}

void AudioRunner::RunRound(std::span<Progress> rows, Workspace& workspace) const {
  // This many blocks of all rows fill the batches of the transforms, and bound the memory.
  constexpr int64_t kBlocksInRound = 256;
  constexpr int64_t kMinSamplesInRound = 4096;
  const int64_t most = std::max(CeilDivide(kBlocksInRound, std::ssize(rows)) * block_size_.frames,
                                CeilDivide(kMinSamplesInRound, std::ssize(rows)));
  {
    const ProfiledPart timed(workspace.profile, "AudioDecode");
    for (Progress& row : rows) {
      StepRow& step = *row.step;
      if (step.frames_done > 0) step.status = step.CheckWanted();
      step.status.Update(Decode(row, std::min(step.tensors->frames - step.frames_done, most)));
    }
  }
  for (size_t stage = 0; stage < pipeline_.stages.size(); ++stage) RunStage(stage, rows, workspace);
  if (!pipeline_.IsAudio(pipeline_.outputs[0])) return;
  const ProfiledPart timed(workspace.profile, "AudioEncode");
  for (Progress& row : rows) {
    if (row.step->status.ok()) row.step->status = Encode(row);
  }
}

void AudioRunner::Advance(std::span<StepRow* const> rows, Workspace& workspace) const {
  std::vector<Progress> active;
  active.reserve(rows.size());
  for (StepRow* step : rows) {
    std::memmove(GivenIn(step->next_state), step->state + sizeof(format_),
                 outputs_.size() * sizeof(int64_t));
    std::memcpy(step->next_state, &format_, sizeof(format_));
    active.push_back({.step = step, .state = step->state});
    active.back().written.resize(outputs_.size());
  }
  while (!active.empty()) {
    RunRound(active, workspace);
    for (Progress& row : active) row.state = row.step->next_state;
    std::erase_if(active, [](const Progress& row) {
      return !row.step->status.ok() || row.step->frames_done == row.step->tensors->frames;
    });
  }
  for (const StepRow* step : rows) {
    if (step->tensors->finishes) state_format_->Reset(step->next_state);
  }
}

}  // namespace gruve
