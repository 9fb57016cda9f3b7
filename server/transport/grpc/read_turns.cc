// gRPC has no setting for this, but it returns to its poller when a socket is empty. So this file
// defines recvmsg, which the dynamic linker then prefers to the C library's. The poller is
// edge-triggered, so it reports the unread bytes only if the socket is registered again. To know
// how it was registered, this file also defines epoll_ctl.

#include "gruve/transport/grpc/read_turns.h"

#include <dlfcn.h>
#include <sys/epoll.h>

#include <algorithm>
#include <cerrno>
#include <unordered_map>
#include <utility>

#include "gruve/base/mutex.h"

namespace gruve {
namespace {

template <typename Function>
Function* LibraryFunction(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

ssize_t LibraryRecvmsg(int socket, msghdr* message, int flags) {
  static auto* const kReceive = LibraryFunction<decltype(recvmsg)>("recvmsg");
  return kReceive(socket, message, flags);
}

// The latest registration of each descriptor with an epoll instance. Thread-safe. The mutex covers
// the system calls too, so that a descriptor that has been reused never gets its old registration.
class PollRegistrations {
 public:
  // It is never destroyed, since gRPC's threads can outlast main.
  static PollRegistrations& Get() {
    static auto& registrations = *new PollRegistrations;
    return registrations;
  }

  int Control(int poller, int operation, int descriptor, epoll_event* event) {
    const MutexLock lock(mutex_);
    if (operation != EPOLL_CTL_DEL) by_descriptor_[descriptor] = {poller, *event};
    return control_(poller, operation, descriptor, event);
  }

  // Makes the poller report the descriptor again if it is ready. This fails, and does no harm, if
  // the descriptor has been closed.
  void Renew(int descriptor) {
    const MutexLock lock(mutex_);
    Registration& found = by_descriptor_[descriptor];
    control_(found.poller, EPOLL_CTL_MOD, descriptor, &found.event);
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

// gRPC offers megabytes to one read, in buffers of at most 64 KiB.
size_t CountBuffersFor(size_t max_bytes, const msghdr& message) {
  size_t count = 0;
  for (size_t bytes = 0; count < message.msg_iovlen && bytes < max_bytes; ++count) {
    bytes += message.msg_iov[count].iov_len;
  }
  return count;
}

thread_local ReadTurns* turns_of_this_thread = nullptr;

}  // namespace

ReadTurns::ReadTurns(int64_t max_bytes, std::function<void()> request_resume)
    : max_bytes_(max_bytes), request_resume_(std::move(request_resume)) {
  turns_of_this_thread = this;
}

ReadTurns::~ReadTurns() {
  turns_of_this_thread = nullptr;
  Resume();
}

void ReadTurns::Resume() {
  for (const int socket : paused_sockets_) PollRegistrations::Get().Renew(socket);
  paused_sockets_.clear();
}

ssize_t ReadTurns::Receive(int socket, msghdr& message, int flags) {
  if (std::exchange(socket_, socket) != socket) bytes_ = 0;
  if (bytes_ >= max_bytes_) {
    bytes_ = 0;
    paused_sockets_.push_back(socket);
    if (paused_sockets_.size() == 1) request_resume_();
  }
  if (std::ranges::count(paused_sockets_, socket) > 0) {
    errno = EAGAIN;
    return -1;
  }
  const size_t offered = std::exchange(message.msg_iovlen, CountBuffersFor(max_bytes_, message));
  const ssize_t received = LibraryRecvmsg(socket, &message, flags);
  message.msg_iovlen = offered;
  bytes_ += std::max<ssize_t>(received, 0);
  return received;
}

}  // namespace gruve

int epoll_ctl(int poller, int operation, int descriptor, epoll_event* event) noexcept {
  return gruve::PollRegistrations::Get().Control(poller, operation, descriptor, event);
}

ssize_t recvmsg(int socket, msghdr* message, int flags) {
  gruve::ReadTurns* turns = gruve::turns_of_this_thread;
  return turns != nullptr ? turns->Receive(socket, *message, flags)
                          : gruve::LibraryRecvmsg(socket, message, flags);
}
