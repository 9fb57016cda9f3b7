// `gruve infer`.

#include <filesystem>

#include "gruve/client/command/audio_input.h"
#include "gruve/client/command/audio_stream.h"
#include "gruve/client/command/commands.h"
#include "gruve/client/command/input_file.h"
#include "gruve/client/command/output.h"
#include "gruve/client/command/terminal.h"
#include "gruve/tensor/status.h"

namespace gruve::command {
namespace {

absl::StatusOr<Output> PrepareStates(const Arguments& arguments, const v1::ModelInfo& model) {
  if (arguments.states.empty()) return Output::Prepare("", {});
  TensorInfos states;
  for (const v1::RecurrentLayerInfo& layer : model.recurrent_layers()) {
    for (const std::string& name : layer.states()) states.Add()->set_name(name);
  }
  if (states.empty()) {
    return Invalid("model ", Quoted(model.name()), " has no recurrent layer to give --states for");
  }
  std::error_code error;
  const auto resolved = [&](const std::string& path) {
    return std::filesystem::weakly_canonical(std::filesystem::absolute(path, error), error);
  };
  if (resolved(arguments.states) == resolved(arguments.output) && !error) {
    return Invalid("--output and --states both name ", Quoted(arguments.states));
  }
  return Output::Prepare(arguments.states, states);
}

}  // namespace

absl::Status Infer(const Arguments& arguments) {
  GRUVE_ASSIGN_OR_RETURN(const auto backend, Backend::For(arguments));
  GRUVE_ASSIGN_OR_RETURN(const v1::ModelInfo model, backend->Describe());
  if (NamesAudioInput(arguments) || (model.has_audio() && MayNameAudioInput(arguments))) {
    return StreamAudio(arguments, *backend);
  }
  GRUVE_ASSIGN_OR_RETURN(const Output output, Output::Prepare(arguments.output, model.outputs()));
  GRUVE_ASSIGN_OR_RETURN(const Output states, PrepareStates(arguments, model));
  GRUVE_ASSIGN_OR_RETURN(const InputFile file, ReadWholeSequences(arguments, model));

  const InferOptions options = {.return_final_states = !arguments.states.empty()};
  GRUVE_ASSIGN_OR_RETURN(const InferResult result, backend->Infer(file.tensors, options));
  if (options.return_final_states) GRUVE_RETURN_IF_ERROR(states.Write(result.final_states));
  GRUVE_RETURN_IF_ERROR(output.Write(result.outputs, file.times));
  // Print notices last, so that a command that fails writes exactly one line to stderr.
  GRUVE_RETURN_IF_ERROR(FlushOutput());
  for (const std::string& notice : file.notices) PrintToStderr(notice);
  return absl::OkStatus();
}

}  // namespace gruve::command
