#ifndef GRUVE_CLIENT_TESTING_RELAY_H_
#define GRUVE_CLIENT_TESTING_RELAY_H_

#include <atomic>
#include <cstdint>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace gruve {

// Passes TCP connections on to a loopback server, and breaks them on request. Safe from any thread.
class Relay {
 public:
  enum class Mode : uint8_t {
    kPass,
    // Requests reach the server, but its answers are lost.
    kLoseAnswers,
    // New connections are closed at once.
    kRefuse,
  };

  // `target` is 127.0.0.1:PORT.
  explicit Relay(const std::string& target);
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay();

  const std::string& address() const { return address_; }
  // How many it has passed on.
  int connections() const { return connections_; }
  int64_t request_bytes() const { return request_bytes_; }

  // For later connections.
  void SetTarget(const std::string& target);
  void SetMode(Mode mode) { mode_ = mode; }
  // Breaks the open connections, and treats later ones as `then` says.
  void Cut(Mode then = Mode::kPass);

 private:
  void Accept();
  void Forward(int from, int to, bool answers);

  std::atomic<uint16_t> target_port_ = 0;
  const int listener_;
  std::string address_;
  std::atomic<Mode> mode_ = Mode::kPass;
  std::atomic<int> connections_ = 0;
  std::atomic<int64_t> request_bytes_ = 0;

  std::mutex mutex_;
  // They stay open to the end, so that no thread uses a number that has been given out again.
  std::vector<int> sockets_;
  std::vector<std::thread> forwarders_;
  std::thread acceptor_;
};

// A loopback address that refuses connections for as long as this holds its port.
class DeadAddress {
 public:
  DeadAddress();
  DeadAddress(const DeadAddress&) = delete;
  DeadAddress& operator=(const DeadAddress&) = delete;
  ~DeadAddress();

  const std::string& address() const { return address_; }

 private:
  const int socket_;
  const std::string address_;
};

}  // namespace gruve

#endif  // GRUVE_CLIENT_TESTING_RELAY_H_
