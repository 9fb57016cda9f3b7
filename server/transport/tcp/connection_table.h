// The open connections of all ports, and whose they are.

#ifndef GRUVE_TRANSPORT_TCP_CONNECTION_TABLE_H_
#define GRUVE_TRANSPORT_TCP_CONNECTION_TABLE_H_

#include <sys/types.h>

#include <chrono>
#include <map>
#include <string>
#include <unordered_map>

#include "gruve/access/shared_limit.h"

namespace gruve {

// A connection is claimed by the owner of the first call on it that has credentials. Not
// thread-safe.
class ConnectionTable {
 public:
  explicit ConnectionTable(int limit) : claimed_(limit) {}

  int64_t limit() const { return claimed_.limit(); }
  void set_has_several_owners(bool has_several) { claimed_.set_has_several_owners(has_several); }
  int64_t Count();

  // Returns false if there is no room. With `displaces_unclaimed`, it makes room by shutting down
  // the oldest connection that nobody has claimed.
  bool Add(int socket, bool displaces_unclaimed);
  // Returns false, and leaves the connection unclaimed, if the owner is at its share.
  bool Claim(const std::string& peer, Owner owner);

 private:
  struct Connection {
    // A transport does not report that it has closed a connection, but the descriptor then has
    // another inode, or none.
    ino_t inode = 0;
    std::string peer;
    uint64_t serial = 0;
    // Null until it is claimed.
    SharedLimit::Usage* usage = nullptr;
  };

  void Remove(int socket);
  void ForgetClosed();
  void ShutDownOldestUnclaimed();

  // Unclaimed connections give way, so only these count towards shares.
  SharedLimit claimed_;
  std::map<int, Connection> by_socket_;
  std::unordered_map<std::string, int> socket_of_peer_;
  std::map<uint64_t, int> unclaimed_by_serial_;
  uint64_t last_serial_ = 0;
  std::chrono::steady_clock::time_point next_count_;
};

}  // namespace gruve

#endif  // GRUVE_TRANSPORT_TCP_CONNECTION_TABLE_H_
