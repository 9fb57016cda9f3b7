// A thin wrapper around SQLite's C API.

#ifndef GRUVE_STORE_SQLITE_DATABASE_H_
#define GRUVE_STORE_SQLITE_DATABASE_H_

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <variant>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

struct sqlite3;
struct sqlite3_stmt;

namespace gruve {

// A connection that caches its prepared statements. Not thread-safe. Its methods return
// RESOURCE_EXHAUSTED if the volume is full, and UNAVAILABLE for any other failure.
class SqliteDatabase {
 public:
  // Text is bound as a blob, so it may hold any bytes, and sorts by them.
  using Argument = std::variant<int64_t, std::string_view>;

  struct Row {
    int64_t Number(int column) const;
    // The view is valid until the next row is read.
    std::string_view Bytes(int column) const;

    sqlite3_stmt* statement;
  };

  SqliteDatabase() = default;
  SqliteDatabase(const SqliteDatabase&) = delete;
  SqliteDatabase& operator=(const SqliteDatabase&) = delete;
  ~SqliteDatabase();

  absl::Status Open(const std::string& path);
  // Runs any number of statements.
  absl::Status RunScript(const char* sql);
  // Runs one statement, and calls `visit` on each row of its result. `sql` must be a string
  // literal, because the cache is keyed by its address.
  absl::Status Run(const char* sql, std::initializer_list<Argument> arguments,
                   absl::FunctionRef<void(Row)> visit);
  absl::Status Run(const char* sql, std::initializer_list<Argument> arguments = {}) {
    return Run(sql, arguments, [](Row) {});
  }
  // Returns the first column of the last row, or 0 if there is no row.
  absl::StatusOr<int64_t> Number(const char* sql, std::initializer_list<Argument> arguments = {});

 private:
  absl::Status LastError() const;

  sqlite3* connection_ = nullptr;
  absl::flat_hash_map<const void*, sqlite3_stmt*> statements_;
};

}  // namespace gruve

#endif  // GRUVE_STORE_SQLITE_DATABASE_H_
