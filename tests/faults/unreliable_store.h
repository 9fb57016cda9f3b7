// One real store, which replicas reach over a link that loses, delays and repeats their calls.

#ifndef GRUVE_TESTS_FAULTS_UNRELIABLE_STORE_H_
#define GRUVE_TESTS_FAULTS_UNRELIABLE_STORE_H_

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <string>
#include <vector>

#include "gruve/store/state_store.h"
#include "gruve/testing/paths.h"

namespace gruve {

// Safe from any thread.
class UnreliableStore {
 public:
  explicit UnreliableStore(uint32_t seed);

  // Returns one replica's link. Once `is_cut` is set, nothing more gets through it.
  std::unique_ptr<StateStore> Connect(const std::atomic<bool>& is_cut);
  void set_is_reliable(bool is_reliable) { is_reliable_ = is_reliable; }
  // Returns how often each fault has happened.
  std::map<std::string, int> faults();

 private:
  class Link;

  absl::Status Apply(std::span<StoreOperation> operations);
  // Keeps a copy of the call, which arrives after some later ones.
  void Delay(std::span<const StoreOperation> operations);

  const TempDir folder_;
  std::atomic<bool> is_reliable_ = true;
  std::mutex mutex_;
  std::unique_ptr<StateStore> store_;
  std::mt19937 random_;
  int64_t calls_ = 0;
  // By the number of the call before which each arrives.
  std::multimap<int64_t, std::vector<StoreOperation>> delayed_;
  std::map<std::string, int> faults_;
};

}  // namespace gruve

#endif  // GRUVE_TESTS_FAULTS_UNRELIABLE_STORE_H_
