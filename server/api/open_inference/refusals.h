// Remembers which sequences have had a step refused, so that later steps do not run without it.

#ifndef GRUVE_API_OPEN_INFERENCE_REFUSALS_H_
#define GRUVE_API_OPEN_INFERENCE_REFUSALS_H_

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "gruve/session/session.h"

namespace gruve::open_inference {

struct SequenceKey {
  Owner owner = 0;
  std::string model;
  std::string id;

  SessionName name() const { return {owner, model, id}; }
  uint64_t Hash() const;
  bool operator<(const SequenceKey& other) const {
    return std::tie(owner, model, id) < std::tie(other.owner, other.model, other.id);
  }
};

// The first step of a sequence that failed or was refused.
struct Refusal {
  // Which step may follow the refusal. A step with sequence_start always may.
  enum class Recovery : uint8_t {
    // Any step that was sent after the client got the error. This is for an invalid request.
    kAnyStep,
    kSameStep,
    // The same step, but only if it comes next. An unknown step may be missing before it.
    kSameStepNext,
    kOnlyStart,
  };

  Recovery recovery = Recovery::kAnyStep;
  absl::StatusCode code = absl::StatusCode::kOk;
  // Set if the client's calls seem to be reordered. A start that is still in flight may then have
  // been sent before the refused step.
  bool may_be_shuffled = false;
  // The InferCall::Fingerprint of the refused request.
  uint64_t fingerprint = 0;
  // When the error was sent. A step that began earlier cannot be the client's reaction to it.
  TimePoint reported_at = TimePoint::min();
  // Distinguishes it from a later refusal of the same sequence.
  uint64_t serial = 0;
  // The generation and position of the session, once they have been seen in a shared store. If they
  // change, the client has gone on with the sequence on another replica.
  std::optional<std::pair<uint64_t, uint64_t>> seen_position;
};

// The refusals, by sequence. Its memory is bounded, yet it never forgets a refusal by itself: past
// the bound, a refusal sets a bit for the hash of its key, and every sequence with that hash must
// then start afresh. Not thread-safe.
class Refusals {
 public:
  explicit Refusals(int64_t max_bytes = 64 << 20) : max_bytes_(max_bytes) {}

  std::optional<Refusal> Find(const SequenceKey& key) const;
  void Put(const SequenceKey& key, const Refusal& refusal);
  // Drops the refusal of a sequence that has since taken a step.
  void Clear(const SequenceKey& key);

  // Drops the refusal of a sequence that no longer exists.
  void Forget(const SequenceKey& key);
  // Returns the keys round-robin, so that the caller can look for sequences that have ended.
  std::optional<SequenceKey> NextKey();

 private:
  bool HasOverflowed(const SequenceKey& key) const;

  const int64_t max_bytes_;
  int64_t bytes_ = 0;
  std::map<SequenceKey, Refusal> by_key_;
  SequenceKey last_visited_;
  // Empty until the bound is first reached.
  std::vector<bool> overflowed_;
};

}  // namespace gruve::open_inference

#endif  // GRUVE_API_OPEN_INFERENCE_REFUSALS_H_
