// A request is a line "VERB TARGET", lines of headers, an empty line and a body. For a WebSocket,
// the body is messages, each of which starts with T for text or B for binary, and ends at a '|'.

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>

#include "../targets.h"
#include "absl/strings/str_split.h"
#include "gruve/access/site_policy.h"
#include "gruve/api/common/routing.h"
#include "gruve/api/web/json_tensors.h"
#include "gruve/api/web/routes.h"
#include "gruve/sound/sound_file.h"
#include "gruve/tensor/make.h"
#include "service.h"
#include "targets.h"

namespace gruve {
namespace {

// Stands for the transport. It runs the worker until nothing is under way.
class FuzzedConnection final : public WebCall, public WebSocket {
 public:
  explicit FuzzedConnection(std::string_view request) {
    const std::pair<std::string, std::string> parts =
        absl::StrSplit(Piece(request), absl::MaxSplits("\n\n", 1));
    body_ = parts.second;
    for (const absl::string_view line : absl::StrSplit(parts.first, '\n')) {
      const std::pair<std::string, std::string> words =
          absl::StrSplit(line, absl::MaxSplits(' ', 1));
      if (!std::exchange(has_first_line_, true)) std::tie(verb_, url_) = words;
      headers_.insert(words);
    }
    service_.UseSessions(sessions_);
    service_.RenewMethods();
    worker_.mailbox()->Listen([this] { Post([](Worker& own) { own.mailbox()->Deliver(own); }); });
  }

  ~FuzzedConnection() {
    worker_.mailbox()->StopListening();
    bulk_.reset();
  }

  void Run() {
    SitePolicy({}, /*is_loopback=*/true).Check(Header("host"), Header("origin")).IgnoreError();
    AuthorizationInProtocols(Header("sec-websocket-protocol"));
    const std::vector<Route> routes = WebRoutes(service_.backend(), service_.methods());
    auto match = MatchRoute(routes, verb_, url_);
    if (const auto* response = std::get_if<WebResponse>(&match)) return Check(*response);
    const Route& route = *std::get<RouteMatch>(match).route;
    target_ = std::get<RouteMatch>(match).target;
    if (route.accept_socket) return RunSocket(route);
    is_busy_ = true;
    route.handle(*this, worker_);
    Settle();
    if (route.role == RequiredRole::kAdmin) changed_models_ = true;
  }

  bool changed_models() const { return changed_models_; }

  std::string_view Header(std::string_view name) const override {
    const auto found = headers_.find(name);
    return found != headers_.end() ? std::string_view(found->second) : "";
  }
  absl::Status Reserve(int64_t bytes) override {
    Require(bytes >= 0, "no size is negative");
    return (reserved_ += bytes) > 16 << 20 ? TooLarge("the server is full") : absl::OkStatus();
  }
  const WebTarget& target() const override { return target_; }
  std::string_view body() const override { return body_; }
  void Respond(WebResponse response) override {
    Check(response);
    Resume([](Worker& /*worker*/) {}, {});
  }

  void SendText(std::string text) override { Check({std::move(text)}); }
  void SendBinary(std::string /*bytes*/) override {}
  void SendPing() override {
    Post([this](Worker& own) { handler_->OnPong(own); });
  }
  void Close(CloseCode /*code*/) override {}
  bool is_backed_up() const override { return false; }
  void SetBacklog(int64_t bytes, bool /*pauses*/) override {
    Require(bytes >= 0, "no size is negative");
  }
  void CountAs(absl::StatusCode /*code*/) override {}
  void Suspend() override {
    Require(!std::exchange(is_busy_, true), "a socket does one thing at a time");
  }
  void Resume(std::function<void(Worker&)> task, std::chrono::nanoseconds /*delay*/) override {
    Post([this, task = std::move(task)](Worker& own) {
      is_busy_ = false;
      task(own);
    });
  }

 private:
  static void Check(const WebResponse& response) {
    Require(response.http_status < 500, "no request is the server's fault");
    // nlohmann's parser refuses the number that stands for infinity.
    Require(response.content_type != "application/json" || web::Json::accept(response.body) ||
                response.body.find("1e999") != std::string::npos,
            "JSON is well formed");
  }

  void RunSocket(const Route& route) {
    absl::StatusOr<std::unique_ptr<SocketHandler>> handler = route.accept_socket(target_);
    if (!handler.ok()) return;
    handler_ = *std::move(handler);
    handler_->OnOpen(*this, worker_);
    for (const absl::string_view message : absl::StrSplit(body_, '|', absl::SkipEmpty())) {
      handler_->OnMessage({message.data() + 1, message.size() - 1}, message[0] == 'B', worker_);
      if (message.size() % 3 == 0) Settle();
    }
    Settle();
    handler_->OnClosed(worker_);
  }

