// How handlers see RPCs. Nothing here needs gRPC's headers.

#ifndef GRUVE_RPC_CALL_H_
#define GRUVE_RPC_CALL_H_

#include <chrono>
#include <functional>
#include <memory>
#include <string_view>

#include "absl/status/status.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/message.h"
#include "gruve/graph/requester.h"

namespace gruve {

class Worker;

// What is known of a step's place in its sequence, when its turn comes.
enum class StepOrder : uint8_t {
  kKnown,
  // An earlier call ended before its request was read, and may have been a step of the sequence.
  kAfterLostCall,
  // It came with another step of its sequence as the connection opened. gRPC's clients shuffle the
  // calls that have waited for a connection.
  kShuffled,
  // This build of gRPC does not let calls be numbered.
  kUnnumbered,
};

// A step's claim to its place among the calls of its connection.
struct Turn {
  // A hash that identifies its sequence, and whether it starts that afresh.
  uint64_t sequence = 0;
  bool starts = false;
  std::function<void(StepOrder, Worker&)> run;
};

// One request that awaits its answer: a unary call, or one message of a stream. A handler may pass
// it among threads, and must end it with exactly one Reply or Fail, after which it is gone.
class Call : public Requester {
 public:
  // Whose sessions it may use: 0 without tokens or certificates, and otherwise the same on every
  // server.
  virtual uint64_t owner() const { return 0; }
  // A header of the call or its stream, or empty. `name` is in lower case.
  virtual std::string_view Header(std::string_view /*name*/) const { return {}; }
  // False once the server has begun to drain.
  virtual bool server_is_ready() const { return true; }

  virtual int64_t request_bytes() const = 0;
  // At most once, unless it fails with RESOURCE_EXHAUSTED.
  virtual absl::Status Parse(google::protobuf::Message& request) = 0;
  // Makes a request that is to be refused cheap to parse, by leaving out its fields of over 1 KiB.
  virtual void DropLongFields() {}
  // Counts `bytes` against the server's limit on requests under way, until the answer is sent.
  virtual absl::Status Reserve(int64_t bytes) = 0;

  // When its headers arrived or, on a stream, its message.
  virtual std::chrono::steady_clock::time_point began_at() const {
    return std::chrono::steady_clock::now();
  }
  // For a method that keeps order. Runs `turn` once each earlier call of the connection has had its
  // turn or given it up: at once if it can, and otherwise later on the same worker. A stream's
  // messages are in order already.
  virtual void TakeTurn(Turn&& turn, Worker& worker) { turn.run(StepOrder::kKnown, worker); }
  // For a request whose order does not matter. A call that is answered before either of these two
  // is taken to have been a step of an unknown sequence.
  virtual void GiveUpTurn() {}
  // Runs `task` after `delay`, or returns false if this kind of call has no timers.
  virtual bool RunLater(std::chrono::nanoseconds /*delay*/, const std::function<void()>& /*task*/) {
    return false;
  }

  // Before a Reply that carries an error, so that it is counted as one.
  virtual void CountAs(absl::StatusCode /*code*/) {}
  virtual void Reply(const google::protobuf::Message& response) = 0;
  // On a stream, this ends the stream.
  virtual void Fail(const absl::Status& status) = 0;

 protected:
  ~Call() = default;
};

// The server's side of one stream. Its members are called one at a time.
class Conversation {
 public:
  virtual ~Conversation() = default;

  // In the order of the messages.
  virtual void Handle(Call& call, Worker& worker) = 0;
  // In place of Handle, when the server is too busy. The request does not count against the limit
  // on bytes, so it must not be kept, and its answer must be brief.
  virtual void Refuse(Call& call, const absl::Status& why, Worker& /*worker*/) { call.Fail(why); }
  // Whether replies are sent in the order of the requests. A Fail then follows the earlier replies,
  // and the later ones are dropped.
  virtual bool AnswersInOrder() const { return false; }
  // Whether it stays open after the client's last message, until the client or the server goes.
  virtual bool OutlastsRequests() const { return false; }
  // A message to send when the server begins to drain, or null.
  virtual const google::protobuf::Message* Farewell() { return nullptr; }
  // After the last answer.
  virtual void End(Worker& /*worker*/) {}
};

// Who may call a method.
enum class Audience : uint8_t {
  // For probes. The request of a caller who is not a user is never read, and parses as empty.
  kAnyone,
  kUsers,
  // For loading and unloading models.
  kAdmin,
};

// Either `handle` or `converse` is set. The functions are called on many threads at once.
struct Method {
  const google::protobuf::MethodDescriptor* descriptor = nullptr;
  std::function<void(Call&, Worker&)> handle;
  std::function<std::unique_ptr<Conversation>()> converse;
  Audience audience = Audience::kUsers;
  // Setting this makes a unary method keep order: see Call::TakeTurn. It is called as
  // Conversation::Refuse is, since a refused request has its place in the order too.
  std::function<void(Call&, const absl::Status&, Worker&)> refuse_in_order;
  // gRPC gives a connection's calls to one worker, where they can share a batch, for as long as
  // that is waiting for one. This is how many each waits for, at about 4 KiB a call.
  int calls_awaited = 1;
};

inline Method OpenTo(Audience audience, Method method) {
  method.audience = audience;
  return method;
}

}  // namespace gruve

#endif  // GRUVE_RPC_CALL_H_
