#ifndef GRUVE_OPEN_INFERENCE_EXCHANGE_H_
#define GRUVE_OPEN_INFERENCE_EXCHANGE_H_

#include <array>
#include <functional>
#include <string>

#include "google/protobuf/arena.h"
#include "gruve/open_inference/model_name.h"
#include "gruve/open_inference/parameters.h"
#include "gruve/rpc/call.h"
#include "gruve/session/session.h"
#include "inference/inference.pb.h"

namespace gruve::open_inference {

struct ErrorReply;

// One request to infer, and its response. One thread uses it at a time.
class Exchange {
 public:
  // How an answer travels.
  enum class Route : uint8_t { kUnary, kStream, kStreamThatErrorsEnd };

  Exchange(Call& call, Route route) : call_(call), route_(route) {}

  // Parses the request, and checks what needs no model. Even after an error, `name()` and
  // `marks()` say which sequence it is a step of, if that can be told.
  absl::Status Read();

  bool is_parsed() const { return is_parsed_; }
  // A hash of the request's id, marks and inputs, which is the same if it is sent again.
  uint64_t Fingerprint() const;

  Call& call() const { return call_; }
  const ModelName& name() const { return name_; }
  const SequenceMarks& marks() const { return marks_; }
  // Borrowed from the request.
  NamedTensors& inputs() { return inputs_; }

  // An error if the request asks for an output that `model` lacks.
  absl::Status CheckOutputs(const Model& model) const;
  bool wants_all_outputs() const { return request_.outputs().empty(); }
  bool NamesOutput(const std::string& output) const { return PlaceOf(output) >= 0; }
  // Zeroed memory in the response, within the limits on a reply. The request must want the output.
  absl::StatusOr<Tensor> AddOutput(const std::string& output, DataType type, const Shape& shape);
  // Counts an output against those limits, for CopyOutput to add once its step has run.
  absl::StatusOr<Dims> Reserve(const std::string& output, DataType type, const Shape& shape);
  void CopyOutput(const std::string& output, const Tensor& tensor);
  // Memory, within the same limits, for an output that must be computed but is not wanted.
  absl::StatusOr<Tensor> DropOutput(const std::string& output, DataType type, const Shape& shape);

  // Either ends the call.
  void Succeed(int64_t version);
  void Fail(const absl::Status& status);
  // Has either call `on_end` first. After a failure, it is then for `on_end` to end the call.
  void OnEnd(std::function<void(const Exchange&, const absl::Status&)> on_end) {
    on_end_ = std::move(on_end);
  }
  ErrorReply error_reply() const;

 private:
  absl::Status CheckRequest();
  void IdentifySequence();
  absl::Status PlaceRequestedOutputs();
  // Among the requested outputs, or -1.
  int PlaceOf(const std::string& output) const;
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
  SequenceMarks marks_;
  NamedTensors inputs_;
  int64_t reply_bytes_ = 0;
  bool is_parsed_ = false;
  std::function<void(const Exchange&, const absl::Status&)> on_end_;
};

// What it takes to answer a request with an error, once the request itself has been freed.
struct ErrorReply {
  // Ends the call.
  void Send(const absl::Status& status) const;

  Call& call;
  Exchange::Route route;
  std::string request_id;
};

}  // namespace gruve::open_inference

#endif  // GRUVE_OPEN_INFERENCE_EXCHANGE_H_
