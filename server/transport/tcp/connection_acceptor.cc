#include "gruve/transport/tcp/connection_acceptor.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

#include "absl/strings/str_replace.h"
#include "gruve/base/error_reasons.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

constexpr size_t kMaxExcess = 64;
constexpr std::chrono::seconds kExcessLifetime{3};
constexpr std::chrono::milliseconds kAcceptPause{100};

// Raises the limit on open files as far as is needed and allowed. Returns the connections that fit.
int ConnectionsThatFit(int wanted) {
  constexpr rlim_t kOtherFiles = 2 * kMaxExcess + 128;
  rlimit limit = {};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return wanted;
  const rlim_t files = std::min(limit.rlim_max, wanted + kOtherFiles);
  if (files > limit.rlim_cur) {
    limit.rlim_cur = files;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
  return files > kOtherFiles ? static_cast<int>(files - kOtherFiles) : 1;
}

// Returns 0 unless `socket` is an open socket.
ino_t InodeOfSocket(int socket) {
  struct stat summary = {};
  return fstat(socket, &summary) == 0 && S_ISSOCK(summary.st_mode) ? summary.st_ino : 0;
}

void TuneConnection(int socket) {
  const int on = 1;
  setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  // No ping is sent while a write is pending, so only this notices a peer that vanishes then.
  const int timeout_ms = 20'000;
  setsockopt(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, &timeout_ms, sizeof timeout_ms);
}

}  // namespace

ConnectionAcceptor::ConnectionAcceptor(int max_connections)
    : max_connections_(ConnectionsThatFit(max_connections)) {}

void ConnectionAcceptor::Open(ListeningSockets sockets, std::function<void(int)> serve) {
  const ListeningSockets& port = ports_.emplace_back(std::move(sockets));
  threads_.emplace_back([this, &port, serve = std::move(serve)] { Run(port, serve); });
}

void ConnectionAcceptor::Close() {
  closing_ = true;
  // Shutting the sockets down wakes the accepting threads from poll().
  for (const ListeningSockets& port : ports_) {
    for (const OwnedDescriptor& socket : port.sockets) shutdown(socket.get(), SHUT_RDWR);
  }
  for (std::thread& thread : threads_) thread.join();
  threads_.clear();
  ports_.clear();
}

int64_t ConnectionAcceptor::CountConnections() {
  const MutexLock lock(mutex_);
  ForgetClosed();
  return std::ssize(inodes_);
}

absl::Status ConnectionAcceptor::CheckNotExcess(const std::string& peer) {
  const std::string plain = absl::StrReplaceAll(
      peer, {{"ipv4:", ""}, {"ipv6:", ""}, {"[", ""}, {"]", ""}, {"%5B", ""}, {"%5D", ""}});
  const MutexLock lock(mutex_);
  if (std::ranges::count(excess_, plain, &ExcessConnection::peer) == 0) return absl::OkStatus();
  return WithReason(kReasonOverloaded, TooLarge("the server is at its limit of ", max_connections_,
                                                " connections; try again"));
}

void ConnectionAcceptor::Run(const ListeningSockets& listening, const std::function<void(int)>& serve) {
  pthread_setname_np(pthread_self(), "gruve-accept");
  std::vector<pollfd> polled;
  polled.reserve(listening.sockets.size());
  for (const OwnedDescriptor& socket : listening.sockets) polled.push_back({socket.get(), POLLIN});
  while (!closing_) {
    poll(polled.data(), polled.size(), has_excess_ ? static_cast<int>(kAcceptPause.count()) : -1);
    CloseExpiredExcess();
    for (const pollfd& each : polled) {
      OwnedDescriptor socket(accept4(each.fd, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
      if (socket.get() < 0) {
        // The connection stays in the backlog until there is room.
        if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
          std::this_thread::sleep_for(kAcceptPause);
        }
      } else if (Admit(socket.get())) {
        TuneConnection(socket.get());
        serve(socket.Release());
      }
    }
  }
}

bool ConnectionAcceptor::Admit(int socket) {
  const MutexLock lock(mutex_);
  inodes_.erase(socket);
  if (std::ssize(inodes_) >= max_connections_) ForgetClosed();
  if (std::ssize(inodes_) < max_connections_) {
    inodes_[socket] = InodeOfSocket(socket);
    return true;
  }
  ++refused_;
  if (excess_.size() >= kMaxExcess) return false;
  OwnedDescriptor copy(fcntl(socket, F_DUPFD_CLOEXEC, 0));
  if (copy.get() < 0) return false;
  excess_.push_back({std::move(copy), PeerOf(socket), Clock::now() + kExcessLifetime});
  has_excess_ = true;
  return true;
}

void ConnectionAcceptor::CloseExpiredExcess() {
  const MutexLock lock(mutex_);
  while (!excess_.empty() && excess_.front().end <= Clock::now()) {
    shutdown(excess_.front().socket.get(), SHUT_RDWR);
    excess_.pop_front();
  }
  has_excess_ = !excess_.empty();
}

void ConnectionAcceptor::ForgetClosed() {
  // The pause between counts holds their cost to a few percent of a core.
  constexpr std::chrono::microseconds kPausePerConnection{10};
  if (Clock::now() < next_count_) return;
  std::erase_if(inodes_, [](const auto& each) { return InodeOfSocket(each.first) != each.second; });
  next_count_ = Clock::now() + kPausePerConnection * std::ssize(inodes_);
}

}  // namespace gruve
