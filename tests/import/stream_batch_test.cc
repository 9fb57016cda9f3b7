// Many streams of a published model, advanced as one batch.

#include "gruve/import/import.h"
#include "gruve/model_testing/models.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/file.h"
#include "gruve/tensor/make.h"
#include "gruve/testing/paths.h"

namespace gruve {
namespace {

// Every stream plays the case's recording, each a frame behind the one before.
void ExpectStaggeredStreamsMatch(const char* name, double tolerance) {
  constexpr int64_t kStreams = 9;
  const std::filesystem::path folder = SharedDir() / "cases" / name;
  const auto model = Must(ImportModel(folder / "model.onnx"));
  ASSERT_NE(model->streamer(), nullptr) << model->analysis().obstacle;
  const std::string& input_name = model->inputs()[0].name;
  const NamedTensors inputs = Must(FromFile(folder / "input.npz"));
  const NamedTensors outputs = Must(FromFile(folder / "expected.npz"));
  const Tensor& recording = *FindTensor(inputs, input_name);
  const Tensor& expected = *FindTensor(outputs, model->outputs()[0].name);

  Workspace workspace;
  std::vector<Tensor> states;
  for (int64_t tick = 0; tick < kStreams + 3; ++tick) {
    if (tick < kStreams) states.push_back(Must(model->streamer()->BuildState({})).bytes);
    const std::vector<Tensor> before = states;
    std::vector<PreparedSteps> steps(states.size());
    std::vector<StepRow> rows(states.size());
    std::vector<StepRow*> batch;
    for (int64_t stream = 0; stream < std::ssize(states); ++stream) {
      const Tensor frame =
          Must(CopyOf(recording.Slice(model->analysis().input_axes[0], tick - stream, 1)));
      const NamedTensors given = {{input_name, frame.View(frame.dims().By(1))}};
      PreparedSteps& step = steps[stream] = Must(model->streamer()->Prepare(given, 1, {}));
      ASSERT_EQ(step.runner, steps[0].runner);
      step.tensors.outputs.resize(model->outputs().size());
      step.tensors.outputs[0] =
          Must(Zeros(step.runner->OutputShape(0, step.tensors).value_or(Shape())));
      states[stream] = Must(CopyOf(before[stream]));
      rows[stream] = {&step.tensors, 0, before[stream].data(), states[stream].data()};
      batch.push_back(&rows[stream]);
    }
    steps[0].runner->Advance(batch, workspace);
    for (int64_t stream = 0; stream < std::ssize(states); ++stream) {
      ASSERT_OK(rows[stream].status);
      const Tensor frame = expected.Slice(model->analysis().output_axes[0], tick - stream, 1);
      EXPECT_TRUE(IsClose(steps[stream].tensors.outputs[0], Must(CopyOf(frame)), tolerance, 1e-4));
    }
  }
}

TEST(StreamBatch, AdvancesManyStreamsOfPublishedModelsAtOnce) {
  SKIP_WITHOUT_SHARED("cases");
  ExpectStaggeredStreamsMatch("real-gtcrn", 5e-4);
  ExpectStaggeredStreamsMatch("real-nsnet2", 2e-3);
}

}  // namespace
}  // namespace gruve
