// gRPC has no setting for this, but it returns to its poller when a socket is empty. So this file
// defines recvmsg, which the dynamic linker then prefers to the C library's, and reports an empty
// socket at the end of a turn. The poller is edge-triggered, so the socket is then registered
// again, which puts it at the end of the ready list. To know how it was registered, this file also
// defines epoll_ctl.

#include "gruve/transport/grpc/read_turns.h"

#include <dlfcn.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <unordered_map>

#include "gruve/base/mutex.h"

namespace gruve {
namespace {

template <typename Function>
Function* LibraryFunction(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

// The latest registration of each descriptor with an epoll instance. Thread-safe.
class PollRegistrations {
 public:
  // It is never destroyed, since gRPC's threads can outlast main.
  static PollRegistrations& Get() {
    static auto& registrations = *new PollRegistrations;
    return registrations;
  }

  int Control(int poller, int operation, int descriptor, epoll_event* event) {
    if (operation != EPOLL_CTL_DEL) {
      const MutexLock lock(mutex_);
      by_descriptor_[descriptor] = {poller, *event};
    }
    return control_(poller, operation, descriptor, event);
  }

  // Makes the poller report the descriptor again if it is ready. Returns false if it has no poller.
  bool Renew(int descriptor) {
    MutexLock lock(mutex_);
    Registration found = by_descriptor_[descriptor];
    lock.Unlock();
    return control_(found.poller, EPOLL_CTL_MOD, descriptor, &found.event) == 0;
  }

 private:
  struct Registration {
    int poller = -1;
    epoll_event event = {};
  };

  decltype(epoll_ctl)* const control_ = LibraryFunction<decltype(epoll_ctl)>("epoll_ctl");
  Mutex mutex_;
  std::unordered_map<int, Registration> by_descriptor_ ABSL_GUARDED_BY(mutex_);
};

struct ReadTurn {
  int socket = -1;
  ssize_t bytes = 0;
  int empty_reports = 0;
};

// gRPC offers megabytes to one read, in buffers of at most 64 KiB.
size_t CountBuffersOfTurn(const msghdr& message) {
  size_t count = 0;
  for (size_t bytes = 0; count < message.msg_iovlen && bytes < kBytesAReadTurn; ++count) {
    bytes += message.msg_iov[count].iov_len;
  }
  return count;
}

thread_local bool takes_read_turns = false;
thread_local ReadTurn read_turn;

}  // namespace

void TakeReadTurnsOnThisThread() { takes_read_turns = true; }

}  // namespace gruve

int epoll_ctl(int poller, int operation, int descriptor, epoll_event* event) noexcept {
  return gruve::PollRegistrations::Get().Control(poller, operation, descriptor, event);
}

ssize_t recvmsg(int socket, msghdr* message, int flags) {
  static auto* const receive = gruve::LibraryFunction<decltype(recvmsg)>("recvmsg");
  if (!gruve::takes_read_turns) return receive(socket, message, flags);
  gruve::ReadTurn& turn = gruve::read_turn;
  // gRPC ignores a report that comes while it fills one buffer, so a turn ends with two.
  if (turn.socket != socket || turn.empty_reports == 2) turn = {socket};
  if (turn.bytes >= gruve::kBytesAReadTurn && gruve::PollRegistrations::Get().Renew(socket)) {
    ++turn.empty_reports;
    errno = EAGAIN;
    return -1;
  }
  const size_t offered = std::exchange(message->msg_iovlen, gruve::CountBuffersOfTurn(*message));
  const ssize_t received = receive(socket, message, flags);
  message->msg_iovlen = offered;
  turn.bytes += std::max<ssize_t>(received, 0);
  return received;
}
