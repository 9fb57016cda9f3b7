// The interface between transports and handlers. A transport implements Call, and a handler is a
// Method. Nothing here needs gRPC's headers.

#ifndef GRUVE_API_COMMON_CALL_H_
#define GRUVE_API_COMMON_CALL_H_

#include <chrono>
#include <functional>
#include <memory>
#include <string_view>

#include "google/protobuf/descriptor.h"
#include "google/protobuf/message.h"
#include "gruve/serving/serving_core.h"

namespace gruve {

// A Triton step may omit its position, so steps run in the order of the calls on their connection.
// This says whether that order is known for one step.
enum class StepOrder : uint8_t {
  kKnown,
  // An earlier call ended before its request was read, and may have been a step of the sequence.
  kAfterLostCall,
  // It arrived with another step of its sequence while the connection was opening. gRPC clients
  // reorder the calls that wait for a connection.
  kShuffled,
  // This build of gRPC does not reveal the order of calls.
  kUnnumbered,
  // It came over HTTP, where steps that overlap are on different connections. Its order is known
  // only if no other step of its sequence is under way.
  kKnownIfAlone,
};

// A callback that runs when a step is first in its connection's order of calls.
struct Turn {
  // The hash of the step's sequence, and whether the step has sequence_start.
  uint64_t sequence = 0;
  bool starts = false;
  std::function<void(StepOrder, Worker&)> run;
};

// What a handler may ask of a request of any transport.
class Caller : public Requester {
 public:
  // Returns the Owner whose sessions the caller may use.
  virtual Owner owner() const { return 0; }
  // Returns whether the caller may list and close the sessions of other owners.
  virtual bool is_admin() const { return false; }
  // Returns a header of the call or its stream, or an empty string. `name` is in lower case.
  virtual std::string_view Header(std::string_view /*name*/) const { return {}; }
  // Returns false once the server has begun to drain.
  virtual bool server_is_ready() const { return true; }
  // Counts `bytes` against the server's limit on requests under way, until the answer is sent.
  virtual absl::Status Reserve(int64_t bytes) = 0;
  // Returns the arrival time of the call's headers or, on a stream, of the message.
  virtual TimePoint began_at() const { return std::chrono::steady_clock::now(); }
  // Runs `task` after `delay`, or returns false if this kind of call has no timers.
  virtual bool RunLater(std::chrono::nanoseconds /*delay*/, const std::function<void()>& /*task*/) {
    return false;
  }

 protected:
  ~Caller() = default;
};

// One request that awaits its answer: a unary call, or one message of a stream. A handler may pass
// it among threads, and must end it with exactly one Reply or Fail, and must not use it afterwards.
class Call : public Caller {
 public:
  virtual int64_t request_bytes() const = 0;
  // May be called only once, unless it fails with RESOURCE_EXHAUSTED.
  virtual absl::Status Parse(google::protobuf::Message& request) = 0;
  // Makes a request that is to be refused cheap to parse, by leaving out its fields of over 1 KiB.
  virtual void DropLongFields() {}

  // Runs `turn` once each earlier call of the connection has had its turn or given it up: at once
  // if it can, and otherwise later on the same worker. Only a method with `refuse_in_order` may
  // call it. A stream's messages are in order already.
  virtual void TakeTurn(Turn&& turn, Worker& worker) { turn.run(StepOrder::kKnown, worker); }
  // Says that the request's order does not matter. A call that is answered before TakeTurn or
  // GiveUpTurn is assumed to have been a step of an unknown sequence.
  virtual void GiveUpTurn() {}

  // Call this before a Reply that carries an error, so that the metrics count it as one.
  virtual void CountAs(absl::StatusCode /*code*/) {}
  virtual void Reply(const google::protobuf::Message& response) = 0;
  // On a stream, this ends the stream.
  virtual void Fail(const absl::Status& status) = 0;

 protected:
  ~Call() = default;
};

// The server's side of one stream. Its members are called one at a time.
class StreamHandler {
 public:
  virtual ~StreamHandler() = default;

  // Called for each message, in order.
  virtual void Handle(Call& call, Worker& worker) = 0;
  // Called in place of Handle when the server is too busy. The request does not count against
  // the limit on bytes, so it must not be kept, and its answer must be short.
  virtual void Refuse(Call& call, const absl::Status& why, Worker& /*worker*/) { call.Fail(why); }
  // If this is true, replies are sent in the order of the requests. A Fail then follows the earlier
  // replies, and the later ones are dropped.
  virtual bool AnswersInOrder() const { return false; }
  // If this is true, the stream stays open after the client's last message.
  virtual bool OutlastsRequests() const { return false; }
  // Returns a message to send when the server begins to drain, or null.
  virtual const google::protobuf::Message* DrainMessage() { return nullptr; }
  // Called after the last answer.
  virtual void End(Worker& /*worker*/) {}
};

// One RPC. It has `handle` if it is unary, and `new_stream_handler` if it is a stream. The
// functions are called on many threads at once.
struct Method {
  const google::protobuf::MethodDescriptor* descriptor = nullptr;
  std::function<void(Call&, Worker&)> handle;
  std::function<std::unique_ptr<StreamHandler>()> new_stream_handler;
  RequiredRole role = RequiredRole::kUser;
  // If this is set, the unary method keeps its calls in order (see Call::TakeTurn). It is called in
  // place of `handle` for a refused request, which also needs its turn.
  std::function<void(Call&, const absl::Status&, Worker&)> refuse_in_order;
  // The number of calls that each worker requests from gRPC in advance, at about 4 KiB each. While
  // some are left, gRPC keeps a connection's calls on that worker, where they share batches.
  int listening_calls = 1;
};

inline Method WithRole(RequiredRole role, Method method) {
  method.role = role;
  return method;
}

}  // namespace gruve

#endif  // GRUVE_API_COMMON_CALL_H_
