#include "gruve/transport/tcp/connection_acceptor.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

#include "absl/strings/str_replace.h"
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

void TuneConnection(int socket) {
  const int on = 1;
  setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  // No ping is sent while a write is pending, so only this notices a peer that vanishes then.
  const int timeout_ms = 20'000;
  setsockopt(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, &timeout_ms, sizeof timeout_ms);
}

}  // namespace

ConnectionAcceptor::ConnectionAcceptor(int max_connections, bool needs_credentials)
    : needs_credentials_(needs_credentials), connections_(ConnectionsThatFit(max_connections)) {}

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
  return connections_.Count();
}

void ConnectionAcceptor::set_has_several_owners(bool has_several) {
  const MutexLock lock(mutex_);
  connections_.set_has_several_owners(has_several);
}

absl::Status ConnectionAcceptor::AdmitCall(Owner owner,
                                           absl::FunctionRef<std::string()> find_peer) {
  if (!needs_credentials_ && !has_excess_) return absl::OkStatus();
  const std::string peer = absl::StrReplaceAll(
      find_peer(), {{"ipv4:", ""}, {"ipv6:", ""}, {"[", ""}, {"]", ""}, {"%5B", ""}, {"%5D", ""}});
  const MutexLock lock(mutex_);
  const bool is_excess = std::ranges::count(excess_, peer, &ExcessConnection::peer) > 0;
  if (!is_excess && (owner == 0 || connections_.Claim(peer, owner))) return absl::OkStatus();
  return BusyLimitError(is_excess, absl::StrCat(connections_.limit(), " connections"));
}

void ConnectionAcceptor::Run(const ListeningSockets& listening,
                             const std::function<void(int)>& serve) {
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
  if (connections_.Add(socket, /*displaces_unclaimed=*/needs_credentials_)) return true;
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

}  // namespace gruve
