// A model as the server holds it: compiled, and with its name, version and fingerprint.

#ifndef GRUVE_SESSION_SERVED_MODEL_H_
#define GRUVE_SESSION_SERVED_MODEL_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "gruve/graph/model.h"
#include "gruve/scheduler/counters.h"

namespace gruve {

struct TritonSettings;

// One version of a model, under the name that it is served by. Immutable.
struct ServedModel {
  std::string name;
  std::shared_ptr<const Model> model;
  int64_t version = 1;
  // A hash, in hexadecimal, of the model's files or of the weights that were loaded by RPC. A
  // stored session can be restored only on a model with the same fingerprint.
  std::string fingerprint;
  // A hash of its model.json, config.pbtxt and files of initial state.
  std::string settings_hash;
  // The copy of the model that the store keeps while records refer to it. Null if there is no
  // store, or if the model takes no sessions or is too large.
  std::shared_ptr<const std::string> archive;
  // Null unless it has a config.pbtxt.
  std::shared_ptr<const TritonSettings> triton;
  // The default idle time-out of its sessions. 0 means that of --idle-timeout.
  std::chrono::nanoseconds idle_timeout{};
  // The same files in their other form, or null: see CompiledModel. The two share one owner.
  const ServedModel* other_form = nullptr;
  // All versions of a model share their counters.
  std::shared_ptr<ModelCounters> counters = std::make_shared<ModelCounters>();
};

// Returns the model that a stored record names. It may block for a long time.
using ModelFinder = std::function<absl::StatusOr<std::shared_ptr<const ServedModel>>(
    const std::string& name, int64_t version, const std::string& fingerprint)>;

}  // namespace gruve

#endif  // GRUVE_SESSION_SERVED_MODEL_H_
