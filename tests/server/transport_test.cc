// The transport, with methods that hand each call to the test to answer when it likes.

#include <condition_variable>
#include <deque>
#include <future>
#include <thread>

#include "gmock/gmock.h"
#include "grpc/health/v1/health.pb.h"
#include "gruve/api/native/methods.h"
#include "gruve/testing/checks.h"
#include "gruve/testing/paths.h"
#include "gruve/transport/grpc/grpc_server.h"
#include "messages.h"
#include "raw_client.h"

namespace gruve {
namespace {

constexpr char kUnaryPath[] = "/gruve.v1.Gruve/Infer";
constexpr char kStreamPath[] = "/gruve.v1.Gruve/Stream";
constexpr char kProbePath[] = "/grpc.health.v1.Health/Check";

class Transport : public ::testing::Test {
 protected:
  class Handing final : public StreamHandler {
   public:
    explicit Handing(Transport& test) : test_(test) {}
    void Handle(Call& call, Worker& worker) override { test_.Hand(call, worker); }
    void Refuse(Call& call, const absl::Status& why, Worker& /*worker*/) override {
      call.DropLongFields();
      v1::StreamRequest request;
      EXPECT_OK(call.Parse(request));
      v1::StreamResponse response = Tagged(request.tag());
      response.mutable_error()->set_message(std::string(why.message()));
      call.Reply(response);
    }
    bool AnswersInOrder() const override { return true; }

   private:
    Transport& test_;
  };

  struct Options {
    std::string address = "127.0.0.1:0";
    int64_t max_queued_bytes = 1 << 30;
    int max_connections = 100;
    int max_streams = 100;
    AccessOptions access;
  };

  void Start() { Start(Options()); }
  void Start(const Options& options) {
    std::vector<Method> methods = {
        {GruveMethod("Infer"), [this](Call& call, Worker& worker) { Hand(call, worker); }},
        {.descriptor = GruveMethod("Stream"),
         .new_stream_handler = [this] { return std::make_unique<Handing>(*this); }},
        WithRole(RequiredRole::kAdmin,
                 {GruveMethod("LoadModel"), [](Call& call, Worker&) { call.Reply(Tagged(0)); }})};
    AddHealthMethods(methods);
    server_.reset();
    acceptor_.emplace(options.max_connections);
    ListeningSockets sockets = Must(ListenOn(HostPort::Parse(options.address).value()));
    port_ = sockets.port;
    authenticator_ = Must(Authenticator::Open(options.access, sockets.is_loopback));
    core_.emplace(ServingLimits{options.max_queued_bytes, options.max_streams}, *authenticator_,
                  bulk_);
    tls_.emplace(options.access, Must(ReadTlsFiles(options.access)));
    server_ = Must(
        GrpcServer::Start(methods, /*threads=*/1, *tls_, std::move(sockets), *acceptor_, *core_));
    address_ = absl::StrCat("127.0.0.1:", port_);
  }

  void Hand(Call& call, Worker& worker) {
    if (before_hand_) before_hand_(call);
    const std::lock_guard lock(mutex_);
    calls_.push_back(&call);
    mailbox_ = worker.mailbox();
    worker_thread_ = std::this_thread::get_id();
    changed_.notify_one();
  }
  Call& NextCall() {
    std::unique_lock lock(mutex_);
    if (!changed_.wait_for(lock, std::chrono::minutes(1), [&] { return !calls_.empty(); })) {
      throw std::runtime_error("no call came");
    }
    Call& call = *calls_.front();
    calls_.pop_front();
    return call;
  }

