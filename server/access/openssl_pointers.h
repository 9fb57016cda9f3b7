// Owning pointers for OpenSSL's objects. Only this folder includes it.

#ifndef GRUVE_ACCESS_OPENSSL_POINTERS_H_
#define GRUVE_ACCESS_OPENSSL_POINTERS_H_

#include <openssl/x509.h>

#include <memory>

namespace gruve {

template <auto kFree>
struct FreeWith {
  template <typename T>
  void operator()(T* object) const {
    kFree(object);
  }
};

using OwnedBio = std::unique_ptr<BIO, FreeWith<BIO_free>>;
using OwnedCertificate = std::unique_ptr<X509, FreeWith<X509_free>>;

}  // namespace gruve

#endif  // GRUVE_ACCESS_OPENSSL_POINTERS_H_
