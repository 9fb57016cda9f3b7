#include "gruve/store/sqlite_store.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <optional>
#include <system_error>

#include "gruve/store/sqlite_database.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// "GRVS"
constexpr int64_t kSqliteApplicationId = 0x47525653;

// A log of 32 MiB takes several checkpoints of a session before its page is copied to the file.
constexpr char kSqliteSettings[] = R"(
  PRAGMA page_size = 8192;
  PRAGMA journal_mode = WAL;
  PRAGMA synchronous = FULL;
  PRAGMA secure_delete = FAST;
  PRAGMA temp_store = MEMORY;
  PRAGMA cache_size = -16384;
  PRAGMA wal_autocheckpoint = 4096;
  PRAGMA journal_size_limit = 67108864;
)";

// `expires` has no index, which every checkpoint would have to rewrite.
constexpr char kSqliteSchema[] = R"(
  BEGIN;
  CREATE TABLE sessions (key BLOB NOT NULL UNIQUE, ending INTEGER NOT NULL, epoch INTEGER NOT NULL,
                         serial INTEGER NOT NULL, expires INTEGER NOT NULL, record BLOB NOT NULL);
  CREATE TABLE totals (records INTEGER NOT NULL);
  INSERT INTO totals VALUES (0);
  CREATE TRIGGER added AFTER INSERT ON sessions WHEN new.ending = 0
    BEGIN UPDATE totals SET records = records + 1; END;
  CREATE TRIGGER removed AFTER DELETE ON sessions WHEN old.ending = 0
    BEGIN UPDATE totals SET records = records - 1; END;
  PRAGMA application_id = 0x47525653;
  PRAGMA user_version = 1;
  COMMIT;
)";