  void Post(std::function<void(Worker&)> task) {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
    posted_.notify_one();
  }

  void Settle() {
    while (true) {
      worker_.RunAll();
      std::unique_lock lock(mutex_);
      if (tasks_.empty() && !is_busy_) return;
      posted_.wait(lock, [this] { return !tasks_.empty(); });
      const std::function<void(Worker&)> task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      task(worker_);
    }
  }

  FuzzedService& service_ = FuzzedService::Get();
  bool has_first_line_ = false;
  std::string verb_;
  std::string url_;
  TextsByName headers_;
  std::string body_;
  WebTarget target_;
  std::atomic<int64_t> reserved_ = 0;
  bool is_busy_ = false;
  bool changed_models_ = false;

  std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<std::function<void(Worker&)>> tasks_;
  SessionTable sessions_{{.max_sessions = 12, .max_state_bytes = 1 << 20}};
  std::optional<BulkPool> bulk_{std::in_place, 1, WorkLimits{.max_multiply_adds = 1e8}};
  Worker worker_{*bulk_};
  std::unique_ptr<SocketHandler> handler_;
};

std::string ExampleSound(FuzzRandom& random) {
  std::string bytes;
  const SoundFormat format = {8000 << random() % 2, static_cast<int>(1 + random() % 2),
                              static_cast<SampleEncoding>(random() % 4)};
  using enum SoundWriter::Container;
  SoundWriter writer = *SoundWriter::Open(bytes, random() % 2 == 0 ? kWav : kFlac, format);
  Require(writer.Write(*Random({format.channels, 40}, 1)).ok() && writer.Close().ok(),
          "the example is written");
  return bytes;
}

std::string ExampleRequest(FuzzRandom& random) {
  constexpr const char* kExamples[] = {
      "POST /v2/models/digits/versions/1/infer\n\n"
      R"({"id":"a","inputs":[{"name":"pixels","datatype":"FP32","shape":[1,1,8],)"
      R"("data":[[[0,1.5,2,3,4,5,6,7]]]}],"outputs":[{"name":"probabilities",)"
      R"("parameters":{"binary_data":true}}],"parameters":{"sequence_id":1,"sequence_start":true}})",
      "POST /v2/models/audio/infer\ninference-header-content-length 96\n\n"
      R"({"inputs":[{"name":"audio","datatype":"INT16","shape":[2],)"
      R"("parameters":{"binary_data_size":4}}]})"
      "abcd",
      "POST /v2/repository/index\n\n"
      R"({"ready":true})",
      "POST /v2/repository/models/six/unload\n\n"
      R"({"parameters":{"unload_dependents":false}})",
      "GET /v2/models/di%67its/sequence/config\nhost [::1]:80\norigin http://[::1]:80\n"
      "sec-websocket-protocol gruve, bearer.YWJj",
      "POST /v1/models/digits/infer?columns=a,b,c,d,e,f,g,h&missing=skip&format=csv\n\n"
      "t,a,b,c,d,e,f,g,h\n09:30,0,1,2,3,4,5,6,7\n",
      "GET /v1/models/digits/stream?session=a\n\n"
      R"(T{"inputs":{"pixels":[[[0,1,2,3,4,5,6,7.5]]]}}|T{"finish":true})",
      "GET /v1/models/audio/stream?encoding=pcm16&sample_rate=11025&session=a&position=0\n\n"
      R"(Babcdefghijklmnopqrstuvwx|Babcd|T{"finish":true})"};
  if (random() % 5 == 0) return "POST /v1/models/audio/infer?format=csv\n\n" + ExampleSound(random);
  return AnyOf(kExamples, random);
}

}  // namespace

void FuzzWebRequest(std::string_view request) {
  std::optional<FuzzedConnection> connection(std::in_place, request);
  connection->Run();
  const bool changed_models = connection->changed_models();
  connection.reset();
  if (changed_models) FuzzedService::Get().Reload();
}

void MutateWebRequest(std::string& request, FuzzRandom& random) {
  if (request.empty() || random() % 64 == 0) {
    request = ExampleRequest(random);
    return;
  }
  // Most changes go to the body, since one to the URL usually finds no route.
  const size_t head = std::min(request.find("\n\n"), request.size() - 1) + 2;
  if (random() % 4 == 0 || head > request.size()) return MutateBytes(request, random);
  std::string body = request.substr(head);
  MutateBytes(body, random);
  request.replace(head, std::string::npos, body);
}

}  // namespace gruve
