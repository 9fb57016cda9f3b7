#ifndef GRUVE_RPC_RPC_SERVER_H_
#define GRUVE_RPC_RPC_SERVER_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/access/options.h"
#include "gruve/rpc/call.h"
#include "gruve/rpc/counts.h"
#include "gruve/session/scheduler.h"

namespace gruve {

// Serves methods over gRPC, with reflection. Each thread has a completion queue, and itself runs
// the work that its requests bring, so a step crosses no other thread.
class RpcServer {
 public:
  struct Options {
    std::string address;
    int threads = 1;
    // The requests and replies that may be under way at once. 0 takes a quarter of the container's
    // memory limit, and at most 2 GiB.
    int64_t max_queued_bytes = 0;
    int max_connections = 10'000;
    // Streams and unary calls that are open at once, over all connections.
    int max_streams = 20'000;
    AccessOptions access;
  };

  // `sessions` and `bulk` must outlive it.
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(const Options& options,
                                                          std::vector<Method> methods,
                                                          SessionTable& sessions, BulkPool& bulk);
  // Stops it, if need be.
  virtual ~RpcServer() = default;

  // These are safe from any thread, also after Stop.
  virtual int port() const = 0;
  virtual bool ready() const = 0;
  virtual RpcCounts Counts() = 0;
  // What is unwise in the options, for the log.
  virtual std::vector<std::string> Warnings() const = 0;

  // The rest is for one thread.

  // Reads the token files again, and logs what has changed. Call it about once a second.
  virtual void RefreshTokens() = 0;
  // Tells probes that it is not ready, and serves on.
  virtual void BeginDrain() = 0;
  // Takes no more, answers what it has accepted, and ends the streams. It returns once every call
  // has been answered, so whatever answers them must still be running.
  virtual void Stop() = 0;
};

}  // namespace gruve

#endif  // GRUVE_RPC_RPC_SERVER_H_
