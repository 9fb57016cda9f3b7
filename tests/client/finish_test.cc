// Finishes, forecasts, and attaching or opening, against a real server.

#include <future>
#include <utility>

#include "gruve/client/client.h"
#include "gruve/client_testing/relay.h"
#include "gruve/client_testing/small_gru.h"
#include "gruve/client_testing/steps.h"
#include "gruve/tensor/file.h"
#include "gruve/tensor/make.h"
#include "gruve/testing/checks.h"

namespace gruve {
namespace {

TEST(Finish, GivesTheFramesThatWereHeldBackEvenIfItsAnswerIsLost) {
  SKIP_WITHOUT_SHARED("field-cases/look-ahead");
  const std::filesystem::path folder = SharedDir() / "field-cases/look-ahead";
  const Tensor x = Must(FromFile(folder / "input.npz"))[0].tensor;
  const Tensor y = Must(FromFile(folder / "expected.npz"))[0].tensor;
  const int64_t frames = x.size(1);
  const ServerProcess server(folder / "model.onnx");
  Relay relay(server.address());
  Session session = Must(Client(relay.address()).OpenSession("model"));

  EXPECT_EQ(Must(session.Step({{"x", x.Slice(1, 0, 1)}}))[0].tensor.size(1), 0);
  EXPECT_TRUE(IsClose(Must(session.Step({{"x", x.Slice(1, 1, frames - 1)}}))[0].tensor,
                      y.Slice(1, 0, frames - 2)));

  relay.SetMode(Relay::Mode::kLoseAnswers);
  std::promise<absl::StatusOr<NamedTensors>> last;
  ASSERT_OK(session.FinishAsync([&](auto outputs) { last.set_value(std::move(outputs)); }));
  const Client observer(server.address());
  ASSERT_TRUE(Eventually([&] {
    return std::cmp_equal(Must(observer.DescribeSession("model", session.id())).position(),
                          frames + 1);
  }));
  relay.Cut();
  EXPECT_TRUE(IsClose(Must(last.get_future().get())[0].tensor, y.Slice(1, frames - 2, 2)));
  EXPECT_EQ(Must(session.Finish())[0].tensor.size(1), 0);
}

TEST(Forecast, EqualsAForkThatIsSteppedWithItsOwnAnswers) {
  const SmallGruServer small;
  const Client client(small.server.address());
  const NamedTensors weights = {{"weight_ih_l0", Must(Random({12, 4}, 1, -1))},
                                {"weight_hh_l0", Must(Random({12, 4}, 2, -1))}};
  ASSERT_OK(client.LoadModel("square", weights));
  Session session = Must(client.OpenSession("square"));
  ASSERT_OK(session.Step({{"x", Must(Random({5, 1, 4}, 3))}}));

  Tensor next = Must(Random({1, 1, 4}, 4));
  const Tensor answers = Must(session.Forecast({{"x", next}}, 100))[0].tensor;
  ASSERT_EQ(answers.shape(), (Shape{100, 1, 1, 4}));
  Session fork = Must(session.Fork());
  for (int64_t frame = 0; frame < answers.size(0); ++frame) {
    next = Must(fork.Step({{"x", next}}))[0].tensor;
    ASSERT_TRUE(IsClose(answers.At(frame), next, 0, 0));
  }
  EXPECT_ERROR(session.Forecast({{"x", next}}, 3, {.output = "z"}), kInvalidArgument, "\"y\"");
}

TEST(AttachOrOpen, UsesTheStateOnlyForASessionThatItOpens) {
  const SmallGruServer small;
  const Client client(small.server.address());
  const Tensor x = SmallGru::Sequence(6, 7);
  const Tensor h0 = Must(Random({1, 1, SmallGru::kHidden}, 1));
  const Tensor y = small.model.Expect(x, h0).y;
  for (const int64_t start : {0, 3}) {
    Session session = Must(client.AttachOrOpenSession("gru", "a", {.state = {{"h0", h0}}}));
    EXPECT_TRUE(
        IsClose(Must(session.Step({{"x", x.Slice(0, start, 3)}}))[0].tensor, y.Slice(0, start, 3)));
  }
  EXPECT_ERROR(client.AttachOrOpenSession("gru", ""), kInvalidArgument, "empty");
}

}  // namespace
}  // namespace gruve
