// The server's methods. Handlers only convert messages, and delegate.

#ifndef GRUVE_SERVER_HANDLERS_H_
#define GRUVE_SERVER_HANDLERS_H_

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "google/protobuf/arena.h"
#include "gruve/repository/repository.h"
#include "gruve/rpc/call.h"
#include "gruve/session/scheduler.h"

namespace gruve {

// `models` must outlive the methods.
void AddModelMethods(Repository& models, std::vector<Method>& methods);
void AddInferMethods(const Repository& models, std::vector<Method>& methods);
void AddSessionMethods(Repository& models, std::vector<Method>& methods);
void AddStepMethods(const Repository& models, std::vector<Method>& methods);
void AddHealthMethods(std::vector<Method>& methods);

// The rest is what handlers share.

// The most sessions that one message may name.
inline constexpr int kMaxSessionsInMessage = 1 << 16;
absl::Status CheckSessionCount(int count);

// A method of gruve.v1.Gruve.
const google::protobuf::MethodDescriptor* GruveMethod(const std::string& name);

// Counts an output of `bytes` against the limits on a reply, whose size so far is `reply_bytes`.
absl::Status ReserveOutput(const std::string& name, int64_t bytes, int64_t& reply_bytes,
                           Call& call);

// Adds an output to `outputs`, within the limits on a reply, and returns its zeroed memory.
absl::StatusOr<Tensor> AddReplyTensor(const std::string& name, DataType type, const Shape& shape,
                                      google::protobuf::RepeatedPtrField<v1::Tensor>& outputs,
                                      int64_t& reply_bytes, Call& call);

void FillRowError(int row, const absl::Status& status, v1::RowError& error);

// A message whose parts come from one block. That spares a lone step a dozen allocations, and a
// full message one for each id.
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

// Where a request is parsed and handled.
enum class Lane : uint8_t { kWorker, kBulk, kBulkIfLarge };

// `handle(request, call, worker)` gets the parsed request as a shared_ptr.
template <typename Request, typename Handle>
Method UnaryMethod(const google::protobuf::MethodDescriptor* descriptor, Lane lane, Handle handle) {
  constexpr int64_t kLargeRequestBytes = 256 << 10;
  const auto parse_and_handle = [handle](Call& call, Worker& worker) {
    if (const absl::Status status = call.CheckWanted(); !status.ok()) return call.Fail(status);
    const auto request = std::make_shared<Request>();
    if (const absl::Status status = call.Parse(*request); !status.ok()) return call.Fail(status);
    handle(request, call, worker);
  };
  return {descriptor, [lane, parse_and_handle](Call& call, Worker& worker) {
            if (lane == Lane::kWorker ||
                (lane == Lane::kBulkIfLarge && call.request_bytes() < kLargeRequestBytes)) {
              return parse_and_handle(call, worker);
            }
            worker.Schedule(
                [parse_and_handle, &call](Worker& bulk) { parse_and_handle(call, bulk); },
                /*is_long=*/true);
          }};
}

// For `answer(request, worker)`, which returns a StatusOr of the response.
template <typename Request, typename AnswerAtOnce>
Method SimpleMethod(const google::protobuf::MethodDescriptor* descriptor, Lane lane,
                    AnswerAtOnce answer) {
  return UnaryMethod<Request>(descriptor, lane,
                              [answer](const auto& request, Call& call, Worker& worker) {
                                Answer(call, answer(*request, worker));
                              });
}

}  // namespace gruve

#endif  // GRUVE_SERVER_HANDLERS_H_
