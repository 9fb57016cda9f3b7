// Keeps the server's TLS files current, so that certificates are renewed without a restart.

#ifndef GRUVE_ACCESS_TLS_WATCHER_H_
#define GRUVE_ACCESS_TLS_WATCHER_H_

#include <memory>

#include "gruve/access/tls_files.h"
#include "gruve/base/mutex.h"

namespace gruve {

class TlsWatcher {
 public:
  // `files` are those that `options` gave at the start.
  TlsWatcher(AccessOptions options, TlsFiles files)
      : options_(std::move(options)),
        last_read_(files),
        current_(std::make_shared<const TlsFiles>(std::move(files))) {}

  // Returns another pointer each time that the files have changed. Thread-safe.
  std::shared_ptr<const TlsFiles> Current() const;
  // Reads the files again. They may be half written, or only one of a pair may be new. So a change
  // takes effect, or its error is logged, after two equal reads in a row. Only one thread may call
  // it.
  void Refresh();

 private:
  const AccessOptions options_;
  absl::StatusOr<TlsFiles> last_read_;
  bool is_settled_ = true;

  mutable Mutex mutex_;
  std::shared_ptr<const TlsFiles> current_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gruve

#endif  // GRUVE_ACCESS_TLS_WATCHER_H_
