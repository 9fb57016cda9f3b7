// keras_files/make.py has the models, which Keras saved and ran.

#include <cmath>
#include <limits>
#include <map>

#include "absl/strings/str_replace.h"
#include "gruve/import/import.h"
#include "gruve/import/json.h"
#include "gruve/import/readers.h"
#include "gruve/io/zip.h"
#include "gruve/model_testing/models.h"
#include "gruve/tensor/file.h"
#include "gruve/testing/paths.h"

namespace gruve {
namespace {

std::filesystem::path KerasFile(const std::string& name) {
  return SourceDir() / "tests/import/keras_files" / name;
}

struct KerasExample {
  explicit KerasExample(const std::string& file, const std::string& answers = "")
      : model(Must(ImportModel(KerasFile(file)))) {
    for (const auto& [name, tensor] :
         Must(FromFile(KerasFile(answers.empty() ? file : answers).replace_extension(".npz")))) {
      if (name.starts_with("in/")) inputs.push_back({name.substr(3), tensor});
      if (!name.starts_with("in/")) expected.push_back(tensor);
    }
  }

  void ExpectAnswers(const NamedTensors& outputs) const {
    ASSERT_EQ(outputs.size(), expected.size());
    for (size_t index = 0; index < outputs.size(); ++index) {
      EXPECT_TRUE(IsClose(outputs[index].tensor, expected[index], 2e-5, 1e-4)) << index;
    }
  }

  std::shared_ptr<const Model> model;
  NamedTensors inputs;
  std::vector<Tensor> expected;
};

class SavedByKeras : public ::testing::TestWithParam<const char*> {};

TEST_P(SavedByKeras, GivesTheAnswersOfTheVersionThatSavedIt) {
  const KerasExample example(GetParam());
  example.ExpectAnswers(RunWhole(*example.model, example.inputs));
}

INSTANTIATE_TEST_SUITE_P(Files, SavedByKeras,
                         ::testing::Values("2.22.0/masks.h5", "2.22.0/nested.h5",
                                           "2.22.0/nested.keras", "3.15.1/masks.keras",
                                           "3.15.1/nested.h5", "3.15.1/nested.keras",
                                           "3.16.0/masks.keras", "2.22.0/cells.h5",
                                           "3.16.0/cells.keras", "2.22.0/retired.h5",
                                           "2.22.0/attention.h5", "3.15.1/attention.keras",
                                           "3.16.0/attention.keras", "2.22.0/operations.h5",
                                           "3.16.0/operations.keras", "3.16.0/bfloat16.h5"));

// The file, as if another release had saved it. `changes` are made to its description.
std::string WithKerasVersion(const std::string& file, const std::string& version,
                             const std::map<std::string, std::string>& changes = {}) {
  const std::string bytes = Must(ReadFile(KerasFile(file)));
  ZipReader archive = Must(ZipReader::Open(bytes));
  const ZipEntry entries[] = {
      {"metadata.json", R"({"keras_version": ")" + version + "\"}"},
      {"config.json", absl::StrReplaceAll(Must(archive.Read("config.json")), changes)},
      {"model.weights.h5", Must(archive.Read("model.weights.h5"))}};
  return Must(ToZip(entries));
}

TEST(Keras, RefusesALaterReleaseOnlyIfItsAnswersRestOnAnUnknownRule) {
  EXPECT_ERROR(ReadKeras({WithKerasVersion("3.16.0/masks.keras", "3.17.0")}), kUnimplemented,
               "whether the mask goes on after");
  EXPECT_OK(ReadKeras({WithKerasVersion("3.15.1/causal.keras", "3.17.0")}));
}

TEST(Keras, RefusesAGeluFromBeforeKerasHadOne) {
  const auto read = [](const char* version) {
    return ReadKeras(
        {WithKerasVersion("3.15.1/causal.keras", version, {{"\"relu\"", "\"gelu\""}})});
  };
  EXPECT_OK(read("2.4.0"));
  EXPECT_ERROR(read("2.3.0-tf"), kUnimplemented, "custom function");
}

TEST(Keras, RefusesAStackOfCellsWhoseStatesAnOldReleaseTreatedOtherwise) {
  EXPECT_OK(ReadKeras({WithKerasVersion("3.16.0/cells.keras", "2.3.1")}));
  EXPECT_ERROR(ReadKeras({WithKerasVersion("3.16.0/cells.keras", "2.2.4")}), kUnimplemented,
               "a stack of cells");
}

TEST(Keras, RefusesArgumentsThatItWouldOtherwiseDrop) {
  const auto read = [](const char* from, const char* to) {
    return ReadKeras({WithKerasVersion("3.16.0/attention.keras", "3.16.0", {{from, to}})});
  };
  EXPECT_ERROR(read(R"("args": [[)", R"("args": [[[0.5, 1.5], )"), kUnimplemented, "a constant");
  EXPECT_ERROR(read(R"("use_causal_mask")", R"("attention_mask")"), kUnimplemented,
               "attention_mask=true");
  EXPECT_ERROR(read(R"("score_mode": "concat")", R"("score_mode": "cosine")"), kInvalidArgument,
               "weights its settings call for");
}

TEST(Keras, WarnsThatMultiHeadAttentionStripsMasks) {
  const auto warnings = [](const char* version) {
    return Must(ReadKeras({WithKerasVersion("3.16.0/attention.keras", version)})).warnings;
  };
  EXPECT_TRUE(warnings("3.7.0").empty());
  ASSERT_FALSE(warnings("3.8.0").empty());
  EXPECT_NE(warnings("3.8.0")[0].find("strips the masks"), std::string::npos);
}

TEST(PythonJson, HasInfinityAndNanWhereJsonDoesNot) {
  constexpr std::string_view kText = R"({"a\"NaN": [Infinity, -Infinity, NaN, "NaN", "\\"]})";
  const Json values = Must(ParsePythonJson(kText))["a\"NaN"];
  ASSERT_EQ(values.size(), 5U);
  EXPECT_EQ(values[0].get<double>(), std::numeric_limits<double>::infinity());
  EXPECT_EQ(values[1].get<double>(), -std::numeric_limits<double>::infinity());
  EXPECT_TRUE(std::isnan(values[2].get<double>()));
  EXPECT_EQ(values[3].get<std::string>(), "NaN");
  EXPECT_ERROR(ParseJson(kText), kInvalidArgument, "not valid JSON");
  EXPECT_ERROR(ParsePythonJson("[-NaN]"), kInvalidArgument, "not valid JSON");
}

