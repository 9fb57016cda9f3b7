#ifndef GRUVE_TESTS_SERVER_RAW_CLIENT_H_
#define GRUVE_TESTS_SERVER_RAW_CLIENT_H_

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"

namespace gruve {

struct RawOptions {
  // In PEM. With the first, it uses TLS.
  std::string authority;
  std::string certificate;
  std::string key;
  std::map<std::string, std::string> headers;
  // 0 for none.
  int deadline_milliseconds = 0;
};

// One call of any kind on a stock gRPC channel, in bytes, so that it can send what gruve's own
// client never would. Each has a connection of its own.
class RawCall {
 public:
  // `method` is such as "/gruve.v1.Gruve/Infer".
  RawCall(const std::string& address, const std::string& method, const RawOptions& options = {});
  ~RawCall();

  // False if the message was not taken within `milliseconds`; no more may then be written.
  bool Write(const std::string& bytes, int milliseconds = 60'000);
  void EndWrites();
  // Empty once the server has sent all.
  std::optional<std::string> Read();
  void Cancel();
  absl::Status Finish();
  // After Finish. Empty if the server sent no such trailer.
  std::string Trailer(const std::string& name) const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

absl::StatusOr<std::string> RawUnary(const std::string& address, const std::string& method,
                                     const std::string& request, const RawOptions& options = {});

}  // namespace gruve

#endif  // GRUVE_TESTS_SERVER_RAW_CLIENT_H_
