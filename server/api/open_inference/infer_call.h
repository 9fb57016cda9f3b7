// One ModelInfer request and its response: parsing, checks, and the building of the answer.

#ifndef GRUVE_API_OPEN_INFERENCE_INFER_CALL_H_
#define GRUVE_API_OPEN_INFERENCE_INFER_CALL_H_

#include <array>
#include <functional>
#include <string>

#include "google/protobuf/arena.h"
#include "gruve/api/common/call.h"
#include "gruve/api/open_inference/parameters.h"
#include "gruve/session/session.h"
#include "inference/inference.pb.h"

namespace gruve::open_inference {

struct ErrorReply;

// Only one thread may use it at a time.
class InferCall {
 public:
  // How the answer is sent. An error on a stream is a message, unless the client has asked that
  // errors end the stream.
  enum class Route : uint8_t { kUnary, kStream, kStreamEndsOnError };

  InferCall(Call& call, Route route) : call_(call), route_(route) {}

  // Parses the request, and makes the checks that do not depend on the model. Even after an error,
  // `name()` and `sequence()` identify the request's sequence, if those fields could be read.
  absl::Status Read();

  bool is_parsed() const { return is_parsed_; }
  // Hashes the request's id, sequence flags and inputs, so that a retry can be recognised.
  uint64_t Fingerprint() const;

  Call& call() const { return call_; }
  const ModelName& name() const { return name_; }
  const SequenceParameters& sequence() const { return sequence_; }
  // The tensors point into the request.
  NamedTensors& inputs() { return inputs_; }

  // Returns an error if the request asks for an output that `model` lacks.
  absl::Status CheckOutputs(const Model& model) const;
  bool wants_all_outputs() const { return request_.outputs().empty(); }
  bool NamesOutput(const std::string& output) const { return OutputIndexOf(output) >= 0; }
  // Counts an output against the limits on a reply.
  absl::Status Reserve(const std::string& output, int64_t bytes);
  // These add a wanted output that has been reserved. The first returns its zeroed memory.
  absl::StatusOr<Tensor> AddOutput(const std::string& output, DataType type, const Shape& shape);
  void CopyOutput(const std::string& output, const Tensor& tensor);
  // Leaves an output out of the response, if it was added.
  void WithdrawOutput(const std::string& output);

  // Each of these ends the call.
  void Succeed(int64_t version);
  void Fail(const absl::Status& status);
  // Makes Succeed and Fail call `on_end` first. After a failure, `on_end` must end the call itself.
  void OnEnd(std::function<void(const InferCall&, const absl::Status&)> on_end) {
    on_end_ = std::move(on_end);
  }
  ErrorReply error_reply() const;

 private:
  absl::Status CheckRequest();
  void IdentifySequence();
  absl::Status PlaceRequestedOutputs();
  // Returns the output's index among those that the request names, or -1.
  int OutputIndexOf(const std::string& output) const;
  std::string& DescribeOutput(const std::string& output, DataType type, const Shape& shape);

  Call& call_;
  const Route route_;

  // Holds both messages of a small step, which then allocate little but their tensors' bytes.
  alignas(8) std::array<char, 3072> block_;
  google::protobuf::Arena arena_{block_.data(), block_.size()};
  inference::ModelInferRequest& request_ =
      *google::protobuf::Arena::CreateMessage<inference::ModelInferRequest>(&arena_);
  inference::ModelStreamInferResponse& envelope_ =
      *google::protobuf::Arena::CreateMessage<inference::ModelStreamInferResponse>(&arena_);
  inference::ModelInferResponse& response_ = *envelope_.mutable_infer_response();

  ModelName name_;
  SequenceParameters sequence_;
  NamedTensors inputs_;
  int64_t reply_bytes_ = 0;
  bool is_parsed_ = false;
  std::function<void(const InferCall&, const absl::Status&)> on_end_;
};

// All that is needed to answer a request with an error, once the request itself has been freed.
struct ErrorReply {
  // Ends the call.
  void Send(const absl::Status& status) const;

  Call& call;
  InferCall::Route route;
  std::string request_id;
};

}  // namespace gruve::open_inference

#endif  // GRUVE_API_OPEN_INFERENCE_INFER_CALL_H_
