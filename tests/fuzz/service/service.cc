#include "service.h"

#include <algorithm>
#include <cinttypes>
#include <cstdio>

#include "../targets.h"
#include "gruve/api/native/methods.h"
#include "gruve/api/open_inference/methods.h"

namespace gruve {

FuzzedService& FuzzedService::Get() {
  static FuzzedService service;
  return service;
}

FuzzedService::FuzzedService() {
  const auto copy = [&](const std::filesystem::path& from, const char* to) {
    std::filesystem::create_directories((folder_.path() / to).parent_path());
    std::filesystem::copy_file(SourceDir() / from, folder_.path() / to);
  };
  const std::filesystem::path weights = "tests/import/weight_files";
  copy("examples/digits/models/digits.onnx", "digits.onnx");
  copy(weights / "six_matrices.npz", "six.npz");
  copy(weights / "signal.safetensors", "signal/model.safetensors");
  copy(weights / "version_1.json", "signal/model.json");
  copy(weights / "text.safetensors", "text/model.safetensors");
  folder_.Write("text/model.json", R"({"layers": [
      {"type": "Embedding", "name": "embed"}, {"type": "GRU", "name": "rnn"},
      {"type": "LayerNorm", "name": "norm"}, {"type": "Linear", "name": "fc"}]})");
  copy("examples/digits/models/digits.onnx", "audio/model.onnx");
  folder_.Write("audio/model.json",
                R"({"audio": {"sample_rate": 8000, "features": "samples", "size": 8, "hop": 4}})");
  folder_.Write("broken.onnx", "no model");
  Reload();
  successes_.resize(methods_.size());
}

FuzzedService::~FuzzedService() {
  for (size_t index = 0; index < methods_.size(); ++index) {
    if (successes_[index] == 0) continue;
    std::printf("%s succeeded %" PRId64 " times\n", methods_[index].descriptor->name().c_str(),
                successes_[index]);
  }
}

void FuzzedService::Reload() {
  methods_.clear();
  backend_.emplace(Backend{models_.emplace(EngineOptions())});
  Require(models_->LoadFiles(folder_.path()).ok(), "the models load");
  RenewMethods();
}

void FuzzedService::RenewMethods() {
  methods_.clear();
  AddNativeMethods(*backend_, methods_);
  AddOpenInferenceMethods(*backend_, methods_);
}

uint8_t FuzzedService::IndexOf(std::string_view method) const {
  const auto found = std::ranges::find_if(
      methods_, [&](const Method& each) { return each.descriptor->name() == method; });
  Require(found != methods_.end(), "the server has each method that the fuzzer names");
  return static_cast<uint8_t>(found - methods_.begin());
}

std::unique_ptr<google::protobuf::Message> NewMessage(const google::protobuf::Descriptor* type) {
  return std::unique_ptr<google::protobuf::Message>(
      google::protobuf::MessageFactory::generated_factory()->GetPrototype(type)->New());
}

}  // namespace gruve
