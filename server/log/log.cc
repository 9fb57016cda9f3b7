#include "gruve/log/log.h"

#include <atomic>
#include <cstdio>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "gruve/io/text.h"
#include "gruve/tensor/status.h"
#include "nlohmann/json.hpp"

namespace gruve {
namespace {

std::atomic<LogFormat> log_format = LogFormat::kPlain;

std::string JsonLine(const std::string& time, const char* level, std::string_view message,
                     LogFields fields) {
  nlohmann::ordered_json line = {{"time", time}, {"level", level}, {"message", message}};
  for (const LogField& field : fields) {
    std::visit([&](auto value) { line.emplace(field.key, value); }, field.value);
  }
  return line.dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace);
}

std::string PlainLine(const std::string& time, std::string_view level, std::string_view message) {
  std::string line = time + " ";
  if (level != "info") absl::StrAppend(&line, Piece(level), ": ");
  return line + Printable(message);
}

void WriteLine(const char* level, std::string_view message, LogFields fields) {
  const std::string time =
      absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::Now(), absl::UTCTimeZone());
  std::string line = log_format == LogFormat::kJson ? JsonLine(time, level, message, fields)
                                                    : PlainLine(time, level, message);
  line += '\n';
  std::fwrite(line.data(), 1, line.size(), stderr);
}

}  // namespace

void SetLogFormat(LogFormat format) { log_format = format; }

void LogInfo(std::string_view message, LogFields fields) { WriteLine("info", message, fields); }

void LogWarning(std::string_view message, LogFields fields) {
  WriteLine("warning", message, fields);
}

void LogError(std::string_view message, LogFields fields) { WriteLine("error", message, fields); }

}  // namespace gruve
