// What the handlers of both APIs share. A handler only converts messages, and leaves the work to
// the serving library.

#ifndef GRUVE_API_COMMON_HANDLERS_H_
#define GRUVE_API_COMMON_HANDLERS_H_

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "google/protobuf/arena.h"
#include "gruve/api/common/call.h"
#include "gruve/repository/repository.h"
#include "gruve/serving/session_context.h"

namespace gruve {

// The models and sessions that handlers use. It must outlive the methods and their calls.
struct Backend {
  Repository& models;
  SessionStorage sessions;
  // Names the owners in the admin's listings. It may be null if no caller is the admin.
  const Authenticator* authenticator = nullptr;
};

// A larger request is parsed in the bulk pool, where that delays no stream.
inline constexpr int64_t kLargeRequestBytes = 256 << 10;

// Counts an output of `bytes` against the limits on a reply, whose size so far is `reply_bytes`.
absl::Status ReserveOutput(const std::string& name, int64_t bytes, int64_t& reply_bytes,
                           Caller& call);

// A message whose parts are allocated from one block. That saves a small step a dozen allocations,
// and a large one an allocation for each id.
template <typename Message>
class MessageInArena {
 public:
  Message& operator*() const { return *message_; }
  Message* operator->() const { return message_; }

 private:
  alignas(8) std::array<char, 1024> block_;
  google::protobuf::Arena arena_{block_.data(), block_.size()};
  Message* const message_ = google::protobuf::Arena::CreateMessage<Message>(&arena_);
};

template <typename Response>
void Answer(Call& call, const absl::StatusOr<Response>& response) {
  if (response.ok()) {
    call.Reply(*response);
  } else {
    call.Fail(response.status());
  }
}

// Each value is the size in bytes from which a request goes to the bulk pool.
enum class RunOn : int64_t {
  kBulkPool = 0,
  // A request of this size can name hundreds of sessions, which would hold up a worker's streams.
  kBulkPoolIfManyIds = 1024,
  kBulkPoolIfLarge = kLargeRequestBytes,
  kWorker = INT64_MAX,
};

// Returns a method that parses its request into a shared_ptr, and calls `handle(request, call,
// worker)`, which must end the call.
template <typename Request, typename Handle>
Method UnaryMethod(const google::protobuf::MethodDescriptor* descriptor, RunOn run_on,
                   Handle handle) {
  const auto parse_and_handle = [handle](Call& call, Worker& worker) {
    if (const absl::Status status = call.CheckWanted(); !status.ok()) return call.Fail(status);
    const auto request = std::make_shared<Request>();
    if (const absl::Status status = call.Parse(*request); !status.ok()) return call.Fail(status);
    handle(request, call, worker);
  };
  return {descriptor, [run_on, parse_and_handle](Call& call, Worker& worker) {
            if (call.request_bytes() < static_cast<int64_t>(run_on)) {
              return parse_and_handle(call, worker);
            }
            worker.Schedule(
                [parse_and_handle, &call](Worker& bulk) { parse_and_handle(call, bulk); },
                /*is_long=*/true, call.owner());
          }};
}

// Returns a method that replies with the StatusOr that `answer(request, worker)` returns.
template <typename Request, typename MakeResponse>
Method SimpleMethod(const google::protobuf::MethodDescriptor* descriptor, RunOn run_on,
                    MakeResponse answer) {
  return UnaryMethod<Request>(descriptor, run_on,
                              [answer](const auto& request, Call& call, Worker& worker) {
                                Answer(call, answer(*request, worker));
                              });
}

}  // namespace gruve

#endif  // GRUVE_API_COMMON_HANDLERS_H_
