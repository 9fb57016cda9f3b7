#include "gruve/access/tls_files.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "gruve/access/openssl_pointers.h"
#include "gruve/access/text_file.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

using OwnedKey = std::unique_ptr<EVP_PKEY, FreeWith<EVP_PKEY_free>>;

// Without this callback, OpenSSL would prompt for a password at the terminal.
int NoPassword(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*data*/) { return -1; }

OwnedBio ReaderOf(const std::string& text) {
  return OwnedBio(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
}

std::string TakeOpenSslReason() {
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "no reason given";
}

// Removes indentation and blank lines, which PEM has when it is pasted from YAML or a web page.
absl::StatusOr<std::string> ReadPem(std::string_view flag, const std::string& path) {
  GRUVE_ASSIGN_OR_RETURN(const std::string text, ReadFlagFile(flag, path));
  std::string pem;
  for (const absl::string_view line : absl::StrSplit(text, '\n', absl::SkipWhitespace())) {
    absl::StrAppend(&pem, absl::StripAsciiWhitespace(line), "\n");
  }
  if (absl::StrContains(pem, "-----BEGIN ")) return pem;
  return Invalid(
      DescribeFlagFile(flag, path),
      " is not PEM: it has no line \"-----BEGIN ...\". Convert DER or PKCS#12 with openssl");
}

absl::StatusOr<std::vector<OwnedCertificate>> ParseCertificates(const std::string& pem,
                                                                const std::string& file) {
  std::vector<OwnedCertificate> certificates;
  const OwnedBio reader = ReaderOf(pem);
  while (X509* certificate = PEM_read_bio_X509(reader.get(), nullptr, NoPassword, nullptr)) {
    certificates.emplace_back(certificate);
  }
  const bool at_end = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
  const std::string reason = TakeOpenSslReason();
  if (!at_end) {
    return Invalid(file, ": certificate ", certificates.size() + 1, " is damaged: ", reason);
  }
  if (certificates.empty()) return Invalid(file, " holds no certificate");
  return certificates;
}

absl::StatusOr<OwnedKey> ParseKey(const std::string& pem, const std::string& file) {
  OwnedKey key(PEM_read_bio_PrivateKey(ReaderOf(pem).get(), nullptr, NoPassword, nullptr));
  const std::string reason = TakeOpenSslReason();
  if (key != nullptr) return key;
  if (!absl::StrContains(pem, "PRIVATE KEY-----")) return Invalid(file, " holds no private key");
  if (absl::StrContains(pem, "ENCRYPTED")) {
    return Invalid(file, " is encrypted; write it without a password, with `openssl pkey`");
  }
  return Invalid(file, ": the key is damaged or of an unknown kind: ", reason);
}

absl::Status CheckServerIdentity(const AccessOptions& options, TlsFiles& files) {
  const std::string chain_file = DescribeFlagFile("--tls-cert", options.tls_cert);
  const std::string key_file = DescribeFlagFile("--tls-key", options.tls_key);
  GRUVE_ASSIGN_OR_RETURN(const auto chain, ParseCertificates(files.certificate_chain, chain_file));
  GRUVE_ASSIGN_OR_RETURN(const OwnedKey key, ParseKey(files.key, key_file));
  X509* own = chain[0].get();
  if (X509_check_private_key(own, key.get()) != 1) {
    ERR_clear_error();
    return Invalid(key_file, " is not the key of the first certificate in ", chain_file);
  }
  const std::unique_ptr<SSL_CTX, FreeWith<SSL_CTX_free>> context(SSL_CTX_new(TLS_server_method()));
  if (context == nullptr || SSL_CTX_use_certificate(context.get(), own) != 1) {
    return Invalid(chain_file, " cannot be used: ", TakeOpenSslReason());
  }
  if (X509_cmp_current_time(X509_get0_notAfter(own)) < 0) {
    files.warnings.push_back(chain_file + " has expired, and clients will refuse it");
  } else if (X509_cmp_current_time(X509_get0_notBefore(own)) > 0) {
    files.warnings.push_back(chain_file + " is not valid yet, and clients will refuse it");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TlsFiles> ReadTlsFiles(const AccessOptions& options) {
  TlsFiles files;
  if (options.tls_cert.empty() != options.tls_key.empty()) {
    return Invalid("--tls-cert and --tls-key must be given together");
  }
  if (options.tls_cert.empty()) {
    if (options.tls_client_ca.empty()) return files;
    return Invalid("--tls-client-ca needs --tls-cert and --tls-key");
  }
  GRUVE_ASSIGN_OR_RETURN(files.certificate_chain, ReadPem("--tls-cert", options.tls_cert));
  GRUVE_ASSIGN_OR_RETURN(files.key, ReadPem("--tls-key", options.tls_key));
  GRUVE_RETURN_IF_ERROR(CheckServerIdentity(options, files));
  if (options.tls_client_ca.empty()) return files;
  GRUVE_ASSIGN_OR_RETURN(files.client_authorities,
                         ReadPem("--tls-client-ca", options.tls_client_ca));
  GRUVE_RETURN_IF_ERROR(
      ParseCertificates(files.client_authorities,
                        DescribeFlagFile("--tls-client-ca", options.tls_client_ca))
          .status());
  return files;
}

}  // namespace gruve
