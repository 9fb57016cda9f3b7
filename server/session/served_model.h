// A model as the server holds it: compiled, and with its name, version and fingerprint.

#ifndef GRUVE_SESSION_SERVED_MODEL_H_
#define GRUVE_SESSION_SERVED_MODEL_H_

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "gruve/graph/model.h"
#include "gruve/session/counters.h"

namespace gruve {

struct TritonSettings;

// Every file that a model was made from. They may have changed since.
struct ModelSource {
  std::filesystem::path folder;
  // Relative to `folder`, and inside it. The model's own file is first, and then come any data
  // files, model.json, config.pbtxt and files of initial state. Empty for weights that came by RPC.
  std::vector<std::filesystem::path> files;
};

// One version of a model, under the name that it is served by. Immutable.
struct ServedModel {
  std::string name;
  std::shared_ptr<const Model> model;
  int64_t version = 1;
  // Identifies the weights, in hexadecimal. Stored state opens only on a model with the same.
  std::string fingerprint;
  // Identifies the bytes of its model.json, config.pbtxt and files of initial state.
  std::string settings_hash;
  ModelSource source;
  // Null unless it has a config.pbtxt.
  std::shared_ptr<const TritonSettings> triton;
  // How long its sessions may be idle unless they ask for another time. 0 takes --idle-timeout.
  std::chrono::nanoseconds idle_timeout{};
  // Versions of one name share them.
  std::shared_ptr<ModelCounters> counters = std::make_shared<ModelCounters>();
};

// Gives the model that a record names, or says why it cannot. It may be slow.
using ModelFinder = std::function<absl::StatusOr<std::shared_ptr<const ServedModel>>(
    const std::string& name, int64_t version, const std::string& fingerprint)>;

}  // namespace gruve

#endif  // GRUVE_SESSION_SERVED_MODEL_H_
