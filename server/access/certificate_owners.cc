#include "gruve/access/certificate_owners.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <set>

#include "absl/strings/escaping.h"
#include "gruve/access/identity.h"
#include "gruve/access/openssl_pointers.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// Returns the subject as RFC 2253 writes it, and then a line for each alternative name, with its
// DER encoding in hexadecimal, in sorted order. Stored sessions depend on this form.
absl::StatusOr<std::string> NamesInCertificate(std::string_view pem) {
  const auto unreadable = [] {
    return absl::UnauthenticatedError("the names in the client certificate cannot be read");
  };
  const OwnedBio reader(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
  const OwnedCertificate certificate(PEM_read_bio_X509(reader.get(), nullptr, nullptr, nullptr));
  const OwnedBio writer(BIO_new(BIO_s_mem()));
  if (certificate == nullptr ||
      X509_NAME_print_ex(writer.get(), X509_get_subject_name(certificate.get()), 0,
                         XN_FLAG_RFC2253) < 0) {
    return unreadable();
  }
  char* subject = nullptr;
  const int64_t subject_size = BIO_get_mem_data(writer.get(), &subject);
  std::string names(subject, subject + subject_size);

  const std::unique_ptr<GENERAL_NAMES, FreeWith<GENERAL_NAMES_free>> alternatives(
      static_cast<GENERAL_NAMES*>(
          X509_get_ext_d2i(certificate.get(), NID_subject_alt_name, nullptr, nullptr)));
  std::set<std::string> sorted;
  for (int index = 0; index < sk_GENERAL_NAME_num(alternatives.get()); ++index) {
    unsigned char* der = nullptr;
    const int size = i2d_GENERAL_NAME(sk_GENERAL_NAME_value(alternatives.get(), index), &der);
    if (size < 0) return unreadable();
    sorted.insert(absl::BytesToHexString(std::string(der, der + size)));
    OPENSSL_free(der);
  }
  for (const std::string& name : sorted) absl::StrAppend(&names, "\n", name);
  if (!names.empty()) return names;
  return absl::UnauthenticatedError(
      "the client certificate names nobody; give it a subject or an alternative name");
}

}  // namespace

absl::StatusOr<uint64_t> CertificateOwners::Find(std::string_view pem) {
  constexpr size_t kMaxCached = 16'384;
  MutexLock lock(mutex_);
  if (const auto found = by_pem_.find(pem); found != by_pem_.end()) return found->second;
  lock.Unlock();
  GRUVE_ASSIGN_OR_RETURN(const std::string names, NamesInCertificate(pem));
  const uint64_t owner = OwnerOf("certificate", names);
  lock.Lock();
  if (by_pem_.size() >= kMaxCached) by_pem_.clear();
  by_pem_.emplace(pem, owner);
  return owner;
}

}  // namespace gruve
