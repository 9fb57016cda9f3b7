#include "gruve/api/common/handlers.h"

#include "gruve/proto/convert.h"

namespace gruve {

absl::Status ReserveOutput(const std::string& name, int64_t bytes, int64_t& reply_bytes,
                           Caller& call) {
  // Leaves room for the rest of the reply, so that a step that has run can always be answered.
  constexpr int64_t kMaxOutputBytes = kMaxMessageBytes - (32 << 20);
  reply_bytes += bytes;
  if (reply_bytes > kMaxOutputBytes) {
    return TooLarge("with ", Quoted(name), " the outputs take ", reply_bytes,
                    " bytes, above the limit of ", kMaxOutputBytes, " for one reply");
  }
  return call.Reserve(bytes);
}

}  // namespace gruve
