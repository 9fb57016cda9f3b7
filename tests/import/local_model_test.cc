#include "gruve/model/local_model.h"

#include <gtest/gtest.h>

#include <array>
#include <thread>

#include "gruve/tensor/file.h"
#include "gruve/testing/checks.h"
#include "gruve/testing/paths.h"

namespace gruve {
namespace {

class LocalDigits : public ::testing::Test {
 protected:
  static constexpr int kRows = 8;

  NamedTensors Frame(int image, int row) const {
    return {{"pixels", images_.Slice(0, image, 1).Slice(1, row, 1)}};
  }

  void ExpectAnswer(const NamedTensors& outputs, int image, int row) const {
    EXPECT_TRUE(IsClose(outputs[0].tensor, expected_.Slice(0, image, 1).Slice(1, row, 1), 1e-4));
  }

  const std::filesystem::path folder_ = SourceDir() / "examples/digits";
  const LocalModel model_ = Must(LocalModel::Load(folder_ / "models/digits.onnx"));
  const Tensor images_ = Must(FromFile(folder_ / "data/held_out.npy"))[0].tensor;
  const Tensor expected_ = Must(FromFile(folder_ / "data/held_out_pytorch.npy"))[0].tensor;
};

TEST_F(LocalDigits, ThreadsShareAModel) {
  std::vector<std::jthread> threads(4);
  for (int image = 0; image < std::ssize(threads); ++image) {
    threads[image] = std::jthread([this, image] {
      LocalSession session = Must(model_.OpenSession());
      for (int row = 0; row < kRows; ++row) {
        ExpectAnswer(Must(session.Step(Frame(image, row))), image, row);
      }
    });
  }
}

TEST_F(LocalDigits, AForkAndAnImportGoOnByThemselves) {
  LocalSession session = Must(model_.OpenSession());
  Must(session.Step(Frame(0, 0)));
  std::array copies = {Must(session.Fork()), Must(model_.ImportSession(session.Export()))};
  Must(session.Step(Frame(1, 1)));
  for (LocalSession& copy : copies) {
    ExpectAnswer(Must(copy.Step(Frame(0, 1))), 0, 1);
    EXPECT_EQ(copy.position(), 2);
  }
}

TEST_F(LocalDigits, AGroupTakesDistinctSessionsOfOneModel) {
  LocalSession first = Must(model_.OpenSession());
  LocalSession second = Must(model_.OpenSession());
  LocalSession other = Must(Must(LocalModel::Load(folder_ / "models/digits.onnx")).OpenSession());
  const Tensor frames = images_.Slice(0, 0, 2).Slice(1, 0, 1);
  const NamedTensors rows = {{"pixels", frames.View(frames.dims().By(1)).Transposed({1, 0, 2, 3})}};
  EXPECT_ERROR(LocalSession::StepAll(std::array{&first, &first}, rows), kInvalidArgument, "twice");
  EXPECT_ERROR(LocalSession::StepAll(std::array{&first, &other}, rows), kInvalidArgument, "same");
  EXPECT_ERROR(LocalSession::StepAll(std::array{&first}, rows), kInvalidArgument, "first axis");
  const auto results = Must(LocalSession::StepAll(std::array{&first, &second}, rows));
  for (int image = 0; image < 2; ++image) ExpectAnswer(*results[image], image, 0);
}

}  // namespace
}  // namespace gruve
