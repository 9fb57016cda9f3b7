#include "gruve/client/internal/tls.h"

#include <netdb.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <memory>
#include <vector>

#include "gruve/client/internal/address.h"
#include "gruve/tensor/status.h"

namespace gruve::internal {
namespace {

template <auto Free>
struct FreeWith {
  void operator()(auto* object) const { Free(object); }
};
template <typename T, auto Free>
using Owned = std::unique_ptr<T, FreeWith<Free>>;

Owned<BIO, BIO_free> Reading(const std::string& text) {
  return Owned<BIO, BIO_free>(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
}

// Otherwise OpenSSL asks the terminal.
int NoPassword(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*context*/) { return -1; }

std::vector<Owned<X509, X509_free>> CertificatesIn(const std::string& pem) {
  std::vector<Owned<X509, X509_free>> found;
  const auto text = Reading(pem);
  while (X509* next = PEM_read_bio_X509(text.get(), nullptr, NoPassword, nullptr)) {
    found.emplace_back(next);
  }
  ERR_clear_error();
  return found;
}

Owned<EVP_PKEY, EVP_PKEY_free> KeyIn(const std::string& pem) {
  EVP_PKEY* key = PEM_read_bio_PrivateKey(Reading(pem).get(), nullptr, NoPassword, nullptr);
  ERR_clear_error();
  return Owned<EVP_PKEY, EVP_PKEY_free>(key);
}

// One TLS connection, made only to see how far it gets. OpenSSL writes to memory and not to the
// socket, where it could raise SIGPIPE.
class TrialHandshake {
 public:
  TrialHandshake(const std::string& name, const Credentials& credentials) {
    SSL_CTX* context = context_.get();
    if (credentials.ca.empty()) SSL_CTX_set_default_verify_paths(context);
    for (const auto& authority : CertificatesIn(credentials.ca)) {
      X509_STORE_add_cert(SSL_CTX_get_cert_store(context), authority.get());
    }
    const auto chain = CertificatesIn(credentials.cert);
    if (!chain.empty()) {
      SSL_CTX_use_certificate(context, chain[0].get());
      SSL_CTX_use_PrivateKey(context, KeyIn(credentials.key).get());
    }
    for (size_t i = 1; i < chain.size(); ++i) SSL_CTX_add1_chain_cert(context, chain[i].get());
    const auto on_request = [](SSL* /*ssl*/, void* asked) {
      *static_cast<bool*>(asked) = true;
      return 1;
    };
    SSL_CTX_set_cert_cb(context, on_request, &asked_for_certificate_);
    // Nothing secret is sent, but a server that is not trusted need not see the certificate.
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);

    ssl_.reset(SSL_new(context));
    SSL_set_bio(ssl_.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    SSL_set_connect_state(ssl_.get());
    constexpr std::array<unsigned char, 3> kHttp2 = {2, 'h', '2'};
    SSL_set_alpn_protos(ssl_.get(), kHttp2.data(), kHttp2.size());
    if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl_.get()), name.c_str()) != 1) {
      SSL_set1_host(ssl_.get(), name.c_str());
      SSL_set_tlsext_host_name(ssl_.get(), name.c_str());
    }
  }
  TrialHandshake(const TrialHandshake&) = delete;
  TrialHandshake& operator=(const TrialHandshake&) = delete;
  ~TrialHandshake() {
    if (socket_ >= 0) close(socket_);
    ERR_clear_error();
  }

  // Goes on until the server has sent a first byte inside TLS, as HTTP/2 has it do, or it fails.
  void Run(const std::string& address) {
    if (!Connect(address)) return;
    std::array<char, 16384> bytes{};
    while (true) {
      ERR_clear_error();
      const int result = SSL_read(ssl_.get(), bytes.data(), 1);
      if (result > 0) return;
      refused_ = SSL_get_error(ssl_.get(), result) != SSL_ERROR_WANT_READ;
      if (refused_) return;
      for (int count = 0; (count = BIO_read(SSL_get_wbio(ssl_.get()), bytes.data(), 4096)) > 0;) {
        if (!Await(POLLOUT) || send(socket_, bytes.data(), count, MSG_NOSIGNAL) != count) return;
      }
      if (!Await(POLLIN)) return;
      const ssize_t count = recv(socket_, bytes.data(), bytes.size(), 0);
      refused_ = count <= 0;
      if (refused_) return;
      if (first_byte_ < 0) first_byte_ = static_cast<uint8_t>(bytes[0]);
      BIO_write(SSL_get_rbio(ssl_.get()), bytes.data(), static_cast<int>(count));
    }
  }

