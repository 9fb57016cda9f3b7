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

// A connection to SQLite that keeps its statements prepared. For one thread at a time. An error is
// RESOURCE_EXHAUSTED if the volume is full, and otherwise UNAVAILABLE.
class SqliteDatabase {
 public:
  // Text is bound as a blob, so it may hold any bytes, and sorts by them.
  using Argument = std::variant<int64_t, std::string_view>;

  struct Row {
    int64_t Number(int column) const;
    // Until the next row.
    std::string_view Bytes(int column) const;

    sqlite3_stmt* statement;
  };

  SqliteDatabase() = default;
  SqliteDatabase(const SqliteDatabase&) = delete;
  SqliteDatabase& operator=(const SqliteDatabase&) = delete;
  ~SqliteDatabase();

  absl::Status Open(const std::string& path);
  // Any number of statements.
  absl::Status RunScript(const char* sql);
  // One statement, which must be a literal, since it is known by its address.
  absl::Status Run(const char* sql, std::initializer_list<Argument> arguments,
                   absl::FunctionRef<void(Row)> visit);
  absl::Status Run(const char* sql, std::initializer_list<Argument> arguments = {}) {
    return Run(sql, arguments, [](Row) {});
  }
  // The first column of the last row, or 0.
  absl::StatusOr<int64_t> Number(const char* sql, std::initializer_list<Argument> arguments = {});

 private:
  absl::Status LastError() const;

  sqlite3* connection_ = nullptr;
  absl::flat_hash_map<const void*, sqlite3_stmt*> statements_;
};

}  // namespace gruve

#endif  // GRUVE_STORE_SQLITE_DATABASE_H_
