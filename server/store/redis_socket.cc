#include "gruve/store/redis_socket.h"

#include <algorithm>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl.hpp>
#include <optional>
#include <vector>

#include "gruve/tensor/status.h"

namespace gruve {
namespace {

namespace asio = boost::asio;
using ErrorCode = boost::system::error_code;

absl::StatusOr<asio::ssl::context> RedisTlsContext(const RedisTlsFiles& files) {
  asio::ssl::context context(asio::ssl::context::tls_client);
  SSL_CTX_set_min_proto_version(context.native_handle(), TLS1_2_VERSION);
  context.set_verify_mode(asio::ssl::verify_peer);
  // Without this, OpenSSL would prompt at the terminal for the password of a key.
  context.set_password_callback([](size_t /*most*/, auto /*purpose*/) { return std::string(); });
  ErrorCode error;
  const auto unusable = [](const char* flag, const std::string& path, const char* expected) {
    return Invalid(flag, " ", Quoted(path), " cannot be read, or is not ", expected, " in PEM");
  };
  if (files.authorities.empty()) {
    context.set_default_verify_paths();
  } else if (context.load_verify_file(files.authorities, error)) {
    return unusable("--state-tls-ca", files.authorities, "a certificate");
  }
  if (files.certificate.empty()) return context;
  if (context.use_certificate_chain_file(files.certificate, error)) {
    return unusable("--state-tls-cert", files.certificate, "a certificate");
  }
  if (context.use_private_key_file(files.key, asio::ssl::context::pem, error)) {
    return unusable("--state-tls-key", files.key, "the certificate's unencrypted key");
  }
  return context;
}

bool CertificateNames(X509* certificate, const std::string& host) {
  return X509_check_ip_asc(certificate, host.c_str(), 0) == 1 ||
         X509_check_host(certificate, host.data(), host.size(), 0, nullptr) == 1;
}

// Asio's blocking calls have no time limit, so this runs each asynchronous one to its end.
class AsioRedisSocket final : public RedisSocket {
 public:
  absl::Status Connect(const std::string& address, int port) {
    ErrorCode error;
    const asio::ip::tcp::endpoint endpoint(asio::ip::make_address(address, error), port);
    socket_.close(error);
    GRUVE_RETURN_IF_ERROR(Await([&](auto done) { socket_.async_connect(endpoint, done); }));
    socket_.set_option(asio::ip::tcp::no_delay(true), error);
    return absl::OkStatus();
  }

  absl::Status StartTls(const HostPort& server, const RedisAddress& store) {
    GRUVE_ASSIGN_OR_RETURN(context_, RedisTlsContext(store.tls_files));
    SSL* session = tls_.emplace(socket_, *context_).native_handle();
    ErrorCode is_name;
    asio::ip::make_address(server.host, is_name);
    if (is_name) SSL_set_tlsext_host_name(session, server.host.c_str());
    absl::Status status =
        Await([&](auto done) { tls_->async_handshake(asio::ssl::stream_base::client, done); });
    if (const auto verdict = SSL_get_verify_result(session); verdict != X509_V_OK) {
      return absl::FailedPreconditionError(
          absl::StrCat("its certificate is not trusted: ", X509_verify_cert_error_string(verdict),
                       store.tls_files.authorities.empty()
                           ? "; --state-tls-ca names the authority"
                           : "; it was checked against " + Quoted(store.tls_files.authorities)));
    }
    if (!status.ok()) return Within("the TLS handshake of rediss:// failed", status);
    const auto is_named = [session](const HostPort& each) {
      return CertificateNames(SSL_get0_peer_certificate(session), each.host);
    };
    if (is_named(server) || std::ranges::any_of(store.servers, is_named)) return status;
    return absl::FailedPreconditionError("its certificate is not for " + Quoted(server.host));
  }

  absl::Status Write(std::string_view bytes) override {
    for (; !bytes.empty(); bytes.remove_prefix(count_)) {
      GRUVE_RETURN_IF_ERROR(Transfer([&](auto done) {
        if (tls_) return tls_->async_write_some(asio::buffer(bytes), done);
        socket_.async_write_some(asio::buffer(bytes), done);
      }));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::string_view> Read() override {
    GRUVE_RETURN_IF_ERROR(Transfer([&](auto done) {
      if (tls_) return tls_->async_read_some(asio::buffer(input_), done);
      socket_.async_read_some(asio::buffer(input_), done);
    }));
    has_read_ = true;
    return std::string_view(input_.data(), count_);
  }

 private:
  // A server drops a client whose use of TLS it does not accept, before it answers anything. Either
  // the first write or the first read then fails.
  template <typename Start>
  absl::Status Transfer(const Start& start) {
    absl::Status status = Await(start);
    if (!absl::IsUnavailable(status) || has_read_) return status;
    return absl::UnavailableError(absl::StrCat(
        status.message(), tls_ ? "; if it needs a client certificate, give --state-tls-cert"
                               : "; if it uses TLS, write rediss in place of redis"));
  }

  // `start` begins an operation, and is given its completion handler.
  template <typename Start>
  absl::Status Await(const Start& start) {
    constexpr std::chrono::seconds kTimeout(2);
    std::optional<ErrorCode> result;
    start([&](ErrorCode error, size_t count = 0) {
      result = error;
      count_ = count;
    });
    io_.restart();
    io_.run_for(kTimeout);
    // This process may have been paused while the answer came.
    if (!result) io_.poll();
    if (!result) {
      ErrorCode ignored;
      socket_.close(ignored);
      io_.run();
      return absl::DeadlineExceededError("it did not answer in time");
    }
    if (!*result) return absl::OkStatus();
    return absl::UnavailableError(*result == asio::error::eof ? "it closed the connection"
                                                              : result->message());
  }

  bool has_read_ = false;
  asio::io_context io_{1};
  asio::ip::tcp::socket socket_{io_};
  std::optional<asio::ssl::context> context_;
  std::optional<asio::ssl::stream<asio::ip::tcp::socket&>> tls_;
  std::vector<char> input_ = std::vector<char>(64 << 10);
  // The bytes that the last operation moved.
  size_t count_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RedisSocket>> RedisSocket::Connect(
    const HostPort& server, std::span<const std::string> addresses, const RedisAddress& store) {
  try {
    auto socket = std::make_unique<AsioRedisSocket>();
    absl::Status status = absl::UnavailableError("its name has no address");
    for (const std::string& address : addresses) {
      if (!status.ok()) status = socket->Connect(address, server.port);
    }
    if (status.ok() && store.uses_tls) status = socket->StartTls(server, store);
    if (!status.ok()) return status;
    return socket;
  } catch (const boost::system::system_error& error) {
    // Asio throws if the process has no file descriptor to spare.
    return absl::UnavailableError(error.what());
  }
}

absl::Status CheckRedisTlsFiles(const RedisTlsFiles& files) {
  if (files.certificate.empty() != files.key.empty()) {
    return Invalid("--state-tls-cert and --state-tls-key must be given together");
  }
  return RedisTlsContext(files).status();
}

}  // namespace gruve
