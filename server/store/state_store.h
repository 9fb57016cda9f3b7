// The interface of a state store, in which sessions outlive their server. A store holds entries by
// key, and treats their contents as opaque bytes.
//
// An entry is either a session's record or a tombstone, which says how the session ended. Each
// entry has a time to live, and the epoch of the server that owns it. An epoch is a fencing token:
// a number below 2^56 that no server has used before. The store refuses a write under any other
// epoch than the entry's, so a former owner cannot overwrite a session that has moved.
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

// One read or write of an entry. Every operation can be retried.
struct StoreOperation {
  enum class Kind : uint8_t {
    // These three write a record, a tombstone for a closed session, or a tombstone for an expired
    // one. They are refused if the entry has another epoch.
    kPut,
    kClose,
    kExpire,
    // Like kPut, but also replaces another epoch's tombstone.
    kCreate,
    // Undoes a kCreate of this epoch: it removes the record, and puts back a tombstone that the
    // record replaced. `lifetime` is that tombstone's, if the store no longer knows it.
    kErase,
    // Gives the entry a new epoch and reads it, unless the entry has `held_epoch`. A tombstone
    // changes owner too, so that its writer can no longer undo a close that another server has
    // reported.
    //
    // The new epoch is the old one plus `epoch`, modulo 2^56, and is returned in `epoch` with a
    // record. If it were `epoch` itself, a repeat of the call that arrived late would give the
    // record back to a server whose copy has become stale.
    kTakeOver,
    // Like kTakeOver, but a record stays with its owner.
    kRead,
    // Changes nothing. The outcome is kRefused if the key has a record.
    kCheckAbsent,
  };
  enum class Outcome : uint8_t {
    kDone,
    kRefused,
    // These four are results of kTakeOver and kRead. kHeld means that the entry has `held_epoch`,
    // so the caller's copy is current.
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
    // The record starts a session afresh, so it does not matter if earlier writes were lost.
    kBegins,
    // The write is refused if the store may have lost any write since the last kBegins.
    kMustBeWhole,
  };

  static constexpr uint64_t kEpochModulus = uint64_t{1} << 56;

  bool writes() const { return kind <= Kind::kCreate; }
  bool writes_record() const { return kind == Kind::kPut || kind == Kind::kCreate; }
  bool reads_record() const { return kind == Kind::kTakeOver || kind == Kind::kRead; }

  Kind kind = Kind::kPut;
  std::string key;
  uint64_t epoch = 0;
  uint64_t held_epoch = 0;
  // Increases with each write under one epoch. A write that timed out may still arrive, and the
  // store drops it if a later write has been applied.
  uint64_t serial = 0;
  // These two are the input of a write, and the result of a read. `lifetime` is the entry's time to
  // live.
  std::chrono::milliseconds lifetime{};
  std::string record;
  History history = History::kAny;

  Outcome outcome = Outcome::kDone;
};

// Not thread-safe. Each call blocks, for at most a few seconds.
class StateStore {
 public:
  // This many bytes hold a record's head, its names and its fingerprint.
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
    // The `after` of the next page, or empty on the last page.
    std::string last_key;
  };
  // In bytes.
  struct Space {
    static constexpr int64_t kUnlimited = int64_t{1} << 60;

    int64_t used = 0;
    int64_t free = 0;
  };

  virtual ~StateStore() = default;

  // Returns whether other servers may be using the store. Safe from any thread.
  virtual bool is_shared() const = 0;
  // Applies the operations in order, and returns once they are durable. After an error, any of them
  // may have been applied, or may be applied later.
  virtual absl::Status Apply(std::span<StoreOperation> operations) = 0;
  // Returns up to `count` records in order of key, whose keys start with `prefix` and follow
  // `after`. `prefix` ends with a colon, or is empty.
  virtual absl::StatusOr<Page> List(const std::string& prefix, const std::string& after,
                                    int count) = 0;
  // Removes some of the expired entries, and returns roughly how many records are left.
  virtual absl::StatusOr<int64_t> RemoveExpired() = 0;
  // Returns roughly how many records have keys that start with `prefix`, which is as for List.
  virtual absl::StatusOr<int64_t> CountRecords(const std::string& prefix) = 0;
  virtual absl::StatusOr<Space> MeasureSpace() = 0;

  // Makes an archive last for at least `lifetime`. Returns false if the store does not have it.
  virtual absl::StatusOr<bool> RenewArchive(const std::string& key,
                                            std::chrono::milliseconds lifetime) = 0;
  // Adds or replaces an archive, without shortening its life. Returns false if there is no room.
  virtual absl::StatusOr<bool> PutArchive(const std::string& key, std::string_view bytes,
                                          std::chrono::milliseconds lifetime) = 0;
  virtual absl::StatusOr<std::optional<std::string>> ReadArchive(const std::string& key) = 0;
};

// Returns the first key after all those that start with `prefix`, which is as for List.
inline std::string EndOfPrefix(std::string prefix) {
  // Every key starts with an ASCII character.
  if (prefix.empty()) return "\x80";
  ++prefix.back();
  return prefix;
}

}  // namespace gruve

#endif  // GRUVE_STORE_STATE_STORE_H_
