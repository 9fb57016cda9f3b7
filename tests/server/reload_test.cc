#include <algorithm>
#include <atomic>
#include <fstream>
#include <memory>
#include <thread>

#include "gruve/client/client.h"
#include "gruve/client_testing/small_gru.h"
#include "gruve/io/npy.h"
#include "gruve/testing/checks.h"

namespace gruve {
namespace {

constexpr int kReplacements = 20;

// A session, and the reference's state beside it.
struct CheckedStream {
  void StepAndCheck() {
    const Tensor x = SmallGru::Sequence(2, session.position());
    const absl::StatusOr<NamedTensors> outputs = session.Step({{"x", x}});
    ASSERT_OK(outputs);
    const SmallGru::Outputs expected = model.Expect(x, state);
    ASSERT_TRUE(IsClose(Named(*outputs, "y"), expected.y));
    state = expected.hn;
  }

  SmallGru model;
  Session session;
  Tensor state;
};

// The model of round R has the seed R + 1.
class Reload : public ::testing::Test {
 protected:
  // In place and in two halves, by rename, or as a new version.
  void Replace(int round) {
    const std::string bytes = Must(ToNpz(SmallGru(round + 1).weights()));
    if (round % 3 == 0) {
      file_ = folder_.Write(absl::StrCat("gru/", round + 1, "/model.npz"), bytes);
    } else if (round % 3 == 1) {
      std::ofstream(file_, std::ios::binary) << bytes.substr(0, bytes.size() / 2);
      if (round % 2 == 0) server_->WaitForLog("still serving");
      std::ofstream(file_, std::ios::binary | std::ios::app) << bytes.substr(bytes.size() / 2);
    } else {
      std::filesystem::rename(folder_.Write("gru/.next", bytes), file_);
    }
  }

  const TempDir folder_;
  std::filesystem::path file_;
  std::unique_ptr<ServerProcess> server_;
};

TEST_F(Reload, UnderLoadFailsNoRequestAndChangesNoOpenSession) {
  Replace(0);
  server_ = std::make_unique<ServerProcess>(
      folder_.path(), std::vector<std::string>{"--reload-interval", "0.01", "--threads", "2"});
  const Client client(server_->address());
  const Tensor x = SmallGru::Sequence(4, 1);
  std::vector<Tensor> answers;
  for (int round = 0; round <= kReplacements; ++round) {
    answers.push_back(SmallGru(round + 1).Expect(x).y);
  }

  std::atomic<int> served_round = 0;
  std::jthread whole_sequences([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const int first = served_round;
      const absl::StatusOr<InferResult> result = client.Infer("gru", {{"x", x}});
      ASSERT_OK(result);
      bool is_of_its_time = false;
      for (int round = first; round <= std::min(served_round + 1, kReplacements); ++round) {
        is_of_its_time |= static_cast<bool>(IsClose(result->outputs[0].tensor, answers[round]));
      }
      ASSERT_TRUE(is_of_its_time);
    }
  });
  CheckedStream oldest = {SmallGru(1), Must(client.OpenSession("gru"))};
  std::jthread steps([&](const std::stop_token& stop) {
    while (!stop.stop_requested() && !HasFailure()) oldest.StepAndCheck();
  });

  std::vector<CheckedStream> streams;
  for (int round = 1; round <= kReplacements && !HasFailure(); ++round) {
    Replace(round);
    server_->WaitForLog("loaded model");
    served_round = round;
    streams.push_back({SmallGru(round + 1), Must(client.OpenSession("gru"))});
    for (CheckedStream& stream : streams) stream.StepAndCheck();
  }
  whole_sequences = {};
  steps = {};
  EXPECT_GT(oldest.session.position(), 0);
  EXPECT_EQ(server_->Stop().exit_code, 0);
}

TEST_F(Reload, AStoredSessionReturnsOnItsOwnVersionAfterARestart) {
  const TempDir state;
  const std::vector<std::string> flags = {"--state", state.path()};
  Replace(0);
  ServerProcess first(folder_.path(), flags);
  CheckedStream old = {SmallGru(1), Must(Client(first.address()).OpenSession("gru", "old"))};
  old.StepAndCheck();
  EXPECT_EQ(first.Stop().exit_code, 0);

  Replace(3);
  const ServerProcess second(folder_.path(), flags);
  const Client client(second.address());
  CheckedStream resumed = {old.model, Must(client.AttachSession("gru", "old")), old.state};
  resumed.StepAndCheck();
  CheckedStream fresh = {SmallGru(4), Must(client.OpenSession("gru"))};
  fresh.StepAndCheck();
}

}  // namespace
}  // namespace gruve
