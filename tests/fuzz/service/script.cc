#include "script.h"

#include <algorithm>

namespace gruve {

Script ReadScript(std::string_view bytes) {
  constexpr size_t kMaxRequests = 32;
  Script script;
  while (bytes.size() >= 4 && script.size() < kMaxRequests) {
    const auto* head = reinterpret_cast<const uint8_t*>(bytes.data());
    const std::string_view message = bytes.substr(4, head[2] | head[3] << 8);
    script.push_back({head[0], head[1], std::string(message)});
    bytes.remove_prefix(4 + message.size());
  }
  return script;
}

std::string WriteScript(const Script& script) {
  std::string bytes;
  for (const auto& [method, flags, message] : script) {
    const size_t size = std::min<size_t>(message.size(), 0xffff);
    bytes += {static_cast<char>(method), static_cast<char>(flags), static_cast<char>(size),
              static_cast<char>(size >> 8)};
    bytes.append(message, 0, size);
  }
  return bytes;
}

}  // namespace gruve
