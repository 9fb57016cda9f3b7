#include "gruve/rpc/doorway.h"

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

namespace gruve {
namespace {

constexpr size_t kMaxSurplus = 64;
constexpr std::chrono::seconds kSurplusStay{3};
constexpr std::chrono::milliseconds kDoorwayPause{100};

// Raises the limit on open files as far as is needed and allowed.
int ConnectionsThatFit(int wanted) {
  constexpr rlim_t kOtherFiles = 2 * kMaxSurplus + 128;
  rlimit limit = {};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return wanted;
  const rlim_t files = std::min(limit.rlim_max, wanted + kOtherFiles);
  if (files > limit.rlim_cur) {
    limit.rlim_cur = files;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
  return files > kOtherFiles ? static_cast<int>(files - kOtherFiles) : 1;
}

// 0 unless it is an open socket.
ino_t InodeOfSocket(int socket) {
  struct stat facts = {};
  return fstat(socket, &facts) == 0 && S_ISSOCK(facts.st_mode) ? facts.st_ino : 0;
}

void TuneConnection(int socket) {
  const int on = 1;
  setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  // A peer that vanishes during a write gets no ping, so only this notices it.
  const int timeout_ms = 20'000;
  setsockopt(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, &timeout_ms, sizeof timeout_ms);
}

}  // namespace

Doorway::Doorway(ListeningSockets sockets, int max_connections)
    : listening_(std::move(sockets)), max_connections_(ConnectionsThatFit(max_connections)) {}

void Doorway::Open(std::function<void(int)> serve) {
  thread_ = std::thread([this, serve = std::move(serve)] { Run(serve); });
}

void Doorway::Close() {
  closing_ = true;
  // This wakes the poll.
  for (const OwnedDescriptor& socket : listening_.sockets) shutdown(socket.get(), SHUT_RDWR);
  if (thread_.joinable()) thread_.join();
  listening_.sockets.clear();
}

int64_t Doorway::CountConnections() {
  const std::lock_guard lock(mutex_);
  ForgetClosed();
  return std::ssize(inodes_);
}

bool Doorway::IsSurplus(const std::string& peer) {
  const std::string plain = absl::StrReplaceAll(
      peer, {{"ipv4:", ""}, {"ipv6:", ""}, {"[", ""}, {"]", ""}, {"%5B", ""}, {"%5D", ""}});
  const std::lock_guard lock(mutex_);
  return std::ranges::count(surplus_, plain, &Surplus::peer) > 0;
}

void Doorway::Run(const std::function<void(int)>& serve) {
  pthread_setname_np(pthread_self(), "gruve-accept");
  std::vector<pollfd> polled;
  polled.reserve(listening_.sockets.size());
  for (const OwnedDescriptor& socket : listening_.sockets) polled.push_back({socket.get(), POLLIN});
  while (!closing_) {
    poll(polled.data(), polled.size(), has_surplus_ ? static_cast<int>(kDoorwayPause.count()) : -1);
    EndSurplus();
    for (const pollfd& each : polled) {
      OwnedDescriptor socket(accept4(each.fd, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
      if (socket.get() < 0) {
        // The connection stays in the backlog until there is room.
        if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
          std::this_thread::sleep_for(kDoorwayPause);
        }
      } else if (Admit(socket.get())) {
        TuneConnection(socket.get());
        serve(socket.Release());
      }
    }
  }
}

bool Doorway::Admit(int socket) {
  const std::lock_guard lock(mutex_);
  inodes_.erase(socket);
  if (std::ssize(inodes_) >= max_connections_) ForgetClosed();
  if (std::ssize(inodes_) < max_connections_) {
    inodes_[socket] = InodeOfSocket(socket);
    return true;
  }
  ++refused_;
  if (surplus_.size() >= kMaxSurplus) return false;
  OwnedDescriptor copy(fcntl(socket, F_DUPFD_CLOEXEC, 0));
  if (copy.get() < 0) return false;
  surplus_.push_back({std::move(copy), PeerOf(socket), Clock::now() + kSurplusStay});
  has_surplus_ = true;
  return true;
}

void Doorway::EndSurplus() {
  const std::lock_guard lock(mutex_);
  while (!surplus_.empty() && surplus_.front().end <= Clock::now()) {
    shutdown(surplus_.front().socket.get(), SHUT_RDWR);
    surplus_.pop_front();
  }
  has_surplus_ = !surplus_.empty();
}

void Doorway::ForgetClosed() {
  // However often it is asked, counting takes a few percent of a core.
  constexpr std::chrono::microseconds kRestAConnection{10};
  if (Clock::now() < next_count_) return;
  std::erase_if(inodes_, [](const auto& each) { return InodeOfSocket(each.first) != each.second; });
  next_count_ = Clock::now() + kRestAConnection * std::ssize(inodes_);
}

}  // namespace gruve