TEST(Keras, NamesSeveralOutputsAfterTheirLayers) {
  const auto model = Must(ImportModel(KerasFile("3.15.1/nested.keras")));
  EXPECT_EQ(model->inputs()[0].name, "x");
  EXPECT_EQ(model->outputs()[0].name, "both");
  EXPECT_EQ(model->outputs()[3].name, "both_3");
}

TEST(Keras, StreamsCausalAndStatefulModels) {
  for (const char* file : {"3.15.1/causal.keras", "3.15.1/stateful.h5"}) {
    SCOPED_TRACE(file);
    const KerasExample example(file);
    example.ExpectAnswers(RunWhole(*example.model, example.inputs));
    for (const int chunk : {1, 5}) {
      example.ExpectAnswers(RunInChunks(*example.model, example.inputs, chunk));
    }
  }
}

TEST(Keras, ReadsGroupNamesWithBackslashes) {
  const KerasExample example("3.15.1/windows.keras", "3.15.1/causal");
  example.ExpectAnswers(RunWhole(*example.model, example.inputs));
}

TEST(Keras, ListsEverythingUnsupportedAtOnce) {
  const auto model = ImportModel(KerasFile("3.15.1/refused.keras"));
  EXPECT_ERROR(model, kUnimplemented, R"("Lambda" layer "magnitude")");
  EXPECT_ERROR(model, kUnimplemented,
               R"("data_format=channels_first" in MaxPooling1D layer "pool")");
  EXPECT_ERROR(model, kUnimplemented, R"("activation=selu" in LSTM layer "memory")");
  EXPECT_ERROR(model, kUnimplemented, R"("Dense" layer "impostor")");
}

TEST(Keras, SaysWhatToDoWithWeightsAlone) {
  EXPECT_ERROR(ImportModel(KerasFile("3.15.1/only.weights.h5")), kInvalidArgument, "model.save(");
}

TEST(Keras, NeverReachesOutsideTheFile) {
  EXPECT_ERROR(ImportModel(KerasFile("3.15.1/link.h5")), kUnimplemented, "is a link");
  EXPECT_ERROR(ImportModel(KerasFile("3.15.1/external.h5")), kUnimplemented, "in another file");
}

TEST(Keras, RefusesADatasetFarLargerThanItsFile) {
  EXPECT_ERROR(ImportModel(KerasFile("3.15.1/huge.h5")), kResourceExhausted, "/kernel");
}

TEST(Keras, RefusesADatasetWithoutItsStorage) {
  std::string bytes = Must(ReadFile(KerasFile("3.15.1/stateful.h5")));
  // A layout message: version 3, contiguous, and the address 11352. All ones is no address.
  const size_t layout = bytes.find("\x03\x01\x58\x2c");
  ASSERT_NE(layout, std::string::npos);
  bytes.replace(layout + 2, 8, 8, '\xff');
  EXPECT_ERROR(ReadKeras({bytes}), kInvalidArgument, "damaged at");
}

TEST(Keras, RefusesTruncatedFilesQuietly) {
  ::testing::internal::CaptureStderr();
  for (const char* file : {"3.15.1/stateful.h5", "3.15.1/causal.keras"}) {
    const std::string bytes = Must(ReadFile(KerasFile(file)));
    for (size_t size = 0; size < bytes.size(); size += 499) {
      EXPECT_FALSE(ReadKeras({std::string_view(bytes).substr(0, size)}).ok()) << file << size;
    }
  }
  EXPECT_EQ(::testing::internal::GetCapturedStderr(), "");
}

}  // namespace
}  // namespace gruve
