// Brings together the table, the persister and a worker, for operations on sessions.

#ifndef GRUVE_SERVING_SESSION_CONTEXT_H_
#define GRUVE_SERVING_SESSION_CONTEXT_H_

#include <vector>

#include "gruve/persistence/session_persister.h"

namespace gruve {

// Where a server keeps its sessions. It owns neither part.
struct SessionStorage {
  SessionTable* table = nullptr;
  // Null if there is no state store.
  SessionPersister* persister = nullptr;
};

// What an operation on sessions needs on the current thread. It lives on that thread's stack, so
// each callback is given a context of its own. It gathers requests for the store, and submits them
// together when it is destroyed.
class SessionContext {
 public:
  SessionContext(SessionStorage storage, Worker& worker) : storage_(storage), worker_(worker) {}
  SessionContext(const SessionContext&) = delete;
  SessionContext& operator=(const SessionContext&) = delete;
  ~SessionContext() {
    if (!requests_.empty()) persister()->Submit(requests_);
  }

  SessionStorage storage() const { return storage_; }
  SessionTable& table() const { return *storage_.table; }
  SessionPersister* persister() const { return storage_.persister; }
  Worker& worker() const { return worker_; }

  void Release(ServedSession& session, TimePoint now, bool used) const {
    table().Release(session, now, used, worker_);
  }

  // Adapts `callback(Arguments..., SessionContext&)` to the signature `(Arguments..., Worker&)`.
  // Each call creates a new context on the worker that it is given.
  template <typename... Arguments, typename Callback>
  auto Bind(Callback callback) const {
    return [storage = storage_, callback = std::move(callback)](Arguments... arguments,
                                                                Worker& worker) {
      SessionContext context(storage, worker);
      callback(arguments..., context);
    };
  }

  // There must be a store. `done(status, operation, context)` is called later, on this worker if
  // that is listening to its mailbox. See StoreRequest for `source`.
  template <typename Done>
  void AddStoreRequest(StoreOperation operation, Done done, const ServedSession* source = nullptr) {
    requests_.push_back({std::move(operation), nullptr, worker_.mailbox(),
                         Bind<const absl::Status&, StoreOperation&>(std::move(done)), source});
  }

 private:
  const SessionStorage storage_;
  Worker& worker_;
  std::vector<StoreRequest> requests_;
};

}  // namespace gruve

#endif  // GRUVE_SERVING_SESSION_CONTEXT_H_
