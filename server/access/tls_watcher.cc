#include "gruve/access/tls_watcher.h"

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "gruve/log/log.h"

namespace gruve {

std::shared_ptr<const TlsFiles> TlsWatcher::Current() const {
  const MutexLock lock(mutex_);
  return current_;
}

void TlsWatcher::Refresh() {
  if (options_.tls_cert.empty()) return;
  for (const std::string& path : {options_.tls_cert, options_.tls_key, options_.tls_client_ca}) {
    // A pipe can be read only once.
    if (std::error_code ignored; std::filesystem::is_other(path, ignored)) return;
  }
  absl::StatusOr<TlsFiles> read = ReadTlsFiles(options_);
  if (read != last_read_) {
    last_read_ = std::move(read);
    is_settled_ = false;
    return;
  }
  if (std::exchange(is_settled_, true)) return;
  if (!read.ok()) {
    return LogError(absl::StrCat(read.status().message(), "; the earlier TLS files stay in use"));
  }
  for (const std::string& warning : read->warnings) LogWarning(warning);
  {
    const MutexLock lock(mutex_);
    // The warnings also change when a certificate expires.
    const bool is_same =
        std::tie(read->certificate_chain, read->key, read->client_authorities) ==
        std::tie(current_->certificate_chain, current_->key, current_->client_authorities);
    if (is_same) return;
    current_ = std::make_shared<const TlsFiles>(*std::move(read));
  }
  LogInfo("the TLS files have changed");
}

}  // namespace gruve
