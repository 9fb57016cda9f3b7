#include "gruve/store/sqlite_database.h"

#include <sqlite3.h>

#include "gruve/tensor/status.h"

namespace gruve {

int64_t SqliteDatabase::Row::Number(int column) const {
  return sqlite3_column_int64(statement, column);
}

std::string_view SqliteDatabase::Row::Bytes(int column) const {
  const auto* bytes = static_cast<const char*>(sqlite3_column_blob(statement, column));
  return {bytes, static_cast<size_t>(sqlite3_column_bytes(statement, column))};
}

SqliteDatabase::~SqliteDatabase() {
  for (const auto& [sql, statement] : statements_) sqlite3_finalize(statement);
  sqlite3_close(connection_);
}

absl::Status SqliteDatabase::LastError() const {
  const bool is_full = sqlite3_errcode(connection_) == SQLITE_FULL;
  return {is_full ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kUnavailable,
          sqlite3_errmsg(connection_)};
}

absl::Status SqliteDatabase::Open(const std::string& path) {
  constexpr int kFlags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX;
  if (sqlite3_open_v2(path.c_str(), &connection_, kFlags, nullptr) != SQLITE_OK) return LastError();
  return absl::OkStatus();
}

absl::Status SqliteDatabase::RunScript(const char* sql) {
  if (sqlite3_exec(connection_, sql, nullptr, nullptr, nullptr) != SQLITE_OK) return LastError();
  return absl::OkStatus();
}

absl::Status SqliteDatabase::Run(const char* sql, std::initializer_list<Argument> arguments,
                                 absl::FunctionRef<void(Row)> visit) {
  sqlite3_stmt*& statement = statements_[sql];
  if (statement == nullptr &&
      sqlite3_prepare_v2(connection_, sql, -1, &statement, nullptr) != SQLITE_OK) {
    return LastError();
  }
  int index = 0;
  for (const Argument& argument : arguments) {
    const auto* bytes = std::get_if<std::string_view>(&argument);
    const int bound =
        bytes == nullptr
            ? sqlite3_bind_int64(statement, ++index, std::get<int64_t>(argument))
            : sqlite3_bind_blob64(statement, ++index, bytes->empty() ? "" : bytes->data(),
                                  bytes->size(), SQLITE_STATIC);
    if (bound != SQLITE_OK) return LastError();
  }
  int result = SQLITE_ROW;
  while ((result = sqlite3_step(statement)) == SQLITE_ROW) visit({statement});
  absl::Status status = result == SQLITE_DONE ? absl::OkStatus() : LastError();
  sqlite3_reset(statement);
  return status;
}

absl::StatusOr<int64_t> SqliteDatabase::Number(const char* sql,
                                               std::initializer_list<Argument> arguments) {
  int64_t number = 0;
  GRUVE_RETURN_IF_ERROR(Run(sql, arguments, [&](Row row) { number = row.Number(0); }));
  return number;
}

}  // namespace gruve
