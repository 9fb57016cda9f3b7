// The escapes of a URL, such as %20.

#ifndef GRUVE_BASE_PERCENT_ENCODING_H_
#define GRUVE_BASE_PERCENT_ENCODING_H_

#include <string>
#include <string_view>

namespace gruve {

struct PercentDecoded {
  explicit PercentDecoded(std::string_view encoded);

  std::string text;
  // Whether a % without two hexadecimal digits was found. It stays in `text`.
  bool has_stray_percent = false;
};

}  // namespace gruve

#endif  // GRUVE_BASE_PERCENT_ENCODING_H_
