#ifndef GRUVE_TESTS_FUZZ_SERVICE_SERVICE_H_
#define GRUVE_TESTS_FUZZ_SERVICE_SERVICE_H_

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "gruve/api/common/handlers.h"
#include "gruve/repository/repository.h"
#include "gruve/testing/paths.h"
#include "script.h"

namespace gruve {

// The server's real methods over a few small models, which outlast the scripts.
class FuzzedService {
 public:
  // With implicit state, explicit state, and a convolution's history.
  static constexpr const char* kStreamingModels[] = {"digits", "six", "signal"};
  // It takes integers, and does not stream.
  static constexpr const char* kWholeModel = "text";

  static FuzzedService& Get();
  // Prints how often each method succeeded, which shows whether the search gets past the checks.
  ~FuzzedService();

  // Undoes whatever a script has loaded or unloaded.
  void Reload();
  // Drops what the methods remember of a script's sequences.
  void RenewMethods();
  // Makes the methods use this table, until it is given another.
  void UseSessions(SessionTable& table) { backend_->sessions.table = &table; }

  const Repository& models() const { return *models_; }
  const Backend& backend() const { return *backend_; }
  const std::vector<Method>& methods() const { return methods_; }
  uint8_t IndexOf(std::string_view method) const;
  const Method& MethodOf(const ScriptedRequest& request) const {
    return methods_[request.method % methods_.size()];
  }
  void CountSuccess(const Method& method) { ++successes_[&method - methods_.data()]; }

 private:
  FuzzedService();

  TempDir folder_;
  std::optional<Repository> models_;
  std::optional<Backend> backend_;
  std::vector<Method> methods_;
  std::vector<int64_t> successes_;
};

std::unique_ptr<google::protobuf::Message> NewMessage(const google::protobuf::Descriptor* type);

}  // namespace gruve

#endif  // GRUVE_TESTS_FUZZ_SERVICE_SERVICE_H_
