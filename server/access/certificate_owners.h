// Maps a client certificate to the owner of its sessions.

#ifndef GRUVE_ACCESS_CERTIFICATE_OWNERS_H_
#define GRUVE_ACCESS_CERTIFICATE_OWNERS_H_

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "gruve/base/mutex.h"

namespace gruve {

// The owner comes from the certificate's subject together with its set of alternative names, since
// some CAs identify their clients by subject alone, and others by alternative names alone. The key,
// the dates and the issuer do not count, so a renewed certificate keeps its sessions.
//
// Parsing a certificate takes longer than a step, so the results are cached. Thread-safe.
class CertificateOwners {
 public:
  // Returns UNAUTHENTICATED for a certificate that has no name at all.
  absl::StatusOr<uint64_t> Find(std::string_view pem);

 private:
  Mutex mutex_;
  std::map<std::string, uint64_t, std::less<>> by_pem_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gruve

#endif  // GRUVE_ACCESS_CERTIFICATE_OWNERS_H_
