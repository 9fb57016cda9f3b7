// The routes that convert a request into a call of a gRPC method's own handler: KServe's REST
// protocol under /v2, and the listings under /v1.

#include <algorithm>

#include "absl/strings/ascii.h"
#include "google/protobuf/util/json_util.h"
#include "gruve/api/web/json_tensors.h"
#include "gruve/api/web/rest_infer.h"
#include "gruve/api/web/routes.h"
#include "gruve/json/message_json.h"
#include "gruve/tensor/status.h"

namespace gruve::web {
namespace {

using google::protobuf::DynamicCastToGenerated;
using google::protobuf::Message;

// Sets the first of the `fields` that the message has.
void SetTextField(Message& message, std::initializer_list<const char*> fields,
                  const std::string& value) {
  for (const char* name : fields) {
    if (const auto* field = message.GetDescriptor()->FindFieldByName(name)) {
      return message.GetReflection()->SetString(&message, field, value);
    }
  }
}

// The values of a repository call's parameters are not read, so this keeps only their names.
absl::Status ParseSmallBody(std::string_view body, Message& request) {
  constexpr size_t kMaxBytes = 1 << 20;
  if (absl::StripAsciiWhitespace(Piece(body)).empty()) return absl::OkStatus();
  if (body.size() > kMaxBytes)
    return TooLarge("the body is above the limit of ", kMaxBytes, " bytes");
  GRUVE_ASSIGN_OR_RETURN(const JsonDocument document,
                         JsonDocument::Parse(body, [](int, const std::string&) { return false; }));
  Json fields = document.root();
  if (const auto parameters = fields.find("parameters");
      parameters != fields.end() && parameters->is_object()) {
    for (Json& value : *parameters) value = Json::object();
  }
  const auto status = google::protobuf::util::JsonStringToMessage(fields.dump(), &request);
  if (status.ok()) return absl::OkStatus();
  return Invalid("the body does not fit this call: ", Quoted(status.message().ToString()));
}

// The protocol says by its status whether something is ready.
WebResponse ReadyResponse(bool is_ready, const std::string& fields, const absl::Status& otherwise) {
  WebResponse response = is_ready ? WebResponse{"{}\n"} : WebResponse::Error(otherwise);
  response.body.insert(1, absl::StrCat(fields, R"("ready":)", is_ready ? "true" : "false,"));
  response.code = absl::StatusCode::kOk;
  return response;
}

// It owns itself until it is answered.
class RestCall final : public Call {
 public:
  // `model` is the name that the method is given. `field` is the part of its response to send, if
  // that is not the whole.
  RestCall(WebCall& call, std::string model, const char* field)
      : call_(call), model_(std::move(model)), field_(field) {}

  uint64_t owner() const override { return call_.owner(); }
  std::string_view Header(std::string_view name) const override { return call_.Header(name); }
  bool server_is_ready() const override { return call_.server_is_ready(); }
  absl::Status CheckWanted() const override { return call_.CheckWanted(); }
  TimePoint began_at() const override { return call_.began_at(); }
  bool RunLater(std::chrono::nanoseconds delay, const std::function<void()>& task) override {
    return call_.RunLater(delay, task);
  }
  void TakeTurn(Turn&& turn, Worker& worker) override {
    turn.run(StepOrder::kKnownIfAlone, worker);
  }

  // JSON takes about ten times as long to parse as a message of the same size.
  int64_t request_bytes() const override {
    return std::ssize(call_.body()) * (Header(kJsonLengthHeader).empty() ? 8 : 1);
  }

  // An output is copied into the response, where as text it takes about three times as much.
  absl::Status Reserve(int64_t bytes) override {
    return call_.Reserve(bytes * (binary_.by_default ? 2 : 4));
  }

  absl::Status Parse(Message& request) override {
    if (!parse_status_.ok()) return parse_status_;
    if (auto* infer = DynamicCastToGenerated<inference::ModelInferRequest>(&request)) {
      absl::StatusOr<BinaryOutputs> binary = ParseInferBody(call_.body(), call_, *infer);
      parse_status_ = binary.status();
      if (binary.ok()) binary_ = *std::move(binary);
    } else {
      parse_status_ = ParseSmallBody(call_.body(), request);
    }
    SetTextField(request, {"model_name", "name", "model"}, model_);
    SetTextField(request, {"model_version", "version"}, call_.target().InPath("version"));
    return parse_status_;
  }

  void Reply(const Message& response) override { End(ToWeb(response)); }
  void Fail(const absl::Status& status) override { End(WebResponse::Error(status)); }

