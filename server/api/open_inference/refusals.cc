#include "gruve/api/open_inference/refusals.h"

#include "absl/hash/hash.h"

namespace gruve::open_inference {
namespace {

constexpr size_t kOverflowBits = size_t{1} << 26;

int64_t BytesOfEntry(const SequenceKey& key) {
  constexpr int64_t kBytesPerNode = 192;
  return kBytesPerNode + std::ssize(key.model) + std::ssize(key.id);
}

}  // namespace

uint64_t SequenceKey::Hash() const { return absl::HashOf(owner, model, id); }

std::optional<Refusal> Refusals::Find(const SequenceKey& key) const {
  if (const auto found = by_key_.find(key); found != by_key_.end()) return found->second;
  if (!HasOverflowed(key)) return std::nullopt;
  return Refusal{Refusal::Recovery::kOnlyStart, absl::StatusCode::kResourceExhausted};
}

void Refusals::Put(const SequenceKey& key, const Refusal& refusal) {
  if (const auto found = by_key_.find(key); found != by_key_.end()) {
    found->second = refusal;
  } else if (bytes_ + BytesOfEntry(key) <= max_bytes_) {
    by_key_.emplace(key, refusal);
    bytes_ += BytesOfEntry(key);
  } else {
    overflowed_.resize(kOverflowBits);
    overflowed_[key.Hash() % kOverflowBits] = true;
  }
}

void Refusals::Clear(const SequenceKey& key) {
  // Other sequences may share the bit, so it stays set. An entry that allows any step overrides it.
  if (HasOverflowed(key)) return Put(key, Refusal());
  Forget(key);
}

void Refusals::Forget(const SequenceKey& key) {
  if (by_key_.erase(key) > 0) bytes_ -= BytesOfEntry(key);
}

std::optional<SequenceKey> Refusals::NextKey() {
  if (by_key_.empty()) return std::nullopt;
  const auto next = by_key_.upper_bound(last_visited_);
  last_visited_ = (next == by_key_.end() ? by_key_.begin() : next)->first;
  return last_visited_;
}

bool Refusals::HasOverflowed(const SequenceKey& key) const {
  return !overflowed_.empty() && overflowed_[key.Hash() % kOverflowBits];
}

}  // namespace gruve::open_inference
