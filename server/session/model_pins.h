#ifndef GRUVE_SESSION_MODEL_PINS_H_
#define GRUVE_SESSION_MODEL_PINS_H_

#include <algorithm>
#include <chrono>
#include <memory>
#include <mutex>
#include <string_view>
#include <vector>

#include "gruve/session/session.h"

namespace gruve {

// Models that records in the store are known to need. A parked session thus outlives its model's
// unloading, as one in memory does, and returns without a wait for the repository. Thread-safe.
class ModelPins {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;

  void Pin(const std::shared_ptr<const ServedModel>& served, TimePoint until) {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find(pins_, served, &Pinned::served);
    if (found == pins_.end()) return pins_.push_back({served, until});
    found->until = std::max(found->until, until);
  }

  // Null if there is none.
  std::shared_ptr<const ServedModel> Find(std::string_view name,
                                          std::string_view fingerprint) const {
    const std::lock_guard lock(mutex_);
    for (const auto& [served, until] : pins_) {
      if (served->name == name && served->fingerprint == fingerprint) return served;
    }
    return nullptr;
  }

  void DropPast(TimePoint now) {
    std::unique_lock lock(mutex_);
    // Freeing a model takes long, so the last reference goes after the lock.
    const std::vector<Pinned> before = pins_;
    std::erase_if(pins_, [&](const Pinned& pin) { return pin.until < now; });
    lock.unlock();
  }

 private:
  struct Pinned {
    std::shared_ptr<const ServedModel> served;
    TimePoint until;
  };

  mutable std::mutex mutex_;
  std::vector<Pinned> pins_;
};

}  // namespace gruve

#endif  // GRUVE_SESSION_MODEL_PINS_H_