// Keeps other servers out of a folder, until it is destroyed or the process ends.
class FolderLock {
 public:
  FolderLock() = default;
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  absl::Status Take(const std::filesystem::path& folder) {
    descriptor_ = open((folder / "lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (descriptor_ >= 0 && flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return absl::OkStatus();
    return absl::FailedPreconditionError(
        errno == EWOULDBLOCK ? "another server is using it; replicas can share only Redis"
                             : std::generic_category().message(errno));
  }

 private:
  int descriptor_ = -1;
};

class SqliteStore final : public StateStore {
 public:
  explicit SqliteStore(WallClock clock) : clock_(std::move(clock)) {}

  absl::Status Open(const std::filesystem::path& folder) {
    std::error_code error;
    if (std::filesystem::create_directories(folder, error)) {
      std::filesystem::permissions(folder, std::filesystem::perms::owner_all, error);
    } else if (error) {
      return Invalid(error.message());
    }
    GRUVE_RETURN_IF_ERROR(lock_.Take(folder));
    // A relative path could be taken for one of SQLite's "file:" URIs.
    GRUVE_RETURN_IF_ERROR(database_.Open(std::filesystem::absolute(folder, error) / "sessions.db"));
    GRUVE_ASSIGN_OR_RETURN(const int64_t tables,
                           database_.Number("SELECT count(*) FROM sqlite_master"));
    GRUVE_ASSIGN_OR_RETURN(const int64_t application, database_.Number("PRAGMA application_id"));
    GRUVE_ASSIGN_OR_RETURN(const int64_t version, database_.Number("PRAGMA user_version"));
    if (tables > 0 && application != kSqliteApplicationId) {
      return Invalid("its sessions.db is another program's");
    }
    if (tables > 0 && version != 1) return Unsupported("it has version ", version, ", expected 1");
    GRUVE_RETURN_IF_ERROR(database_.RunScript(kSqliteSettings));
    return tables > 0 ? absl::OkStatus() : database_.RunScript(kSqliteSchema);
  }

  bool is_shared() const override { return false; }

  absl::Status Apply(std::span<StoreOperation> operations) override {
    const int64_t now = Now();
    absl::Status status = database_.Run("BEGIN");
    for (StoreOperation& operation : operations) {
      if (status.ok()) status = ApplyOne(operation, now);
    }
    if (status.ok()) status = database_.Run("COMMIT");
    if (status.ok()) return status;
    database_.Run("ROLLBACK").IgnoreError();
    // On a full disk, the log may hold the room that is needed.
    database_.Run("PRAGMA wal_checkpoint(TRUNCATE)").IgnoreError();
    return status;
  }

  absl::StatusOr<Page> List(const std::string& prefix, const std::string& after,
                            int count) override {
    Page page;
    const auto add = [&](SqliteDatabase::Row row) {
      page.records.push_back({std::string(row.Bytes(0)), static_cast<uint64_t>(row.Number(1)),
                              std::chrono::milliseconds(row.Number(2)), std::string(row.Bytes(3))});
    };
    GRUVE_RETURN_IF_ERROR(database_.Run(
        "SELECT key, epoch, expires - ?3, substr(record, 1, ?4) FROM sessions "
        "WHERE key > ?1 AND key < ?2 AND ending = 0 AND expires > ?3 ORDER BY key LIMIT ?5",
        {std::max(prefix, after), EndOfPrefix(prefix), Now(), kHeadBytes, count}, add));
    if (std::ssize(page.records) == count) page.last_key = page.records.back().key;
    return page;
  }

  // Goes through the table a window at a time, and faster where much has expired.
  absl::StatusOr<int64_t> Tidy() override {
    constexpr int64_t kWindow = 4096;
    for (int windows = 0; windows < 16; ++windows) {
      GRUVE_ASSIGN_OR_RETURN(
          const int64_t last,
          database_.Number("SELECT rowid FROM sessions WHERE rowid > ? ORDER BY rowid "
                           "LIMIT 1 OFFSET ?",
                           {tidied_, kWindow}));
      GRUVE_RETURN_IF_ERROR(
          database_.Run("DELETE FROM sessions WHERE rowid > ? AND rowid <= ? AND expires <= ?",
                        {tidied_, last == 0 ? INT64_MAX : last, Now()}));
      GRUVE_ASSIGN_OR_RETURN(const int64_t removed, database_.Number("SELECT changes()"));
      tidied_ = last;
      if (last == 0 || removed < kWindow / 4) break;
    }
    return database_.Number("SELECT records FROM totals");
  }

 private:
  using Kind = StoreOperation::Kind;
  using Outcome = StoreOperation::Outcome;
  enum Ending : int64_t { kNone = 0, kClosed = 1, kExpired = 2 };

  struct Entry {
    int64_t row;
    int64_t ending;
    uint64_t epoch;
    uint64_t serial;
    int64_t expires;
  };

  // In milliseconds since 1970.
  int64_t Now() const {
    return std::chrono::floor<std::chrono::milliseconds>(clock_().time_since_epoch()).count();
  }

  absl::Status Remove(const Entry& entry) {
    return database_.Run("DELETE FROM sessions WHERE rowid = ?", {entry.row});
  }

  absl::Status ApplyOne(StoreOperation& operation, int64_t now) {
    std::optional<Entry> entry;
    GRUVE_RETURN_IF_ERROR(
        database_.Run("SELECT rowid, ending, epoch, serial, expires FROM sessions WHERE key = ?",
                      {operation.key}, [&](SqliteDatabase::Row row) {
                        entry = {row.Number(0), row.Number(1), static_cast<uint64_t>(row.Number(2)),
                                 static_cast<uint64_t>(row.Number(3)), row.Number(4)};
                      }));
    if (entry && entry->expires <= now) {
      GRUVE_RETURN_IF_ERROR(Remove(*entry));
      entry.reset();
    }
    if (operation.kind == Kind::kTake) return Take(operation, entry, now);

    const bool is_own = entry && entry->epoch == operation.epoch;
    const bool passes_tombstones = operation.kind == Kind::kCreate || operation.kind == Kind::kLook;
    const bool is_allowed = !entry || is_own || (passes_tombstones && entry->ending != kNone);
    operation.outcome = is_allowed ? Outcome::kDone : Outcome::kRefused;
    if (operation.kind == Kind::kErase && is_own) return Remove(*entry);
    if (!is_allowed || !operation.writes() || (is_own && operation.serial <= entry->serial)) {
      return absl::OkStatus();
    }
    return Write(operation, entry, now);
  }

  absl::Status Write(const StoreOperation& operation, const std::optional<Entry>& entry,
                     int64_t now) {
    const int64_t ending = operation.kind == Kind::kClose    ? kClosed
                           : operation.kind == Kind::kExpire ? kExpired
                                                             : kNone;
    const auto serial = static_cast<int64_t>(operation.serial);
    const int64_t expires = now + operation.lifetime.count();
    if (entry && entry->ending == kNone && ending == kNone) {
      return database_.Run(
          "UPDATE sessions SET serial = ?, expires = ?, record = ? WHERE rowid = ?",
          {serial, expires, operation.record, entry->row});
    }
    if (entry) GRUVE_RETURN_IF_ERROR(Remove(*entry));
    return database_.Run("INSERT INTO sessions VALUES (?, ?, ?, ?, ?, ?)",
                         {operation.key, ending, static_cast<int64_t>(operation.epoch), serial,
                          expires, operation.record});
  }

  absl::Status Take(StoreOperation& operation, const std::optional<Entry>& entry, int64_t now) {
    operation.outcome = !entry                                 ? Outcome::kMissing
                        : entry->epoch == operation.held_epoch ? Outcome::kHeld
                        : entry->ending == kClosed             ? Outcome::kClosed
                        : entry->ending == kExpired            ? Outcome::kExpired
                                                               : Outcome::kDone;
    if (!entry || operation.outcome == Outcome::kHeld) return absl::OkStatus();
    operation.lifetime = std::chrono::milliseconds(entry->expires - now);
    GRUVE_RETURN_IF_ERROR(
        database_.Run("SELECT record FROM sessions WHERE rowid = ?", {entry->row},
                      [&](SqliteDatabase::Row row) { operation.record = row.Bytes(0); }));
    return database_.Run("UPDATE sessions SET epoch = ?, serial = 0 WHERE rowid = ?",
                         {static_cast<int64_t>(operation.epoch), entry->row});
  }

  const WallClock clock_;
  // It outlasts the connection.
  FolderLock lock_;
  SqliteDatabase database_;
  // The last row that Tidy has looked at.
  int64_t tidied_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<StateStore>> OpenSqliteStore(const std::filesystem::path& folder,
                                                            WallClock clock) {
  auto store = std::make_unique<SqliteStore>(std::move(clock));
  GRUVE_RETURN_IF_ERROR(Within("state folder " + Quoted(folder.string()), store->Open(folder)));
  return store;
}

}  // namespace gruve
