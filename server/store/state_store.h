// Where sessions outlive a server. A store holds entries by key, and knows nothing of their
// records.
//
// An entry is a record, or a tombstone that says how its session ended. It has the epoch of its
// owner, and vanishes when its lifetime is over. An epoch is a number that nobody has used before,
// so an owner that was replaced cannot be mistaken for a later one. It is below 2^56.
//
// Apart from the entries, a store holds the archives of the models that records refer to.

#ifndef GRUVE_STORE_STATE_STORE_H_
#define GRUVE_STORE_STATE_STORE_H_

#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace gruve {

// Each has the same effect when it is applied twice.
struct StoreOperation {
  enum class Kind : uint8_t {
    // These write `record`, or a tombstone, unless the key has an entry of another epoch.
    kPut,
    kClose,
    kExpire,
    // kPut, which also replaces another epoch's tombstone.
    kCreate,
    // Undoes a kCreate of this epoch: it removes the record, and puts back a tombstone that the
    // record replaced. `lifetime` is that tombstone's, if the store no longer knows it.
    kErase,
    // Gives an entry to `epoch`, and reads it, unless it is of `held_epoch`. That goes for a
    // tombstone too, which its writer may take back only while nobody else has seen it.
    kTake,
    // Like kTake, but a record stays with its owner.
    kRead,
    // Is refused if the key has a record, and changes nothing.
    kLook,
  };
  enum class Outcome : uint8_t {
    kDone,
    kRefused,
    // These four are from kTake and kRead.
    kHeld,
    kMissing,
    kClosed,
    kExpired,
    // The store has no room for the record. Tombstones and reads are never refused for that.
    kFull,
    // The write asked for History::kMustBeWhole, and was not made.
    kWritesMayBeLost,
  };
  // A store can lose writes that it has acknowledged, as Redis does when it restarts from a
  // snapshot. This says what a write needs of the entry's earlier writes.
  enum class History : uint8_t {
    kAny,
    // The record owes nothing to earlier ones, so earlier losses cease to matter.
    kBegins,
    // No write since the entry's history began may have been lost.
    kMustBeWhole,
  };

  bool writes() const { return kind <= Kind::kCreate; }
  bool writes_record() const { return kind == Kind::kPut || kind == Kind::kCreate; }
  bool reads_record() const { return kind == Kind::kTake || kind == Kind::kRead; }

  Kind kind = Kind::kPut;
  std::string key;
  uint64_t epoch = 0;
  uint64_t held_epoch = 0;
  // Grows with each write of an epoch. A write that was given up on may yet arrive, and is then
  // dropped if it has been overtaken.
  uint64_t serial = 0;
  // For a write, and from a read: the time that the entry has left, and its record.
  std::chrono::milliseconds lifetime{};
  std::string record;
  History history = History::kAny;

  Outcome outcome = Outcome::kDone;
};

// To be used by one thread at a time. Calls block, for at most a few seconds each.
class StateStore {
 public:
  // Enough for a record's head and its names.
  static constexpr int kHeadBytes = 512;

  struct Listed {
    std::string key;
    uint64_t epoch = 0;
    std::chrono::milliseconds lifetime{};
    // The record's first kHeadBytes.
    std::string head;
  };
  struct Page {
    std::vector<Listed> records;
    // What to list after, or empty at the end.
    std::string last_key;
  };

  virtual ~StateStore() = default;

  // Whether other servers may be using it. Safe from any thread.
  virtual bool is_shared() const = 0;
  // In order, and durably. After an error, any of them may have been applied, or may still be.
  virtual absl::Status Apply(std::span<StoreOperation> operations) = 0;
  // Up to `count` records in order of key, whose keys start with `prefix` and follow `after`.
  // `prefix` ends with a colon, or is empty.
  virtual absl::StatusOr<Page> List(const std::string& prefix, const std::string& after,
                                    int count) = 0;
  // Clears away some of what has outlived its lifetime, and returns about how many records are
  // left.
  virtual absl::StatusOr<int64_t> Tidy() = 0;

  // Makes an archive last for at least `lifetime`. Returns false if the store does not have it.
  virtual absl::StatusOr<bool> RenewArchive(const std::string& key,
                                            std::chrono::milliseconds lifetime) = 0;
  // Adds or replaces an archive, without shortening its life. Returns false if there is no room.
  virtual absl::StatusOr<bool> PutArchive(const std::string& key, std::string_view bytes,
                                          std::chrono::milliseconds lifetime) = 0;
  virtual absl::StatusOr<std::optional<std::string>> ReadArchive(const std::string& key) = 0;
};

// The first key after all that start with `prefix`, which ends with a colon or is empty.
inline std::string EndOfPrefix(std::string prefix) {
  // Every key starts with an ASCII character.
  if (prefix.empty()) return "\x80";
  ++prefix.back();
  return prefix;
}

}  // namespace gruve

#endif  // GRUVE_STORE_STATE_STORE_H_
