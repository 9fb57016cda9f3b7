// Keeps in memory the models that stored sessions need. A parked session thus survives the
// unloading of its model, as one in memory does, and can be restored without waiting for the
// repository.

#ifndef GRUVE_SESSION_MODEL_PINS_H_
#define GRUVE_SESSION_MODEL_PINS_H_

#include <algorithm>
#include <chrono>
#include <memory>
#include <string_view>
#include <vector>

#include "gruve/base/mutex.h"
#include "gruve/session/session.h"

namespace gruve {

// Thread-safe.
class ModelPins {
 public:
  void Pin(const std::shared_ptr<const ServedModel>& served, TimePoint until) {
    const MutexLock lock(mutex_);
    const auto found = std::ranges::find(pins_, served, &Pinned::served);
    if (found == pins_.end()) return pins_.push_back({served, until});
    found->until = std::max(found->until, until);
  }

  // Returns null if the model is not pinned.
  std::shared_ptr<const ServedModel> Find(std::string_view name,
                                          std::string_view fingerprint) const {
    const MutexLock lock(mutex_);
    for (const auto& [served, until] : pins_) {
      if (served->name == name && served->fingerprint == fingerprint) return served;
    }
    return nullptr;
  }

  void DropExpired(TimePoint now) {
    MutexLock lock(mutex_);
    // Freeing a model is slow, so this copy drops the last reference after the lock is released.
    const std::vector<Pinned> before = pins_;
    std::erase_if(pins_, [&](const Pinned& pin) { return pin.until < now; });
    lock.Unlock();
  }

 private:
  struct Pinned {
    std::shared_ptr<const ServedModel> served;
    TimePoint until;
  };

  mutable Mutex mutex_;
  std::vector<Pinned> pins_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gruve

#endif  // GRUVE_SESSION_MODEL_PINS_H_
