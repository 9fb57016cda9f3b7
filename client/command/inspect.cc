// `gruve inspect`, with its --profile.

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <numeric>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "gruve/client/command/audio_input.h"
#include "gruve/client/command/commands.h"
#include "gruve/client/command/input_file.h"
#include "gruve/client/command/local_backend.h"
#include "gruve/client/command/precision_report.h"
#include "gruve/client/command/terminal.h"
#include "gruve/describe/describe.h"
#include "gruve/files/tensor_infos.h"
#include "gruve/graph/model.h"
#include "gruve/graph/profile/profile.h"
#include "gruve/graph/profile/workload.h"
#include "gruve/model/model_of_file.h"
#include "gruve/proto/convert.h"
#include "gruve/tensor/join.h"
#include "gruve/tensor/make.h"
#include "gruve/tensor/status.h"

namespace gruve::command {
namespace {

struct TimedCalls {
  double calls = 0;
  double seconds = 0;
};

absl::StatusOr<TimedCalls> TimeCalls(ModelWorkload& workload, Workspace& workspace) {
  constexpr double kSeconds = 0.15;
  const auto start = std::chrono::steady_clock::now();
  TimedCalls timed;
  for (; timed.seconds < kSeconds; ++timed.calls) {
    GRUVE_RETURN_IF_ERROR(workload.Call(workspace));
    timed.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  return timed;
}

void PrintEntries(const std::vector<Profile::Entry>& entries, double calls, bool by_node) {
  double total = 0;
  for (const Profile::Entry& entry : entries) total += entry.seconds;
  std::vector<Cells> rows = {{"        us", " share", "operator", by_node ? "node" : "nodes"}};
  for (const Profile::Entry& entry : entries) {
    rows.push_back({absl::StrFormat("%10.2f", 1e6 * entry.seconds / calls),
                    absl::StrFormat("%5.1f%%", 100 * entry.seconds / total),
                    entry.op.empty() ? "(outputs)" : entry.op,
                    by_node ? entry.name : absl::StrCat(entry.nodes)});
  }
  Print("\n");
  PrintColumns(rows, "  ");
}

absl::Status PrintProfile(const std::string& title, ModelWorkload& workload, int64_t rows) {
  Workspace workspace;
  // Do not time the first call, which builds the plan and grows the workspace.
  GRUVE_RETURN_IF_ERROR(workload.Call(workspace));
  // Timing each node slows a call, so the total comes from separate calls without a profile.
  GRUVE_ASSIGN_OR_RETURN(const TimedCalls plain, TimeCalls(workload, workspace));
  Profile profile;
  workspace.profile = &profile;
  GRUVE_ASSIGN_OR_RETURN(const TimedCalls profiled, TimeCalls(workload, workspace));

  const double micros = 1e6 * plain.seconds / plain.calls;
  Print(absl::StrFormat("\nProfile of %s: %.2f us", title, micros));
  Print(rows == 1 ? "\n"
                  : absl::StrFormat(" for %d rows, %.2f us a row\n", rows,
                                    micros / static_cast<double>(rows)));
  PrintEntries(profile.ByOperator(), profiled.calls, /*by_node=*/false);
  PrintEntries(profile.ByNode(), profiled.calls, /*by_node=*/true);
  return absl::OkStatus();
}

// Returns the first channel of a sound file, or only its start.
absl::StatusOr<NamedTensors> ReadFirstChannel(const Arguments& arguments, bool whole) {
  AudioInput input(arguments);
  GRUVE_RETURN_IF_ERROR(input.Open());
  std::vector<Tensor> parts;
  do {
    GRUVE_ASSIGN_OR_RETURN(const Tensor samples, input.Read());
    parts.push_back(samples.Slice(0, 0, 1));
  } while (whole && parts.back().element_count() > 0);
  GRUVE_ASSIGN_OR_RETURN(Tensor signal, Concatenate(parts, 1));
  GRUVE_ASSIGN_OR_RETURN(Tensor rate, CreateInts({1}, {input.format().sample_rate}));
  return NamedTensors{{"audio", std::move(signal)}, {kSampleRateName, std::move(rate)}};
}

absl::StatusOr<NamedTensors> ReadGivenInputs(const v1::ModelInfo& info, const Arguments& arguments,
                                             bool whole) {
  if (NamesAudioInput(arguments)) return ReadFirstChannel(arguments, whole);
  GRUVE_ASSIGN_OR_RETURN(const InputFile file, ReadWholeSequences(arguments, info));
  return file.tensors;
}

// Runs --input in the model's precision and in float32.
absl::StatusOr<PrecisionReport> JudgePrecision(const LocalModel& model, const v1::ModelInfo& info,
                                               Arguments arguments) {
  GRUVE_ASSIGN_OR_RETURN(const NamedTensors inputs,
                         ReadGivenInputs(info, arguments, /*whole=*/true));
  GRUVE_ASSIGN_OR_RETURN(const NamedTensors reduced, model.Infer(inputs));
  arguments.precision = "f32";
  GRUVE_ASSIGN_OR_RETURN(const LocalModel exact, LoadModelFile(arguments));
  GRUVE_ASSIGN_OR_RETURN(const NamedTensors wanted, exact.Infer(inputs));
  return ComparePrecisions(reduced, wanted, info);
}

absl::StatusOr<NamedTensors> InputsToProfile(const Model& model, const v1::ModelInfo& info,
                                             const Arguments& arguments) {
  if (arguments.input.empty()) {
    absl::StatusOr<NamedTensors> random = model.RandomInputs(arguments.frames, /*seed=*/1);
    const absl::Status fits = random.ok() ? model.Prepare(*random).status() : random.status();
    if (fits.ok()) return random;
    return Within("it does not take a random input, so give --input or other --frames", fits);
  }
  return ReadGivenInputs(info, arguments, /*whole=*/false);
}

// Runs `model` on this thread, and prints its time by operator and by node: for a whole sequence
// and, if it streams, for a step of one frame.
absl::Status PrintProfiles(const Model& model, const v1::ModelInfo& info,
                           const Arguments& arguments) {
  constexpr int64_t kMaxInputBytes = 1 << 30;
  GRUVE_ASSIGN_OR_RETURN(const NamedTensors inputs, InputsToProfile(model, info, arguments));
  std::string title = "a whole sequence";
  int64_t bytes = 0;
  for (const auto& [name, tensor] : inputs) {
    absl::StrAppend(&title, ", ", Printable(name), " ", ShapeToString(tensor.shape()));
    bytes += arguments.rows * tensor.byte_count();
  }
  if (bytes > kMaxInputBytes) {
    return TooLarge("the inputs of all rows take ", bytes, " bytes, above the limit of ",
                    kMaxInputBytes);
  }
  GRUVE_ASSIGN_OR_RETURN(auto workload, ModelWorkload::Whole(model, inputs, arguments.rows));
  GRUVE_RETURN_IF_ERROR(PrintProfile(title, *workload, arguments.rows));
  if (model.streamer() == nullptr) return absl::OkStatus();
  workload.reset();
  GRUVE_ASSIGN_OR_RETURN(workload, ModelWorkload::Steps(model, inputs, arguments.rows));
  return PrintProfile(info.has_audio() ? "a step of one hop" : "a step of one frame", *workload,
                      arguments.rows);
}

void PrintSection(const std::string& title, const std::vector<Cells>& rows) {
  if (rows.empty()) return;
  Print("\n" + title + "\n");
  PrintColumns(rows, "  ");
}

std::vector<Cells> TensorRows(const TensorInfos& infos) {
  std::vector<Cells> rows;
  for (const v1::TensorInfo& info : infos) {
    std::vector<std::string> notes;
    if (info.has_time_axis()) notes.push_back(absl::StrCat("time axis ", info.time_axis()));
    if (info.is_state()) notes.emplace_back("state");
    if (info.optional()) notes.emplace_back("optional");
    const absl::StatusOr<DataType> type = TypeFromProto(info.type());
    rows.push_back({info.name(), type.ok() ? TypeName(*type) : "?", AxesToString(info),
                    absl::StrJoin(notes, ", ")});
  }
  return rows;
}

// Returns text such as "reset after" or "peepholes, projection 32".
std::string CellFormText(const v1::RecurrentLayerInfo& layer) {
  if (layer.cell() == "GRU") return layer.reset_after() ? "reset after" : "reset before";
  std::vector<std::string> options;
  if (layer.peepholes()) options.emplace_back("peepholes");
  if (layer.coupled_gates()) options.emplace_back("coupled gates");
  if (layer.projection_size() > 0)
    options.push_back(absl::StrCat("projection ", layer.projection_size()));
  return absl::StrJoin(options, ", ");
}

std::string PrecisionText(const v1::ModelInfo& model, const char* sample) {
  if (!model.has_precision_error()) {
    return model.precision() == "f32"
               ? model.precision()
               : model.precision() + ", whose error needs --input to measure";
  }
  return absl::StrFormat("%s, with an error of %.3g%% on %s", model.precision(),
                         100 * model.precision_error(), sample);
}

std::string SessionText(const v1::SessionLayout& session) {
  if (session.kind() != v1::SESSION_KIND_WINDOWS) return KindName(session.kind());
  return absl::StrCat("windows of ", session.window(), " frames, with a hop of ", session.hop());
}

std::vector<Cells> TimingRows(const v1::SessionLayout& session) {
  std::vector<Cells> rows;
  if (!session.frame_counts_vary() && std::ranges::all_of(session.outputs(), [](const auto& each) {
        return each.frames_per_hop() == 1;
      })) {
    return rows;
  }
  for (const v1::OutputTiming& timing : session.outputs()) {
    const int64_t common = std::gcd(timing.frames_per_hop(), session.hop());
    rows.push_back({timing.name(), absl::StrCat("delay ", timing.delay()),
                    absl::StrCat(timing.frames_per_hop() / common, " out for ",
                                 session.hop() / common, " in")});
  }
  return rows;
}

std::vector<Cells> AudioRows(const v1::AudioInfo& audio) {
  std::vector<Cells> rows;
  for (const v1::AudioTiming& timing : audio.outputs()) {
    rows.push_back({timing.name(), absl::StrFormat("hop %.4g ms", 1e3 * timing.hop_seconds()),
                    absl::StrFormat("delay %.4g ms", 1e3 * timing.delay_seconds())});
  }
  return rows;
}

void PrintModel(const v1::ModelInfo& model, const char* sample = "a random sample") {
  std::vector<Cells> facts = {
      {"Model", model.name()},
      {"Version", absl::StrCat(model.version())},
      {"Format", model.format()},
      {"Parameters", absl::StrCat(model.parameter_count())},
      {"Precision", PrecisionText(model, sample)},
      {"Streams", model.streams() ? "yes" : "no: " + model.why_not_streaming()},
  };
  if (model.streams()) facts.push_back({"Sessions", SessionText(model.session())});
  if (model.has_audio())
    facts.push_back({"Sample rate", absl::StrCat(model.audio().sample_rate(), " Hz")});
  PrintColumns(facts);
  PrintSection("Inputs", TensorRows(model.inputs()));
  std::vector<Cells> columns;
  for (const std::string& name : model.columns()) {
    columns.push_back({absl::StrCat(columns.size() + 1), name});
  }
  PrintSection("Columns of a CSV, in the order of the features", columns);
  PrintSection("Outputs", TensorRows(model.outputs()));
  PrintSection("Hop and delay at that sample rate", AudioRows(model.audio()));
  PrintSection("Delay and rate of a session's outputs, in frames", TimingRows(model.session()));
  PrintSection(absl::StrCat("State of a session: ", model.state_bytes(), " bytes"),
               TensorRows(model.state()));

  std::vector<Cells> recurrent;
  for (const v1::RecurrentLayerInfo& layer : model.recurrent_layers()) {
    recurrent.push_back({absl::StrJoin(layer.states(), ", "),
                         absl::StrCat("input ", layer.input_size()),
                         absl::StrCat("hidden ", layer.hidden_size()), layer.direction(),
                         CellFormText(layer), "engine " + layer.engine()});
  }
  PrintSection("Recurrent layers, by the names of their final states", recurrent);

  std::vector<Cells> layers;
  for (const v1::OperatorCount& layer : model.operators()) {
    layers.push_back({layer.name(), absl::StrCat(layer.count())});
  }
  PrintSection("Layers", layers);

  std::vector<Cells> warnings;
  for (const std::string& warning : model.warnings()) warnings.push_back({warning});
  if (const absl::Status fit = CheckModelColumns(model); !fit.ok()) {
    warnings.push_back({absl::StrCat("it takes no CSV: ", fit.message())});
  }
  PrintSection("Warnings", warnings);
}

absl::Status InspectFile(const Arguments& arguments) {
  GRUVE_ASSIGN_OR_RETURN(const LocalModel loaded, LoadModelFile(arguments));
  const ModelOfFile& file = ContentsOf(loaded);
  const Model& model = *file.compiled.model;
  GRUVE_ASSIGN_OR_RETURN(v1::ModelInfo info, DescribeModelOfFile(file, model));
  PrecisionReport report;
  if (!arguments.input.empty() && arguments.precision != "f32") {
    GRUVE_ASSIGN_OR_RETURN(report, JudgePrecision(loaded, info, arguments));
    info.set_precision_error(report.error);
  }
  if (arguments.json) return PrintJson(info);
  PrintModel(info, report.rows.empty() ? "a random sample" : "this input");
  PrintSection(arguments.precision + " beside f32 on this input", report.rows);
  return arguments.profile ? PrintProfiles(model, info, arguments) : absl::OkStatus();
}

}  // namespace

absl::Status Inspect(const Arguments& arguments) {
  const std::string& name = arguments.model;
  if (!arguments.input.empty() && !arguments.profile && arguments.precision == "f32")
    return Invalid("--input requires --profile, or a --precision to compare with f32");
  std::error_code ignored;
  if (NamesModelFile(arguments) || std::filesystem::is_regular_file(name, ignored)) {
    return InspectFile(arguments);
  }
  if (arguments.profile || arguments.engine != "auto" || arguments.precision != "f32") {
    return Invalid("there is no file ", Quoted(name),
                   "; --profile, --engine and --precision take a model's file, not a served model");
  }
  GRUVE_ASSIGN_OR_RETURN(const v1::ModelInfo served, DescribeServed(Connect(arguments), name));
  if (arguments.json) return PrintJson(served);
  PrintModel(served);
  return absl::OkStatus();
}

}  // namespace gruve::command
