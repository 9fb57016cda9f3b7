// The server's log: one line per event, on stderr. Thread-safe. Never log tensor data or secrets,
// and do not log individual requests.

#ifndef GRUVE_LOG_LOG_H_
#define GRUVE_LOG_LOG_H_

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <variant>

namespace gruve {

enum class LogFormat : uint8_t { kPlain, kJson };

// The format is plain until this is called.
void SetLogFormat(LogFormat format);

// A key and value for JSON lines. Plain lines omit fields, so the message must make sense alone.
// The value may be any bytes, and is borrowed.
struct LogField {
  LogField(const char* key, std::string_view text) : key(key), value(text) {}
  LogField(const char* key, double number) : key(key), value(number) {}
  template <std::integral Integer>
  LogField(const char* key, Integer number) : key(key), value(static_cast<int64_t>(number)) {}

  const char* key;
  std::variant<std::string_view, int64_t, double> value;
};
using LogFields = std::initializer_list<LogField>;

// Pass text from users through Quoted first. Control characters are escaped, so a message stays on
// one line.
void LogInfo(std::string_view message, LogFields fields = {});
// A warning is for something that an operator should check, although requests are still served.
void LogWarning(std::string_view message, LogFields fields = {});
void LogError(std::string_view message, LogFields fields = {});

}  // namespace gruve

#endif  // GRUVE_LOG_LOG_H_
