#include "gruve/client_testing/relay.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <stdexcept>

namespace gruve {
namespace {

int NewSocket() { return socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0); }

sockaddr_in Loopback(uint16_t port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

// Returns HOST:PORT.
std::string BindToFreePort(int socket) {
  sockaddr_in address = Loopback(0);
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (bind(socket, generic, size) != 0 || getsockname(socket, generic, &size) != 0) {
    throw std::runtime_error("cannot bind a loopback port");
  }
  return "127.0.0.1:" + std::to_string(ntohs(address.sin_port));
}

}  // namespace

Relay::Relay(const std::string& target)
    : listener_(NewSocket()), address_(BindToFreePort(listener_)) {
  SetTarget(target);
  if (listen(listener_, SOMAXCONN) != 0) throw std::runtime_error("cannot listen on " + address_);
  acceptor_ = std::thread(&Relay::Accept, this);
}

Relay::~Relay() {
  shutdown(listener_, SHUT_RDWR);
  acceptor_.join();
  Cut();
  for (std::thread& forwarder : forwarders_) forwarder.join();
  for (const int socket : sockets_) close(socket);
  close(listener_);
}

void Relay::SetTarget(const std::string& target) {
  target_port_ = std::stoi(target.substr(target.rfind(':') + 1));
}

void Relay::Cut(Mode then) {
  const std::lock_guard lock(mutex_);
  for (const int socket : sockets_) shutdown(socket, SHUT_RDWR);
  mode_ = then;
}

void Relay::Accept() {
  while (true) {
    const int client = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC);
    if (client < 0 && (errno == EINTR || errno == ECONNABORTED)) continue;
    if (client < 0) return;
    const std::lock_guard lock(mutex_);
    const int server = NewSocket();
    const sockaddr_in target = Loopback(target_port_);
    if (mode_ == Mode::kRefuse ||
        connect(server, reinterpret_cast<const sockaddr*>(&target), sizeof target) != 0) {
      close(client);
      close(server);
      continue;
    }
    ++connections_;
    for (const int socket : {client, server}) {
      const int on = 1;
      setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
      sockets_.push_back(socket);
    }
    forwarders_.emplace_back(&Relay::Forward, this, client, server, false);
    forwarders_.emplace_back(&Relay::Forward, this, server, client, true);
  }
}

void Relay::Forward(int from, int to, bool answers) {
  std::array<char, 16384> bytes{};
  while (true) {
    const ssize_t count = recv(from, bytes.data(), bytes.size(), 0);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) break;
    if (!answers) request_bytes_ += count;
    if (answers && mode_ == Mode::kLoseAnswers) continue;
    if (send(to, bytes.data(), count, MSG_NOSIGNAL) != count) break;
  }
  shutdown(from, SHUT_RDWR);
  shutdown(to, SHUT_RDWR);
}

DeadAddress::DeadAddress() : socket_(NewSocket()), address_(BindToFreePort(socket_)) {}

DeadAddress::~DeadAddress() { close(socket_); }

}  // namespace gruve
