// Single calls to a real server, with no client to replay or retry them.

#ifndef GRUVE_TESTS_DURABILITY_CALLS_H_
#define GRUVE_TESTS_DURABILITY_CALLS_H_

#include <string>
#include <vector>

#include "../server/raw_client.h"
#include "gruve/proto/convert.h"
#include "gruve/testing/checks.h"
#include "gruve/testing/server_process.h"

namespace gruve {

template <typename Response>
absl::StatusOr<Response> CallGruve(const ServerProcess& server, const std::string& method,
                                   const google::protobuf::Message& request) {
  GRUVE_ASSIGN_OR_RETURN(
      const std::string bytes,
      RawUnary(server.address(), "/gruve.v1.Gruve/" + method, request.SerializeAsString()));
  Response response;
  EXPECT_TRUE(response.ParseFromString(bytes));
  return response;
}

// A request that names sessions of the model "gru".
template <typename Request>
Request Naming(const std::vector<std::string>& ids) {
  Request request;
  request.set_model("gru");
  for (const std::string& id : ids) request.add_ids(id);
  return request;
}

// That of the first row that failed.
template <typename Response>
absl::Status RowStatus(const Response& response) {
  if (response.errors().empty()) return absl::OkStatus();
  return StatusFromProto(response.errors(0).code(), response.errors(0).message());
}

// A session of the model "gru", with all of its frames and the outputs that they must give.
struct RawStream {
  absl::Status Open(const ServerProcess& server) {
    GRUVE_ASSIGN_OR_RETURN(const auto opened,
                           CallGruve<v1::OpenSessionsResponse>(
                               server, "OpenSessions", Naming<v1::OpenSessionsRequest>({id})));
    generation = opened.generations(0);
    return absl::OkStatus();
  }

  v1::StepResponse Step(const ServerProcess& server, int64_t start, int64_t count) const {
    auto request = Naming<v1::StepRequest>({id});
    request.add_generations(generation);
    request.add_positions(start);
    const Tensor part = x.Slice(0, start, count);
    EXPECT_OK(TensorsToProto(NamedTensors{{"x", part.View(part.dims().By(1))}},
                             *request.mutable_inputs()));
    return Must(CallGruve<v1::StepResponse>(server, "Step", request));
  }

  ::testing::AssertionResult Continues(const ServerProcess& server, int64_t start,
                                       int64_t count) const {
    const v1::StepResponse response = Step(server, start, count);
    if (!response.errors().empty()) return IsOk(RowStatus(response));
    return IsClose(Must(BorrowTensors(response.outputs()))[0].tensor.At(0),
                   y.Slice(0, start, count));
  }

  absl::StatusOr<v1::SessionInfo> Get(const ServerProcess& server) const {
    v1::GetSessionRequest request;
    request.set_model("gru");
    request.set_id(id);
    return CallGruve<v1::SessionInfo>(server, "GetSession", request);
  }

  absl::Status Checkpoint(const ServerProcess& server) const {
    return RowStatus(Must(CallGruve<v1::CheckpointSessionsResponse>(
        server, "CheckpointSessions", Naming<v1::CheckpointSessionsRequest>({id}))));
  }

  std::string id;
  Tensor x;
  Tensor y;
  uint64_t generation = 0;
};

inline v1::ImportSessionsResponse Import(const ServerProcess& server,
                                         const std::vector<std::string>& records) {
  v1::ImportSessionsRequest request;
  for (const std::string& record : records) request.add_records(record);
  return Must(CallGruve<v1::ImportSessionsResponse>(server, "ImportSessions", request));
}

}  // namespace gruve

#endif  // GRUVE_TESTS_DURABILITY_CALLS_H_
