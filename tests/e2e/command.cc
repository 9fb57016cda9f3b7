#include "command.h"

#include <algorithm>
#include <cstdlib>

#include "gruve/io/csv.h"
#include "gruve/tensor/copy.h"

namespace gruve {

Words CommandLine(Words words, const std::string& address) {
  // A stream that fails leaves a note there, which must not outlive the tests.
  static const TempDir user_state;
  static const int is_set = setenv("XDG_STATE_HOME", user_state.path().c_str(), 1);
  EXPECT_EQ(is_set, 0);
  words.insert(words.begin(), ProgramPath("gruve"));
  words.insert(words.end(), {"--server", address});
  return words;
}

testing::AssertionResult Succeeds(const ProcessResult& result) {
  return result.exit_code == 0 ? testing::AssertionSuccess()
                               : testing::AssertionFailure() << result;
}

testing::AssertionResult FailsWith(const ProcessResult& result, std::string_view cause) {
  if ((result.exit_code == 1 || result.exit_code == 2) && result.err.ends_with('\n') &&
      std::ranges::count(result.err, '\n') == 1 && result.err.find(cause) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << result << "\nexpected a failure, in one line, with: " << cause;
}

ProcessResult CommandRunner::Gruve(const Words& words, std::string_view input) const {
  return RunProcess(CommandLine(words, address_), input);
}

NamedTensors CommandRunner::Outputs(Words words) const {
  const std::string path = Path("outputs.npz");
  std::filesystem::remove(path);
  words.insert(words.end(), {"--output", path});
  if (const ProcessResult result = Gruve(words); result.exit_code != 0) {
    throw std::runtime_error(testing::PrintToString(result));
  }
  return Must(FromFile(path));
}

std::string CommandRunner::Save(const std::string& name, const NamedTensors& tensors) const {
  EXPECT_OK(ToFile(Path(name), tensors));
  return Path(name);
}

std::string CommandRunner::SaveText(const std::string& name, std::string_view text) const {
  return files_.Write(name, text);
}

std::string CsvRows(const Tensor& tensor) {
  std::string text;
  for (int64_t row = 0; row < tensor.size(0); ++row) EXPECT_OK(AppendCsvRow(tensor.At(row), text));
  return text;
}

Tensor FramesOfCsv(const std::string& text) {
  const Tensor table = Must(CopyOf(Must(FromCsv(text)), DataType::kFloat32));
  return table.View(table.dims().Inserted(1, 1, 0));
}

}  // namespace gruve
