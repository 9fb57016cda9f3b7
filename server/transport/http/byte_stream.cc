#include "gruve/transport/http/byte_stream.h"

#include <openssl/pem.h>

#include <boost/asio/post.hpp>
#include <boost/asio/write.hpp>

namespace gruve {

ByteStream::ByteStream(asio::io_context& io, OwnedDescriptor socket, asio::ssl::context* tls)
    : io_(io), socket_(io.get_executor()) {
  // The family matters only to calls that return an address. After an error, each read fails.
  ErrorCode error;
  socket_.assign(asio::ip::tcp::v6(), socket.get(), error);
  if (!error) socket.Release();
  if (tls != nullptr) tls_.emplace(socket_, *tls);
}

void ByteStream::Handshake(Done done) {
  if (!tls_) return done({});
  tls_->async_handshake(asio::ssl::stream_base::server, std::move(done));
}

std::string ByteStream::PeerCertificate() {
  const X509* certificate = tls_ ? SSL_get0_peer_certificate(tls_->native_handle()) : nullptr;
  if (certificate == nullptr) return "";
  const std::unique_ptr<BIO, decltype(&BIO_free)> memory(BIO_new(BIO_s_mem()), BIO_free);
  if (memory == nullptr || PEM_write_bio_X509(memory.get(), certificate) != 1) return "";
  char* pem = nullptr;
  const size_t size = BIO_get_mem_data(memory.get(), &pem);
  return {pem, size};
}

void ByteStream::Read(asio::mutable_buffer buffer, Transferred done) {
  if (tls_) return tls_->async_read_some(buffer, std::move(done));
  socket_.async_read_some(buffer, std::move(done));
}

void ByteStream::Flush(size_t count, Transferred done) {
  if (is_corked_ && output_.size() < kSmallBytes) {
    return asio::post(io_, [count, done = std::move(done)]() mutable { done({}, count); });
  }
  writing_since_ = Clock::now();
  auto written = [this, count, done = std::move(done)](ErrorCode error, size_t /*all*/) mutable {
    writing_since_ = Clock::time_point::max();
    output_.clear();
    if (count < kMaxWriteBytes && output_.capacity() > kSmallBytes) output_.shrink_to_fit();
    done(error, error ? 0 : count);
  };
  if (tls_) return asio::async_write(*tls_, asio::buffer(output_), std::move(written));
  asio::async_write(socket_, asio::buffer(output_), std::move(written));
}

void ByteStream::Linger(Done done) {
  Done discard = [this, done = std::move(done)](ErrorCode error) mutable {
    socket_.shutdown(Socket::shutdown_send, error);
    Discard(std::move(done));
  };
  if (tls_) return tls_->async_shutdown(std::move(discard));
  discard({});
}

void ByteStream::Discard(Done done) {
  // Nothing reads this memory, so the thread's connections share it.
  thread_local std::vector<char> unwanted(kMaxWriteBytes);
  socket_.async_read_some(asio::buffer(unwanted),
                          [this, done = std::move(done)](ErrorCode error, size_t) mutable {
                            if (!error) return Discard(std::move(done));
                            Abort();
                            done({});
                          });
}

void ByteStream::Abort() {
  ErrorCode ignored;
  socket_.close(ignored);
}

}  // namespace gruve
