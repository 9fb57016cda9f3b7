#include "gruve/store/sqlite_store.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <optional>
#include <system_error>

#include "gruve/store/sqlite_database.h"
#include "gruve/store/sqlite_space.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// These are the bytes of "GRVS".
constexpr int64_t kSqliteApplicationId = 0x47525653;

// A 32 MiB write-ahead log absorbs several writes of a page before it is copied to the file.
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

// The first release's files lack these tables, and get them when they are opened. The lifetimes are
// apart from the archives, since SQLite would write all of a row again to renew it.
constexpr char kSqliteArchiveSchema[] = R"(
  CREATE TABLE IF NOT EXISTS archives (key BLOB NOT NULL UNIQUE, bytes BLOB NOT NULL);
  CREATE TABLE IF NOT EXISTS archive_lifetimes (key BLOB NOT NULL UNIQUE, expires INTEGER NOT NULL);
  CREATE TRIGGER IF NOT EXISTS archive_expired AFTER DELETE ON archive_lifetimes
    BEGIN DELETE FROM archives WHERE key = old.key; END;
)";

// Returns the most that changing one row can add to the log and the database: its bytes in each,
// and the pages of the table and the index that lead to it.
int64_t SpaceForRow(size_t bytes) { return 2 * static_cast<int64_t>(bytes) + 4 * kSqlitePageBytes; }