  bool heard() const { return first_byte_ >= 0; }
  bool speaks_tls() const {
    return first_byte_ == SSL3_RT_HANDSHAKE || first_byte_ == SSL3_RT_ALERT;
  }
  int64_t verdict() const { return SSL_get_verify_result(ssl_.get()); }
  bool refused_over_certificate() const { return refused_ && asked_for_certificate_; }

 private:
  bool Await(int16_t event) const {
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(end_ - std::chrono::steady_clock::now());
    pollfd wanted = {.fd = socket_, .events = event};
    return left.count() > 0 && poll(&wanted, 1, static_cast<int>(left.count())) == 1;
  }

  bool Connect(const std::string& address) {
    const addrinfo hints = {.ai_socktype = SOCK_STREAM};
    const std::string port = address.substr(address.rfind(':') + 1);
    addrinfo* first = nullptr;
    if (getaddrinfo(HostOf(address).c_str(), port.c_str(), &hints, &first) != 0) return false;
    const Owned<addrinfo, freeaddrinfo> owner(first);
    for (const addrinfo* info = first; info != nullptr; info = info->ai_next) {
      if (socket_ >= 0) close(socket_);
      socket_ = socket(info->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
      if (connect(socket_, info->ai_addr, info->ai_addrlen) == 0) return true;
      int error = errno;
      socklen_t size = sizeof error;
      if (error == EINPROGRESS && Await(POLLOUT)) {
        getsockopt(socket_, SOL_SOCKET, SO_ERROR, &error, &size);
      }
      if (error == 0) return true;
    }
    return false;
  }

  const Owned<SSL_CTX, SSL_CTX_free> context_{SSL_CTX_new(TLS_client_method())};
  Owned<SSL, SSL_free> ssl_;
  const std::chrono::steady_clock::time_point end_ =
      std::chrono::steady_clock::now() + std::chrono::seconds(1);
  int socket_ = -1;
  int first_byte_ = -1;
  bool asked_for_certificate_ = false;
  bool refused_ = false;
};

}  // namespace

absl::Status CheckPem(const Credentials& credentials, const TlsOptions& files) {
  if (!credentials.ca.empty() && CertificatesIn(credentials.ca).empty()) {
    return Invalid("TLS CA file ", Quoted(files.ca_file), " holds no PEM certificate");
  }
  if (credentials.cert.empty()) return absl::OkStatus();
  const auto chain = CertificatesIn(credentials.cert);
  if (chain.empty()) {
    return Invalid("TLS certificate ", Quoted(files.cert_file), " holds no PEM certificate");
  }
  const auto key = KeyIn(credentials.key);
  if (!key) {
    return Invalid("TLS key ", Quoted(files.key_file),
                   " holds no PEM private key, or one that needs a password");
  }
  const bool match = X509_check_private_key(chain[0].get(), key.get()) == 1;
  ERR_clear_error();
  if (match) return absl::OkStatus();
  return Invalid("TLS key ", Quoted(files.key_file), " does not belong to certificate ",
                 Quoted(files.cert_file));
}

std::string DiagnoseTls(const std::string& address, const std::string& name,
                        const Credentials& credentials) {
  TrialHandshake trial(name, credentials);
  trial.Run(address);
  if (!trial.heard()) return "";
  if (!trial.speaks_tls())
    return credentials.tls ? "it speaks plain text, but this client TLS" : "";
  if (!credentials.tls) return "it speaks TLS, but this client plain text";

  const int64_t verdict = trial.verdict();
  if (verdict == X509_V_ERR_HOSTNAME_MISMATCH || verdict == X509_V_ERR_IP_ADDRESS_MISMATCH) {
    return "its TLS certificate is not for the name " + Quoted(name);
  }
  if (verdict != X509_V_OK) {
    return absl::StrCat("its TLS certificate is not trusted by ",
                        credentials.ca.empty() ? "the system's CAs: " : "the given CA: ",
                        X509_verify_cert_error_string(verdict));
  }
  if (!trial.refused_over_certificate()) return "";
  return credentials.cert.empty() ? "it asks for a client certificate, and none is given"
                                  : "it refused the client certificate";
}

}  // namespace gruve::internal
