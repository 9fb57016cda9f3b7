#include "gruve/base/percent_encoding.h"

#include <charconv>
#include <cstdint>

namespace gruve {

PercentDecoded::PercentDecoded(std::string_view encoded) {
  while (!encoded.empty()) {
    const std::string_view digits = encoded.substr(1, 2);
    uint8_t byte = 0;
    const bool is_escape =
        encoded[0] == '%' && digits.size() == 2 &&
        std::from_chars(digits.begin(), digits.end(), byte, 16).ptr == digits.end();
    has_stray_percent |= encoded[0] == '%' && !is_escape;
    text += is_escape ? static_cast<char>(byte) : encoded[0];
    encoded.remove_prefix(is_escape ? 3 : 1);
  }
}

}  // namespace gruve
