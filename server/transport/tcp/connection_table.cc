#include "gruve/transport/tcp/connection_table.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "gruve/transport/tcp/listening_sockets.h"

namespace gruve {
namespace {

// Returns 0 unless `socket` is an open socket.
ino_t InodeOfSocket(int socket) {
  struct stat summary = {};
  return fstat(socket, &summary) == 0 && S_ISSOCK(summary.st_mode) ? summary.st_ino : 0;
}

}  // namespace

int64_t ConnectionTable::Count() {
  ForgetClosed();
  return std::ssize(by_socket_);
}

bool ConnectionTable::Add(int socket, bool displaces_unclaimed) {
  Remove(socket);
  if (std::ssize(by_socket_) >= limit() && Count() >= limit()) {
    if (!displaces_unclaimed || unclaimed_by_serial_.empty()) return false;
    ShutDownOldestUnclaimed();
  }
  const Connection& added =
      by_socket_[socket] = {InodeOfSocket(socket), PeerOf(socket), ++last_serial_};
  socket_of_peer_[added.peer] = socket;
  unclaimed_by_serial_[added.serial] = socket;
  return true;
}

bool ConnectionTable::Claim(const std::string& peer, Owner owner) {
  const auto find_unclaimed = [&]() -> Connection* {
    const auto found = socket_of_peer_.find(peer);
    Connection* connection =
        found == socket_of_peer_.end() ? nullptr : &by_socket_.at(found->second);
    return connection != nullptr && connection->usage == nullptr ? connection : nullptr;
  };
  if (find_unclaimed() == nullptr) return true;
  SharedLimit::Usage& usage = claimed_.UsageOf(owner);
  if (!claimed_.IsWithinShare(usage, 1)) ForgetClosed();
  if (!claimed_.IsWithinShare(usage, 1)) return false;
  if (Connection* connection = find_unclaimed()) {
    claimed_.Add(usage, 1);
    connection->usage = &usage;
    unclaimed_by_serial_.erase(connection->serial);
  }
  return true;
}

void ConnectionTable::Remove(int socket) {
  const auto removed = by_socket_.extract(socket);
  if (removed.empty()) return;
  const Connection& connection = removed.mapped();
  if (connection.usage != nullptr) claimed_.Add(*connection.usage, -1);
  unclaimed_by_serial_.erase(connection.serial);
  // The peer may have connected again from the same port.
  const auto found = socket_of_peer_.find(connection.peer);
  if (found != socket_of_peer_.end() && found->second == socket) socket_of_peer_.erase(found);
}

void ConnectionTable::ForgetClosed() {
  // The pause between counts holds their cost to a few percent of a core.
  constexpr std::chrono::microseconds kPausePerConnection{10};
  if (std::chrono::steady_clock::now() < next_count_) return;
  for (auto next = by_socket_.begin(); next != by_socket_.end();) {
    const auto& [socket, connection] = *next++;
    if (InodeOfSocket(socket) != connection.inode) Remove(socket);
  }
  next_count_ = std::chrono::steady_clock::now() + kPausePerConnection * std::ssize(by_socket_);
}

void ConnectionTable::ShutDownOldestUnclaimed() {
  const int socket = unclaimed_by_serial_.begin()->second;
  // The transport may close the descriptor at any moment, and its number may then be used again.
  const OwnedDescriptor copy(fcntl(socket, F_DUPFD_CLOEXEC, 0));
  if (InodeOfSocket(copy.get()) == by_socket_.at(socket).inode) shutdown(copy.get(), SHUT_RDWR);
  Remove(socket);
}

}  // namespace gruve
