#include "gruve/api/common/web_call.h"

#include "gruve/base/error_reasons.h"
#include "gruve/json/message_json.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

const std::string& FindOrEmpty(const TextsByName& texts, std::string_view name) {
  static const std::string& empty = *new std::string;
  const auto found = texts.find(name);
  return found != texts.end() ? found->second : empty;
}

// Only a fault of the server gets a status from 500 up, since proxies retry and alert on those.
int HttpStatusOf(const absl::Status& status) {
  switch (status.code()) {
    case absl::StatusCode::kUnauthenticated:
      return 401;
    case absl::StatusCode::kPermissionDenied:
      return 403;
    case absl::StatusCode::kNotFound:
      return 404;
    case absl::StatusCode::kDeadlineExceeded:
      return 408;
    case absl::StatusCode::kAborted:
    case absl::StatusCode::kAlreadyExists:
    case absl::StatusCode::kFailedPrecondition:
    case absl::StatusCode::kOutOfRange:
      return 409;
    case absl::StatusCode::kDataLoss:
      return 410;
    case absl::StatusCode::kResourceExhausted:
      return ReasonOf(status) == kReasonOverloaded ? 429 : 413;
    case absl::StatusCode::kInternal:
    case absl::StatusCode::kUnknown:
      return 500;
    case absl::StatusCode::kUnavailable:
      return 503;
    default:
      return 400;
  }
}

}  // namespace

const std::string& WebTarget::InPath(std::string_view name) const {
  return FindOrEmpty(path, name);
}

const std::string& WebTarget::InQuery(std::string_view name) const {
  return FindOrEmpty(query, name);
}

WebResponse WebResponse::Error(const absl::Status& status, int http_status) {
  WebResponse response = {.http_status = http_status != 0 ? http_status : HttpStatusOf(status),
                          .code = status.code()};
  const std::string reason = ReasonOf(status);
  response.body = absl::StrCat(R"({"error":)", TextToJson(std::string(status.message())),
                               R"(,"code":")", absl::StatusCodeToString(status.code()), "\"",
                               reason.empty() ? "" : R"(,"reason":)" + TextToJson(reason), "}\n");
  if (response.http_status == 401) response.headers["WWW-Authenticate"] = "Bearer";
  if (response.http_status == 429) response.headers["Retry-After"] = "1";
  return response;
}

}  // namespace gruve
