// `gruve models`, `load`, `unload` and `health`.

#include "absl/strings/str_join.h"
#include "gruve/client/command/commands.h"
#include "gruve/client/command/terminal.h"
#include "gruve/files/tensor_infos.h"
#include "gruve/tensor/file.h"
#include "gruve/tensor/status.h"

namespace gruve::command {
namespace {

std::string Signature(const TensorInfos& infos) {
  std::vector<std::string> parts;
  for (const v1::TensorInfo& info : infos) {
    if (!info.optional() && !info.is_state()) parts.push_back(info.name() + AxesToString(info));
  }
  return absl::StrJoin(parts, " ");
}

}  // namespace

absl::Status ListModels(const Arguments& arguments) {
  GRUVE_ASSIGN_OR_RETURN(const std::vector<v1::ModelInfo> models, Connect(arguments).ListModels());
  if (arguments.json) {
    v1::ListModelsResponse listing;
    listing.mutable_models()->Add(models.begin(), models.end());
    return PrintJson(listing, "models");
  }
  std::vector<Cells> rows = {{"MODEL", "VERSION", "FORMAT", "PARAMETERS", "STREAMS", "INPUTS"}};
  for (const v1::ModelInfo& model : models) {
    Cells& row = rows.emplace_back(Cells{model.name(), absl::StrCat(model.version())});
    if (model.error().empty()) {
      row.insert(row.end(), {model.format(), absl::StrCat(model.parameter_count()),
                             model.streams() ? "yes" : "no", Signature(model.inputs())});
      if (!model.why_stale().empty()) row.push_back("stale: " + model.why_stale());
    } else {
      row.push_back("failed to load: " + model.error());
    }
  }
  PrintColumns(rows);
  return absl::OkStatus();
}

absl::Status LoadModel(const Arguments& arguments) {
  GRUVE_ASSIGN_OR_RETURN(const NamedTensors weights, FromFile(arguments.input));
  return Connect(arguments)
      .LoadModel(arguments.model, weights, {.reset_before = arguments.reset_before})
      .status();
}

absl::Status UnloadModel(const Arguments& arguments) {
  return Connect(arguments).UnloadModel(arguments.model);
}

absl::Status Health(const Arguments& arguments) {
  GRUVE_RETURN_IF_ERROR(Connect(arguments).CheckHealth());
  Print("serving\n");
  return absl::OkStatus();
}

}  // namespace gruve::command