 private:
  WebResponse ToWeb(const Message& response) const {
    if (const auto* infer = DynamicCastToGenerated<inference::ModelInferResponse>(&response)) {
      return InferResponseToWeb(*infer, binary_);
    }
    if (const auto* server = DynamicCastToGenerated<inference::ServerReadyResponse>(&response)) {
      return ReadyResponse(server->ready(), "", absl::UnavailableError("the server is draining"));
    }
    if (const auto* model = DynamicCastToGenerated<inference::ModelReadyResponse>(&response)) {
      return ReadyResponse(model->ready(), absl::StrCat(R"("name":)", TextToJson(model_), ","),
                           absl::NotFoundError("model " + Quoted(model_) + " is not served"));
    }
    return {MessageToJson(response, field_) + "\n"};
  }

  void End(WebResponse response) {
    WebCall& call = call_;
    delete this;
    call.Respond(std::move(response));
  }

  WebCall& call_;
  const std::string model_;
  const char* const field_;
  BinaryOutputs binary_;
  absl::Status parse_status_;
};

class RestRouteList {
 public:
  RestRouteList(std::span<const Method> methods, std::vector<Route>& routes)
      : methods_(methods), routes_(routes) {}

  // `suffix` follows the model's name, as in "vad/sequence".
  void Add(const char* verb, const std::string& pattern, std::string_view method_name,
           const char* field = "", const char* suffix = "") {
    const Method& method = *std::ranges::find(
        methods_, method_name, [](const Method& each) { return each.descriptor->name(); });
    const auto convert = [field, suffix](WebCall& call) -> Call& {
      return *new RestCall(call, call.target().InPath("model") + suffix, field);
    };
    Route& route =
        routes_.emplace_back(Route{verb, pattern, std::string(method_name), method.role});
    route.handle = [convert, handle = method.handle](WebCall& call, Worker& worker) {
      handle(convert(call), worker);
    };
    if (!method.refuse_in_order) return;
    route.refuse = [convert, refuse = method.refuse_in_order](
                       WebCall& call, const absl::Status& why, Worker& worker) {
      refuse(convert(call), why, worker);
    };
  }

  void AddForModel(const char* verb, const char* ending, std::string_view method_name,
                   const char* field = "") {
    for (const char* suffix : {"", "/sequence"}) {
      for (const char* version : {"", "/versions/{version}"}) {
        Add(verb, absl::StrCat("/v2/models/{model}", suffix, version, ending), method_name, field,
            suffix);
      }
    }
  }

  void AddRefusal(const char* pattern, std::string_view method_name) {
    for (const char* verb : {"GET", "POST"}) Add(verb, pattern, method_name);
  }

 private:
  const std::span<const Method> methods_;
  std::vector<Route>& routes_;
};

}  // namespace

void AddRestRoutes(std::span<const Method> methods, std::vector<Route>& routes) {
  RestRouteList list(methods, routes);
  list.AddForModel("POST", "/infer", "ModelInfer");
  list.Add("GET", "/v2", "ServerMetadata");
  list.Add("GET", "/v2/health/live", "ServerLive");
  list.Add("GET", "/v2/health/ready", "ServerReady");
  list.Add("GET", "/v2/models/stats", "ModelStatistics");
  list.AddForModel("GET", "", "ModelMetadata");
  list.AddForModel("GET", "/ready", "ModelReady");
  list.AddForModel("GET", "/config", "ModelConfig", "config");
  list.AddForModel("GET", "/stats", "ModelStatistics");
  list.Add("POST", "/v2/repository/index", "RepositoryIndex", "models");
  list.Add("POST", "/v2/repository/models/{model}/load", "RepositoryModelLoad");
  list.Add("POST", "/v2/repository/models/{model}/unload", "RepositoryModelUnload");
  list.AddRefusal("/v2/systemsharedmemory/*", "SystemSharedMemoryStatus");
  list.AddRefusal("/v2/cudasharedmemory/*", "CudaSharedMemoryStatus");
  list.AddRefusal("/v2/trace/setting", "TraceSetting");
  list.AddRefusal("/v2/models/{model}/trace/setting", "TraceSetting");
  list.AddRefusal("/v2/logging", "LogSettings");

  list.Add("GET", "/v1/status", "GetStatus");
  list.Add("GET", "/v1/models", "ListModels", "models");
  list.Add("GET", "/v1/models/{model}", "DescribeModel");
}

}  // namespace gruve::web
