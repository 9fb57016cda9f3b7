#ifndef GRUVE_TESTS_E2E_SHARED_CASE_H_
#define GRUVE_TESTS_E2E_SHARED_CASE_H_

#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <string>

#include "command.h"

namespace gruve {

// A conformance case: its inputs, its expected outputs and their tolerance.
struct SharedCase {
  explicit SharedCase(const std::string& name)
      : folder(SharedDir() / "cases" / name),
        input_file(folder / "input.npz"),
        inputs(Must(FromFile(input_file))),
        expected(Must(FromFile(folder / "expected.npz"))) {
    const auto json = nlohmann::json::parse(Must(ReadFile(folder / "case.json")));
    atol = json.at("atol");
    rtol = json.at("rtol");
    time_axes = json.value("stream", time_axes);
    for (const auto& [input, tensor] : inputs) {
      if (time_axes.contains(input)) frames = tensor.size(time_axes.at(input));
    }
  }

  // Those of `tensors` that have a time axis are cut.
  NamedTensors Cut(NamedTensors tensors, int64_t start, int64_t count) const {
    for (auto& [name, tensor] : tensors) {
      if (time_axes.contains(name)) tensor = tensor.Slice(time_axes.at(name), start, count);
    }
    return tensors;
  }

  void ExpectClose(const NamedTensors& got, const NamedTensors& wanted) const {
    for (const auto& [name, tensor] : wanted) {
      EXPECT_TRUE(IsClose(Named(got, name), tensor, atol, rtol)) << name;
    }
  }

  std::filesystem::path folder;
  std::string input_file;
  NamedTensors inputs;
  NamedTensors expected;
  double atol = 0;
  double rtol = 0;
  std::map<std::string, int> time_axes;
  int64_t frames = 0;
};

}  // namespace gruve

#endif  // GRUVE_TESTS_E2E_SHARED_CASE_H_
