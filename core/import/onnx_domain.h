// The two spellings of the domain of ONNX's standard operators.

#ifndef GRUVE_IMPORT_ONNX_DOMAIN_H_
#define GRUVE_IMPORT_ONNX_DOMAIN_H_

#include <string_view>

namespace gruve {

inline bool IsStandardDomain(std::string_view domain) {
  return domain.empty() || domain == "ai.onnx";
}

}  // namespace gruve

#endif  // GRUVE_IMPORT_ONNX_DOMAIN_H_