  // For what the server learns of a moment after the client.
  static bool Eventually(const std::function<bool()>& holds) {
    const auto end = std::chrono::steady_clock::now() + std::chrono::minutes(1);
    while (!holds()) {
      if (std::chrono::steady_clock::now() > end) return false;
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    return true;
  }
  static v1::StreamResponse Tagged(uint64_t tag) {
    v1::StreamResponse response;
    response.set_tag(tag);
    return response;
  }
  static uint64_t ReadTag(RawCall& call) { return FromWire<v1::StreamResponse>(call.Read()).tag(); }
  // A stream that the server is known to have taken.
  std::unique_ptr<RawCall> OpenStream(const RawOptions& options = {}) {
    auto stream = std::make_unique<RawCall>(address_, kStreamPath, options);
    EXPECT_TRUE(stream->Write(""));
    NextCall().Reply(Tagged(1));
    EXPECT_EQ(ReadTag(*stream), 1);
    return stream;
  }

  // It runs on the worker.
  std::function<void(Call&)> before_hand_;
  BulkPool bulk_{1};
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Call*> calls_;
  std::shared_ptr<Mailbox> mailbox_;
  std::thread::id worker_thread_;
  std::optional<ConnectionAcceptor> acceptor_;
  int port_ = 0;
  std::unique_ptr<Authenticator> authenticator_;
  std::optional<ServingCore> core_;
  std::optional<TlsWatcher> tls_;
  std::unique_ptr<GrpcServer> server_;
  std::string address_;
};

TEST_F(Transport, SendsRepliesInOrderUpToTheFirstFailure) {
  Start();
  RawCall stream(address_, kStreamPath, {.headers = {{"flavour", "plain"}}});
  std::array<Call*, 5> calls;
  for (Call*& call : calls) {
    ASSERT_TRUE(stream.Write(""));
    call = &NextCall();
  }
  EXPECT_EQ(calls[0]->Header("flavour"), "plain");
  calls[4]->Fail(absl::InternalError("later"));
  calls[3]->Reply(Tagged(4));
  calls[2]->Fail(absl::AbortedError("sooner"));
  calls[1]->CountAs(absl::StatusCode::kNotFound);
  calls[1]->Reply(Tagged(2));
  calls[0]->Reply(Tagged(1));
  EXPECT_EQ(ReadTag(stream), 1);
  EXPECT_EQ(ReadTag(stream), 2);
  EXPECT_EQ(stream.Read(), std::nullopt);
  EXPECT_ERROR(stream.Finish(), kAborted, "sooner");

  std::vector<int64_t> answers;
  for (const Counter& counter : core_->AnswersOf({"gruve.v1.Gruve", "Stream"}).by_code) {
    answers.push_back(counter.value());
  }
  EXPECT_THAT(answers, ::testing::ElementsAre(2, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 1, 0, 0, 0));
  EXPECT_EQ(core_->budget().used(), 0);
}

TEST_F(Transport, KnowsWhenNobodyWantsAnAnswer) {
  Start();
  for (const char* path : {kUnaryPath, kStreamPath}) {
    RawCall client(address_, path);
    ASSERT_TRUE(client.Write(""));
    Call& call = NextCall();
    EXPECT_OK(call.CheckWanted());
    client.Cancel();
    EXPECT_TRUE(Eventually([&] { return absl::IsCancelled(call.CheckWanted()); }));
    call.Reply(Tagged(1));
  }
  RawCall hasty(address_, kUnaryPath, {.deadline_milliseconds = 1500});
  ASSERT_TRUE(hasty.Write(""));
  Call& call = NextCall();
  EXPECT_TRUE(Eventually([&] { return absl::IsDeadlineExceeded(call.CheckWanted()); }));
  call.Reply(Tagged(1));
  EXPECT_TRUE(Eventually([&] { return core_->open_streams() == 0; }));
}

TEST_F(Transport, HandsWorkFromAnotherThreadToItsWorker) {
  Start();
  const auto stream = OpenStream();
  const auto post = [&] {
    std::promise<std::thread::id> ran;
    mailbox_->Post([&](Worker&) { ran.set_value(std::this_thread::get_id()); });
    return ran.get_future().get();
  };
  for (int round = 0; round < 100; ++round) EXPECT_EQ(post(), worker_thread_);
  server_.reset();
  EXPECT_NE(post(), worker_thread_);
}

TEST_F(Transport, GoesUnreadyAndThenAnswersWhatItAccepted) {
  using grpc::health::v1::HealthCheckResponse;
  Start();
  RawCall watch(address_, "/grpc.health.v1.Health/Watch");
  ASSERT_TRUE(watch.Write(""));
  EXPECT_EQ(FromWire<HealthCheckResponse>(watch.Read()).status(), HealthCheckResponse::SERVING);
  core_->BeginDrain();
  EXPECT_EQ(FromWire<HealthCheckResponse>(watch.Read()).status(), HealthCheckResponse::NOT_SERVING);
  EXPECT_EQ(FromWire<HealthCheckResponse>(Must(RawUnary(address_, kProbePath, ""))).status(),
            HealthCheckResponse::NOT_SERVING);

  const auto stream = OpenStream();
  ASSERT_TRUE(stream->Write(""));
  Call& call = NextCall();
  const std::jthread stopping([&] { server_->Stop(); });
  EXPECT_ERROR(watch.Finish(), kUnavailable, "shutting down");
  EXPECT_ERROR(RawUnary(address_, kProbePath, ""), kUnavailable, "");
  call.Reply(Tagged(2));
  EXPECT_EQ(ReadTag(*stream), 2);
  EXPECT_ERROR(stream->Finish(), kUnavailable, "shutting down");
}

TEST_F(Transport, RefusesPastTheLimitOnStreamsButAnswersProbes) {
  Start({.max_streams = 1});
  auto stream = OpenStream();
  for (const char* path : {kUnaryPath, kStreamPath}) {
    EXPECT_ERROR(RawUnary(address_, path, ""), kResourceExhausted, "limit of 1 open streams");
  }
  EXPECT_OK(RawUnary(address_, kProbePath, ""));
  stream.reset();
  ASSERT_TRUE(Eventually([&] { return core_->open_streams() == 0; }));
  OpenStream();
}

TEST_F(Transport, RefusesPastTheLimitOnConnectionsButAnswersProbes) {
  Start({.max_connections = 1});
  auto stream = OpenStream();
  EXPECT_ERROR(RawUnary(address_, kUnaryPath, ""), kResourceExhausted, "limit of 1 connections");
  EXPECT_OK(RawUnary(address_, kProbePath, ""));
  EXPECT_EQ(acceptor_->refused(), 2);
  stream.reset();
  ASSERT_TRUE(Eventually([&] { return acceptor_->CountConnections() == 0; }));
  OpenStream();
}

TEST_F(Transport, RefusesPastTheLimitOnBytesAndKeepsTheStream) {
  Start({.max_queued_bytes = 1 << 20});
  const std::string large(600 << 10, 'x');
  EXPECT_ERROR(RawUnary(address_, kUnaryPath, large + large), kResourceExhausted,
               "above the server's limit");
  RawCall holder(address_, kUnaryPath);
  ASSERT_TRUE(holder.Write(large));
  Call& held = NextCall();
  EXPECT_ERROR(RawUnary(address_, kUnaryPath, large), kResourceExhausted, "try again");
  const auto stream = OpenStream();
  v1::StreamRequest step;
  step.mutable_step()->add_inputs()->set_data(large);
  // Messages that are joined merge, so this puts the tag after the step.
  ASSERT_TRUE(stream->Write(step.SerializeAsString() + Tagged(7).SerializeAsString()));
  const auto refusal = FromWire<v1::StreamResponse>(stream->Read());
  EXPECT_EQ(refusal.tag(), 7);
  EXPECT_THAT(refusal.error().message(), ::testing::EndsWith("try again"));
  held.Reply(Tagged(1));
  ASSERT_TRUE(stream->Write(large));
  NextCall().Reply(Tagged(2));
  EXPECT_EQ(ReadTag(*stream), 2);
}

TEST_F(Transport, CancelsAClientThatHoldsTheRoomWithAReplyItDoesNotRead) {
  Start({.max_queued_bytes = 1 << 20});
  const std::string large(600 << 10, 'x');
  RawCall deaf(address_, kUnaryPath);
  ASSERT_TRUE(deaf.Write(""));
  v1::Tensor reply;
  reply.set_data(large);
  NextCall().Reply(reply);
  const std::string load = "/gruve.v1.Gruve/LoadModel";
  EXPECT_TRUE(Eventually([&] { return RawUnary(address_, load, large).ok(); }));
  EXPECT_EQ(deaf.Read(), std::nullopt);
}

TEST_F(Transport, NeverReadsTheRequestOfACallerWithoutAToken) {
  const TempDir folder;
  Start({.access = {.token_file = folder.Write("tokens", "ana first-secret-0001")}});
  // These send no request, so a server that waited for one would not answer.
  EXPECT_ERROR(RawCall(address_, kUnaryPath).Finish(), kUnauthenticated, "needs a token");
  EXPECT_ERROR(RawCall(address_, kStreamPath).Finish(), kUnauthenticated, "needs a token");
  EXPECT_TRUE(RawCall(address_, kProbePath).Read());
  EXPECT_TRUE(RawCall(address_, "/grpc.health.v1.Health/Watch").Read());
}

TEST_F(Transport, EndsAStreamWhoseTokenIsTakenAway) {
  const TempDir folder;
  Start({.access = {.token_file =
                        folder.Write("tokens", "ana first-secret-0001\nben second-secret-002")}});
  const auto kept = OpenStream({.headers = {{"authorization", "Bearer first-secret-0001"}}});
  const auto lost = OpenStream({.headers = {{"authorization", "Bearer second-secret-002"}}});
  folder.Write("tokens", "ana first-secret-0001");
  for (int reading = 0; reading < 2; ++reading) authenticator_->RefreshTokens();
  lost->Write("");
  EXPECT_ERROR(lost->Finish(), kUnauthenticated, "not one that the server knows");
  ASSERT_TRUE(kept->Write(""));
  NextCall().Reply(Tagged(2));
  EXPECT_EQ(ReadTag(*kept), 2);
}

TEST_F(Transport, ReadsAnotherOwnersMessageAheadOfABacklog) {
  constexpr int kBacklog = 40;
  const TempDir folder;
  std::promise<void> backlog_sent;
  std::promise<void> backlog_begun;
  std::promise<void> other_sent;
  // The first two messages open the streams.
  before_hand_ = [&, count = -2](Call& /*call*/) mutable {
    if (count == 0) backlog_sent.get_future().wait();
    if (count++ == 5) {
      backlog_begun.set_value();
      other_sent.get_future().wait();
    }
    // This stands for a message that takes longer than a turn.
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  };
  Start({.access = {.token_file =
                        folder.Write("tokens", "ana first-secret-0001\nben second-secret-002")}});
  core_->set_has_several_owners(true);
  const auto busy = OpenStream({.headers = {{"authorization", "Bearer first-secret-0001"}}});
  const auto other = OpenStream({.headers = {{"authorization", "Bearer second-secret-002"}}});
  for (int message = 0; message < kBacklog; ++message) EXPECT_TRUE(busy->Write(""));
  backlog_sent.set_value();
  backlog_begun.get_future().wait();
  EXPECT_TRUE(other->Write("x"));
  other_sent.set_value();

  std::vector<Call*> calls;
  while (calls.size() <= kBacklog) calls.push_back(&NextCall());
  EXPECT_LT(std::ranges::find(calls, 1, &Call::request_bytes) - calls.begin(), 12);
  for (Call* call : calls) call->Reply(Tagged(2));
}

TEST_F(Transport, RefusesToLoadWhenItListensOnEveryAddress) {
  const TempDir folder;
  const AccessOptions access = {
      .token_file = folder.Write("users", "ana user-secret-00001"),
      .admin_token_file = folder.Write("admins", "root admin-secret-0001")};
  const auto load = [&](const std::string& address) {
    Start({.address = address, .access = access});
    return RawUnary(address_, "/gruve.v1.Gruve/LoadModel", "",
                    {.headers = {{"authorization", "Bearer admin-secret-0001"}}});
  };
  EXPECT_OK(load("localhost:0"));
  EXPECT_ERROR(load("0.0.0.0:0"), kPermissionDenied, "--allow-remote-load");
}

}  // namespace
}  // namespace gruve