// Returns the key to which a tombstone is moved when a new record replaces it. No session's key
// starts with this byte.
std::string KeyOfReplaced(const std::string& key) { return "\xff" + key; }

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
    file_ = std::filesystem::absolute(folder, error) / "sessions.db";
    GRUVE_RETURN_IF_ERROR(database_.Open(file_));
    GRUVE_ASSIGN_OR_RETURN(const int64_t tables,
                           database_.Number("SELECT count(*) FROM sqlite_master"));
    GRUVE_ASSIGN_OR_RETURN(const int64_t application, database_.Number("PRAGMA application_id"));
    GRUVE_ASSIGN_OR_RETURN(const int64_t version, database_.Number("PRAGMA user_version"));
    if (tables > 0 && application != kSqliteApplicationId) {
      return Invalid("its sessions.db is another program's");
    }
    if (tables > 0 && version != 1) return Unsupported("it has version ", version, ", expected 1");
    GRUVE_RETURN_IF_ERROR(database_.RunScript(kSqliteSettings));
    if (tables == 0) GRUVE_RETURN_IF_ERROR(database_.RunScript(kSqliteSchema));
    return database_.RunScript(kSqliteArchiveSchema);
  }

  bool is_shared() const override { return false; }

  // This is one transaction, unless the volume is too full for the log of so many changes.
  absl::Status Apply(std::span<StoreOperation> operations) override {
    for (size_t max_count = operations.size(); !operations.empty();) {
      int64_t wanted = 0;
      for (const StoreOperation& each : operations) wanted += SpaceForRow(each.record.size());
      GRUVE_ASSIGN_OR_RETURN(SqliteSpace space, PrepareSqliteSpace(database_, file_, wanted));
      size_t count = std::min(operations.size(), max_count);
      while (count > 1 &&
             wanted / std::ssize(operations) * static_cast<int64_t>(count) > space.free) {
        count /= 2;
      }
      absl::Status status = InTransaction([&] {
        const int64_t now = Now();
        for (StoreOperation& operation : operations.first(count)) {
          GRUVE_RETURN_IF_ERROR(ApplyOne(operation, now, space));
        }
        return absl::OkStatus();
      });
      if (status.ok()) {
        operations = operations.subspan(count);
      } else if (absl::IsResourceExhausted(status) && count > 1) {
        // Taking over a record rewrites it, and its size was not known in advance.
        max_count = count / 2;
      } else {
        return status;
      }
    }
    return absl::OkStatus();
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

  absl::StatusOr<int64_t> CountRecords(const std::string& prefix) override {
    return database_.Number(
        "SELECT count(*) FROM sessions WHERE key > ? AND key < ? AND ending = 0",
        {prefix, EndOfPrefix(prefix)});
  }

  absl::StatusOr<Space> MeasureSpace() override {
    GRUVE_ASSIGN_OR_RETURN(const SqliteSpace space, PrepareSqliteSpace(database_, file_, 0));
    GRUVE_ASSIGN_OR_RETURN(const int64_t pages, database_.Number("PRAGMA page_count"));
    GRUVE_ASSIGN_OR_RETURN(const int64_t unused, database_.Number("PRAGMA freelist_count"));
    return Space{(pages - unused) * kSqlitePageBytes, space.for_growth};
  }

  // Goes through the table in passes, a window at a time. Each call covers a fixed share of a pass,
  // so it keeps up with any rate of new rows. It goes further while it finds many to remove, and to
  // the end if a write has found no room.
  absl::StatusOr<int64_t> RemoveExpired() override {
    constexpr int64_t kMaxWindow = 4096;
    constexpr int64_t kCallsAPass = 16;
    constexpr int64_t kMaxExtraRows = 16 * kMaxWindow;
    GRUVE_ASSIGN_OR_RETURN(const SqliteSpace space,
                           PrepareSqliteSpace(database_, file_, SpaceForRow(0)));
    GRUVE_RETURN_IF_ERROR(
        database_.Run("DELETE FROM archive_lifetimes WHERE expires <= ?", {Now()}));
    const bool was_full = std::exchange(was_full_, false);
    if (was_full || last_checked_ >= pass_end_) {
      last_checked_ = 0;
      GRUVE_ASSIGN_OR_RETURN(pass_end_, database_.Number("SELECT max(rowid) FROM sessions"));
      GRUVE_ASSIGN_OR_RETURN(pass_rows_, database_.Number("SELECT count(*) FROM sessions"));
    }
    const int64_t window = std::clamp<int64_t>(space.free / SpaceForRow(0), 1, kMaxWindow);
    const int64_t share = was_full ? pass_rows_ : std::max(pass_rows_ / kCallsAPass, kMaxWindow);
    for (int64_t rows = window; last_checked_ < pass_end_; rows += window) {
      GRUVE_ASSIGN_OR_RETURN(const int64_t removed, RemoveExpiredInWindow(window));
      if (rows >= share + (4 * removed >= window ? kMaxExtraRows : 0)) break;
    }
    return database_.Number("SELECT records FROM totals");
  }

  absl::StatusOr<bool> RenewArchive(const std::string& key,
                                    std::chrono::milliseconds lifetime) override {
    GRUVE_RETURN_IF_ERROR(PrepareSqliteSpace(database_, file_, SpaceForRow(0)).status());
    GRUVE_RETURN_IF_ERROR(
        database_.Run("UPDATE archive_lifetimes SET expires = max(expires, ?) WHERE key = ?",
                      {Now() + lifetime.count(), key}));
    return database_.Number("SELECT changes()");
  }

  absl::StatusOr<bool> PutArchive(const std::string& key, std::string_view bytes,
                                  std::chrono::milliseconds lifetime) override {
    const int64_t wanted = SpaceForRow(bytes.size());
    GRUVE_ASSIGN_OR_RETURN(const SqliteSpace space, PrepareSqliteSpace(database_, file_, wanted));
    if (wanted > space.free || std::ssize(bytes) > space.for_growth) return false;
    GRUVE_RETURN_IF_ERROR(InTransaction([&] {
      GRUVE_RETURN_IF_ERROR(
          database_.Run("INSERT OR REPLACE INTO archives VALUES (?, ?)", {key, bytes}));
      return database_.Run(
          "INSERT INTO archive_lifetimes VALUES (?1, ?2) "
          "ON CONFLICT (key) DO UPDATE SET expires = max(expires, ?2)",
          {key, Now() + lifetime.count()});
    }));
    return true;
  }

  absl::StatusOr<std::optional<std::string>> ReadArchive(const std::string& key) override {
    std::optional<std::string> bytes;
    GRUVE_RETURN_IF_ERROR(database_.Run("SELECT bytes FROM archives WHERE key = ?", {key},
                                        [&](SqliteDatabase::Row row) { bytes = row.Bytes(0); }));
    return bytes;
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
    int64_t record_bytes;
  };

  // Returns the time in milliseconds since 1970.
  int64_t Now() const {
    return std::chrono::floor<std::chrono::milliseconds>(clock_().time_since_epoch()).count();
  }

  absl::Status Remove(const Entry& entry) {
    return database_.Run("DELETE FROM sessions WHERE rowid = ?", {entry.row});
  }

  absl::Status InTransaction(absl::FunctionRef<absl::Status()> change) {
    absl::Status status = database_.Run("BEGIN");
    if (status.ok()) status = change();
    if (status.ok()) status = database_.Run("COMMIT");
    if (status.ok()) return status;
    database_.Run("ROLLBACK").IgnoreError();
    // On a full volume, the log may hold the room that is needed.
    database_.Run("PRAGMA wal_checkpoint(TRUNCATE)").IgnoreError();
    return status;
  }

  // Removes the expired rows among the next `rows` of the pass, and returns their number.
  absl::StatusOr<int64_t> RemoveExpiredInWindow(int64_t rows) {
    GRUVE_ASSIGN_OR_RETURN(
        int64_t last,
        database_.Number(
            "SELECT rowid FROM sessions WHERE rowid > ? ORDER BY rowid LIMIT 1 OFFSET ?",
            {last_checked_, rows - 1}));
    if (last == 0) last = pass_end_;
    GRUVE_RETURN_IF_ERROR(PrepareSqliteSpace(database_, file_, rows * SpaceForRow(0)).status());
    GRUVE_RETURN_IF_ERROR(
        database_.Run("DELETE FROM sessions WHERE rowid > ? AND rowid <= ? AND expires <= ?",
                      {last_checked_, last, Now()}));
    last_checked_ = last;
    return database_.Number("SELECT changes()");
  }

  // SQLite loses no write that it has committed, so an operation's history is always whole.
  absl::Status ApplyOne(StoreOperation& operation, int64_t now, SqliteSpace& space) {
    std::optional<Entry> entry;
    GRUVE_RETURN_IF_ERROR(database_.Run(
        "SELECT rowid, ending, epoch, serial, expires, length(record) FROM sessions WHERE key = ?",
        {operation.key}, [&](SqliteDatabase::Row row) {
          entry = {row.Number(0),
                   row.Number(1),
                   static_cast<uint64_t>(row.Number(2)),
                   static_cast<uint64_t>(row.Number(3)),
                   row.Number(4),
                   row.Number(5)};
        }));
    if (entry && entry->expires <= now) {
      GRUVE_RETURN_IF_ERROR(Remove(*entry));
      entry.reset();
    }
    if (operation.reads_record()) return Read(operation, entry, now);

    const bool is_own = entry && entry->epoch == operation.epoch;
    const bool passes_tombstones =
        operation.kind == Kind::kCreate || operation.kind == Kind::kCheckAbsent;
    const bool is_allowed = !entry || is_own || (passes_tombstones && entry->ending != kNone);
    operation.outcome = is_allowed ? Outcome::kDone : Outcome::kRefused;
    if (operation.kind == Kind::kErase && is_own && entry->ending == kNone) {
      GRUVE_RETURN_IF_ERROR(Remove(*entry));
      return MoveTombstone(KeyOfReplaced(operation.key), operation.key);
    }
    if (!is_allowed || !operation.writes() || (is_own && operation.serial <= entry->serial)) {
      return absl::OkStatus();
    }
    if (operation.writes_record() && !TakeRoom(operation, entry, space)) {
      was_full_ = true;
      operation.outcome = Outcome::kFull;
      return absl::OkStatus();
    }
    if (operation.kind == Kind::kCreate && entry && entry->ending != kNone) {
      GRUVE_RETURN_IF_ERROR(MoveTombstone(operation.key, KeyOfReplaced(operation.key)));
      entry.reset();
    }
    return Write(operation, entry, now);
  }

  // Returns false if the record is larger than the one that it replaces, and there is no room.
  static bool TakeRoom(const StoreOperation& operation, const std::optional<Entry>& entry,
                       SqliteSpace& space) {
    constexpr int64_t kBytesBesideKeyAndRecord = 64;
    const int64_t growth =
        std::ssize(operation.record) -
        (entry ? entry->record_bytes : -2 * std::ssize(operation.key) - kBytesBesideKeyAndRecord);
    if (growth <= 0) return true;
    // Pages can be as little as half full.
    if (2 * growth > space.for_growth) return false;
    space.for_growth -= 2 * growth;
    return true;
  }

  absl::Status MoveTombstone(const std::string& from, const std::string& to) {
    return database_.Run("UPDATE OR REPLACE sessions SET key = ? WHERE key = ?", {to, from});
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

  absl::Status Read(StoreOperation& operation, const std::optional<Entry>& entry, int64_t now) {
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
    if (operation.kind == Kind::kRead && entry->ending == kNone) return absl::OkStatus();
    operation.epoch = (entry->epoch + operation.epoch) % StoreOperation::kEpochModulus;
    return database_.Run("UPDATE sessions SET epoch = ?, serial = 0 WHERE rowid = ?",
                         {static_cast<int64_t>(operation.epoch), entry->row});
  }

  const WallClock clock_;
  // Declared before the database, so that the lock is released after the database is closed.
  FolderLock lock_;
  SqliteDatabase database_;
  std::filesystem::path file_;
  // A write has found no room since RemoveExpired last ran.
  bool was_full_ = false;
  // RemoveExpired's pass: the last row that it has looked at, its last row, and how many rows it
  // began with.
  int64_t last_checked_ = 0;
  int64_t pass_end_ = 0;
  int64_t pass_rows_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<StateStore>> OpenSqliteStore(const std::filesystem::path& folder,
                                                            WallClock clock) {
  auto store = std::make_unique<SqliteStore>(std::move(clock));
  GRUVE_RETURN_IF_ERROR(Within("state folder " + Quoted(folder.string()), store->Open(folder)));
  return store;
}

}  // namespace gruve
