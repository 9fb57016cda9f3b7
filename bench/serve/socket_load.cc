#include "socket_load.h"

#include <boost/asio/ip/tcp.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/websocket/stream.hpp>
#include <cstdio>
#include <deque>

#include "gruve/base/host_port.h"
#include "gruve/tensor/file.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

namespace asio = boost::asio;

// Its members throw if the socket fails.
class LoadedSocket {
 public:
  LoadedSocket(asio::io_context& io, const HostPort& server, const std::string& target,
               const std::string& packet)
      : socket_(io), packet_(packet) {
    socket_.next_layer().connect(
        {asio::ip::make_address(server.host), static_cast<uint16_t>(server.port)});
    socket_.next_layer().set_option(asio::ip::tcp::no_delay(true));
    socket_.handshake(server.ToString(), target);
    socket_.binary(true);
    socket_.auto_fragment(false);
    socket_.secure_prng(false);
  }

  // The first message is the server's greeting.
  void AwaitMessage() {
    input_.clear();
    socket_.async_read(input_, [this](boost::system::error_code error, size_t /*count*/) {
      if (error) throw boost::system::system_error(error);
      ++messages_;
      socket_.write(asio::buffer(packet_));
      AwaitMessage();
    });
  }

  int64_t answers() const { return messages_ - 1; }

 private:
  boost::beast::websocket::stream<asio::ip::tcp::socket, /*deflateSupported=*/false> socket_;
  const std::string& packet_;
  boost::beast::flat_buffer input_;
  int64_t messages_ = 0;
};

}  // namespace

absl::Status LoadSockets(const std::string& address, const std::string& target,
                         const std::string& packet_file, int count) {
  const std::optional<HostPort> server = HostPort::Parse(address);
  if (!server) return Invalid(Quoted(address), " is not HOST:PORT");
  GRUVE_ASSIGN_OR_RETURN(const std::string packet, ReadFile(packet_file));
  try {
    asio::io_context io;
    std::deque<LoadedSocket> sockets;
    while (std::ssize(sockets) < count) sockets.emplace_back(io, *server, target, packet);
    for (LoadedSocket& socket : sockets) socket.AwaitMessage();
    io.run_for(std::chrono::milliseconds(1500));
    int64_t steps = 0;
    for (const LoadedSocket& socket : sockets) steps += socket.answers();
    std::puts(absl::StrCat(R"({"steps": )", steps, "}").c_str());
  } catch (const boost::system::system_error& error) {
    return absl::UnavailableError(error.what());
  }
  return absl::OkStatus();
}

}  // namespace gruve
