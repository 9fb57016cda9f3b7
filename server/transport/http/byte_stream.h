// A connection's bytes, with or without TLS, as a stream for Beast. Only this folder includes it.

#ifndef GRUVE_TRANSPORT_HTTP_BYTE_STREAM_H_
#define GRUVE_TRANSPORT_HTTP_BYTE_STREAM_H_

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/beast/core/buffer_traits.hpp>
#include <boost/beast/core/buffers_range.hpp>
#include <boost/beast/core/role.hpp>
#include <chrono>
#include <optional>
#include <string>

#include "absl/functional/any_invocable.h"
#include "gruve/transport/tcp/listening_sockets.h"

namespace gruve {

namespace asio = boost::asio;
namespace beast = boost::beast;
using ErrorCode = boost::system::error_code;

// It hides the types of the socket and of the callbacks, so Beast's templates are compiled once.
// Only the thread of its io_context may use it, with at most one read and one write under way. A
// callback must keep it alive.
class ByteStream {
 public:
  using Clock = std::chrono::steady_clock;
  using Done = absl::AnyInvocable<void(ErrorCode)>;
  using Transferred = absl::AnyInvocable<void(ErrorCode, size_t)>;

  // `tls` is null for plain text.
  ByteStream(asio::io_context& io, OwnedDescriptor socket, asio::ssl::context* tls);

  void Handshake(Done done);
  // Returns the client's certificate in PEM, or an empty string.
  std::string PeerCertificate();
  int descriptor() { return socket_.native_handle(); }

  // While it is corked, small writes are held, to share a packet with the next write that is not.
  void set_corked(bool corked) { is_corked_ = corked; }
  // Returns when the write that is under way began, or Clock::time_point::max().
  Clock::time_point writing_since() const { return writing_since_; }

  // Ends the output, and discards input until the client closes. To close with input unread would
  // reset the connection, and the client might lose the last response.
  void Linger(Done done);
  // Fails whatever is under way.
  void Abort();

  // NOLINTBEGIN(readability-identifier-naming): Beast needs these names.
  using executor_type = asio::io_context::executor_type;
  executor_type get_executor() { return io_.get_executor(); }

  template <typename Buffers, typename Handler>
  void async_read_some(const Buffers& buffers, Handler&& handler) {
    asio::mutable_buffer first;
    for (const asio::mutable_buffer buffer : beast::buffers_range_ref(buffers)) {
      if (first.size() == 0) first = buffer;
    }
    Read(first, std::forward<Handler>(handler));
  }

  template <typename Buffers, typename Handler>
  void async_write_some(const Buffers& buffers, Handler&& handler) {
    const size_t count = std::min(beast::buffer_bytes(buffers), kMaxWriteBytes);
    output_.resize(output_.size() + count);
    asio::buffer_copy(asio::buffer(output_) + (output_.size() - count), buffers);
    Flush(count, std::forward<Handler>(handler));
  }

  template <typename Handler>
  friend void async_teardown(beast::role_type /*role*/, ByteStream& stream, Handler&& handler) {
    stream.Linger(std::forward<Handler>(handler));
  }
  friend void beast_close_socket(ByteStream& stream) { stream.Abort(); }
  // NOLINTEND(readability-identifier-naming)

 private:
  using Socket = asio::basic_stream_socket<asio::ip::tcp, executor_type>;

  static constexpr size_t kMaxWriteBytes = 256 << 10;
  static constexpr size_t kSmallBytes = 16 << 10;

  void Read(asio::mutable_buffer buffer, Transferred done);
  void Flush(size_t count, Transferred done);
  void Discard(Done done);

  asio::io_context& io_;
  Socket socket_;
  std::optional<asio::ssl::stream<Socket&>> tls_;
  std::string output_;
  bool is_corked_ = false;
  Clock::time_point writing_since_ = Clock::time_point::max();
};

}  // namespace gruve

#endif  // GRUVE_TRANSPORT_HTTP_BYTE_STREAM_H_
