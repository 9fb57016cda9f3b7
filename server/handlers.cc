#include "gruve/server/handlers.h"

#include "gruve/proto/convert.h"

namespace gruve {

absl::Status CheckSessionCount(int count) {
  if (count <= kMaxSessionsInMessage) return absl::OkStatus();
  return TooLarge("the request names ", count, " sessions, above the limit of ",
                  kMaxSessionsInMessage);
}

const google::protobuf::MethodDescriptor* GruveMethod(const std::string& name) {
  return v1::Tensor::descriptor()->file()->FindServiceByName("Gruve")->FindMethodByName(name);
}

absl::Status ReserveOutput(const std::string& name, int64_t bytes, int64_t& reply_bytes,
                           Call& call) {
  // Leaves room for the rest of the reply, so that a step that has run can always be answered.
  constexpr int64_t kMaxOutputBytes = kMaxMessageBytes - (32 << 20);
  reply_bytes += bytes;
  if (reply_bytes > kMaxOutputBytes) {
    return TooLarge("with ", Quoted(name), " the outputs take ", reply_bytes,
                    " bytes, above the limit of ", kMaxOutputBytes, " for one reply");
  }
  return call.Reserve(bytes);
}

absl::StatusOr<Tensor> AddReplyTensor(const std::string& name, DataType type, const Shape& shape,
                                      TensorMessages& outputs, int64_t& reply_bytes, Call& call) {
  GRUVE_ASSIGN_OR_RETURN(const Dims dims, Dims::Packed(shape));
  GRUVE_RETURN_IF_ERROR(
      ReserveOutput(name, dims.element_count() * ElementBytes(type), reply_bytes, call));
  return AllocateInProto(name, type, shape, *outputs.Add());
}

void FillRowError(int row, const absl::Status& status, v1::RowError& error) {
  error.set_row(row);
  error.set_code(static_cast<int>(status.code()));
  error.set_message(std::string(status.message()));
  error.set_reason(ReasonOf(status));
}

}  // namespace gruve
