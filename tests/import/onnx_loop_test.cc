// The Loops that tf2onnx really writes. loop_files/make.py makes the files.

#include "gruve/import/import.h"
#include "gruve/model_testing/models.h"
#include "gruve/tensor/file.h"
#include "gruve/testing/paths.h"

namespace gruve {
namespace {

TEST(ConvertedLoops, BecomeCellsAndGiveTheAnswersOfOnnxRuntime) {
  int count = 0;
  for (const auto& entry :
       std::filesystem::directory_iterator(SourceDir() / "tests/import/loop_files")) {
    std::filesystem::path path = entry.path();
    if (path.extension() != ".onnx") continue;
    const std::string name = path.stem();
    SCOPED_TRACE(name);
    const auto model = Must(ImportModel(path));
    EXPECT_FALSE(model->summary().operator_counts.contains("Loop"));
    EXPECT_TRUE(model->summary().operator_counts.contains(name.substr(0, name.find('_'))));
    const NamedTensors arrays = Must(FromFile(path.replace_extension(".npz")));
    const NamedTensors inputs = {{"x", *FindTensor(arrays, "x")}};
    EXPECT_TRUE(IsClose(RunWhole(*model, inputs)[0].tensor, *FindTensor(arrays, "y")));
    if (name.ends_with("_streams")) {
      EXPECT_TRUE(StreamsLikeWhole(*model, inputs));
    }
    ++count;
  }
  EXPECT_GT(count, 0);
}

}  // namespace
}  // namespace gruve
