// How handlers see RPCs. Nothing here needs gRPC's headers.

#ifndef GRUVE_RPC_CALL_H_
#define GRUVE_RPC_CALL_H_

#include <functional>
#include <memory>
#include <string_view>

#include "absl/status/status.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/message.h"
#include "gruve/graph/requester.h"

namespace gruve {

class Worker;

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
  // At most once.
  virtual absl::Status Parse(google::protobuf::Message& request) = 0;
  // Counts `bytes` against the server's limit on requests under way, until the answer is sent.
  virtual absl::Status Reserve(int64_t bytes) = 0;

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
  // In place of Handle, when the server is too busy. The request can be parsed, though it may have
  // lost its fields of over 1 KiB. It must be answered at once, and briefly.
  virtual void Refuse(Call& call, const absl::Status& why) { call.Fail(why); }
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

// One of the two functions is set. They are called on many threads at once.
struct Method {
  const google::protobuf::MethodDescriptor* descriptor = nullptr;
  std::function<void(Call&, Worker&)> handle;
  std::function<std::unique_ptr<Conversation>()> converse;
  Audience audience = Audience::kUsers;
  // gRPC gives a connection's calls to one worker, in order, for as long as that is waiting for
  // one. The rest go to any worker. This is how many each waits for, at about 4 KiB a call.
  int calls_awaited = 1;
};

inline Method OpenTo(Audience audience, Method method) {
  method.audience = audience;
  return method;
}

}  // namespace gruve

#endif  // GRUVE_RPC_CALL_H_
