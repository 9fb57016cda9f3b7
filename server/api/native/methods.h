// The native API: the services gruve.v1.Gruve and grpc.health.v1.Health.

#ifndef GRUVE_API_NATIVE_METHODS_H_
#define GRUVE_API_NATIVE_METHODS_H_

#include <functional>
#include <vector>

#include "gruve/api/common/handlers.h"
#include "gruve/proto/convert.h"

namespace gruve {

void AddNativeMethods(const Backend& backend, std::vector<Method>& methods);

// The rest is shared among the files of this folder.

void AddSessionMethods(const Backend& backend, std::vector<Method>& methods);
void AddStepMethods(const Backend& backend, std::vector<Method>& methods);
void AddHealthMethods(std::vector<Method>& methods);
Method StatusMethod(const Backend& backend);

const google::protobuf::MethodDescriptor* GruveMethod(const std::string& name);

inline constexpr int kMaxSessionsInMessage = 1 << 16;
absl::Status CheckSessionCount(int count);

// Adds an output to `outputs`, within the limits on a reply, and returns its zeroed memory.
absl::StatusOr<Tensor> AddReplyTensor(const std::string& name, DataType type, const Shape& shape,
                                      TensorMessages& outputs, int64_t& reply_bytes, Call& call);
void FillRowError(int row, const absl::Status& status, v1::RowError& error);

// `stream_id` is 0 for a unary call. `done` is called before this returns, or later on any thread.
void OpenRequestedSessions(
    const v1::OpenSessionsRequest& request, Owner owner, uint64_t stream_id,
    const Repository& models, SessionContext& context,
    const std::function<void(absl::StatusOr<v1::OpenSessionsResponse>)>& done);

}  // namespace gruve

#endif  // GRUVE_API_NATIVE_METHODS_H_
