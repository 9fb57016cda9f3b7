// A model as the server holds it: compiled, and with its name, version and fingerprint.

#ifndef GRUVE_SESSION_SERVED_MODEL_H_
#define GRUVE_SESSION_SERVED_MODEL_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "gruve/graph/model.h"
#include "gruve/session/counters.h"

namespace gruve {

struct TritonSettings;

// One version of a model, under the name that it is served by. Immutable.
struct ServedModel {
  std::string name;
  std::shared_ptr<const Model> model;
  int64_t version = 1;
  // Identifies the weights, in hexadecimal. Stored state opens only on a model with the same.
  std::string fingerprint;
  // Identifies the bytes of its model.json, config.pbtxt and files of initial state.
  std::string settings_hash;
  // What a store keeps of it while records refer to it. Null if there is no store, if it takes no
  // sessions, or if it is too large.
  std::shared_ptr<const std::string> archive;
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
