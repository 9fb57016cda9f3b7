// Converts the bodies of the REST protocol's infer, with Triton's binary extension, to and from the
// messages of its gRPC form. Safe on untrusted input.

#ifndef GRUVE_API_WEB_REST_INFER_H_
#define GRUVE_API_WEB_REST_INFER_H_

#include <map>
#include <string>
#include <string_view>

#include "gruve/api/common/web_call.h"
#include "inference/inference.pb.h"

namespace gruve::web {

// The header that gives the length of a body's JSON, if binary data follows that.
inline constexpr char kJsonLengthHeader[] = "inference-header-content-length";

// Which outputs a request wants as binary data.
struct BinaryOutputs {
  bool Has(const std::string& output) const;

  bool by_default = false;
  std::map<std::string, bool> by_name;
};

// Fills all of `request` but the model's name and version. It reserves its memory from `caller`.
absl::StatusOr<BinaryOutputs> ParseInferBody(std::string_view body, Caller& caller,
                                             inference::ModelInferRequest& request);

WebResponse InferResponseToWeb(const inference::ModelInferResponse& response,
                               const BinaryOutputs& binary);

}  // namespace gruve::web

#endif  // GRUVE_API_WEB_REST_INFER_H_
