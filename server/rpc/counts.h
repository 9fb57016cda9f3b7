#ifndef GRUVE_RPC_COUNTS_H_
#define GRUVE_RPC_COUNTS_H_

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace gruve {

inline constexpr int kStatusCodeCount = 17;

// What a server has done so far, and what it holds at one moment.
struct RpcCounts {
  struct OfMethod {
    // Such as "gruve.v1.Gruve" and "Infer".
    std::string service;
    std::string method;
    // Requests that were answered, by status code. Each message of a stream is one, and so is a
    // stream that was refused.
    std::array<int64_t, kStatusCodeCount> answers{};
  };

  std::vector<OfMethod> methods;
  int64_t refused_connections = 0;

  int64_t connections = 0;
  int64_t streams = 0;
  int64_t queued_bytes = 0;
  int64_t max_queued_bytes = 0;
};

}  // namespace gruve

#endif  // GRUVE_RPC_COUNTS_H_
