// Makes gRPC's connections take turns. Left to itself, gRPC reads one socket until it is empty, and
// a fast sender never lets that happen.

#ifndef GRUVE_TRANSPORT_GRPC_READ_TURNS_H_
#define GRUVE_TRANSPORT_GRPC_READ_TURNS_H_

#include <sys/socket.h>

#include <cstdint>
#include <functional>
#include <vector>

namespace gruve {

// While it exists, a socket from which its thread has read about `max_bytes` in a row seems empty
// to that thread, until Resume. Only that thread may use or destroy it, and must call recvmsg only
// through gRPC.
class ReadTurns {
 public:
  // `request_resume` is called inside gRPC, and must cause a later call of Resume.
  ReadTurns(int64_t max_bytes, std::function<void()> request_resume);
  ReadTurns(const ReadTurns&) = delete;
  ReadTurns& operator=(const ReadTurns&) = delete;
  ~ReadTurns();

  void set_max_bytes(int64_t max_bytes) { max_bytes_ = max_bytes; }
  // Puts the sockets whose turns have ended at the end of their poller's ready list.
  void Resume();
  // Does the work of recvmsg for this thread.
  ssize_t Receive(int socket, msghdr& message, int flags);

 private:
  int64_t max_bytes_;
  const std::function<void()> request_resume_;
  int socket_ = -1;
  int64_t bytes_ = 0;
  std::vector<int> paused_sockets_;
};

}  // namespace gruve

#endif  // GRUVE_TRANSPORT_GRPC_READ_TURNS_H_
