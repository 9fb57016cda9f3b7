// libFuzzer's entry points. `--target=NAME` picks the target; libFuzzer ignores flags with two
// dashes.

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "mutate.h"
#include "targets.h"

#if GRUVE_FUZZ_SERVICE
#include "service/targets.h"
#endif

namespace gruve {
namespace {

struct FuzzTarget {
  std::string_view name;
  void (*run)(std::string_view bytes);
  void (*mutate)(std::string& bytes, FuzzRandom& random);
};

constexpr FuzzTarget kFuzzTargets[] = {
    {"onnx", [](std::string_view bytes) { FuzzModelFile("model.onnx", bytes); }, MutateOnnx},
    {"safetensors", [](std::string_view bytes) { FuzzModelFile("model.safetensors", bytes); },
     MutateSafetensors},
    {"npz", [](std::string_view bytes) { FuzzModelFile("model.npz", bytes); }, MutateZip},
    {"pt", [](std::string_view bytes) { FuzzModelFile("model.pt", bytes); }, MutateTorchFile},
    {"pickle", FuzzPickle, MutatePickle},
    {"keras", [](std::string_view bytes) { FuzzModelFile("model.keras", bytes); }, MutateZip},
    {"h5", [](std::string_view bytes) { FuzzModelFile("model.h5", bytes); }, MutateHdf5},
    {"config", FuzzModelFolder, MutateZip},
    {"npy", FuzzNpy, MutateBytes},
    {"csv", FuzzCsv, MutateBytes},
#if GRUVE_FUZZ_SERVICE
    {"native", FuzzRequests, MutateNativeRequests},
    {"triton", FuzzRequests, MutateOpenInferenceRequests},
    {"web", FuzzWebRequest, MutateWebRequest},
    {"record", FuzzRecord, MutateRecord},
#endif
};

const FuzzTarget* chosen_target = nullptr;

}  // namespace
}  // namespace gruve

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  for (const gruve::FuzzTarget& target : gruve::kFuzzTargets) {
    if (std::count(*argv, *argv + *argc, "--target=" + std::string(target.name)) > 0) {
      gruve::chosen_target = &target;
      return 0;
    }
  }
  std::fputs("expected --target=NAME; ./dev fuzz passes it\n", stderr);
  std::exit(2);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  gruve::chosen_target->run({reinterpret_cast<const char*>(data), size});
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  std::string bytes(reinterpret_cast<const char*>(data), size);
  gruve::FuzzRandom random(seed);
  // One in eight is left to libFuzzer alone, so that the container is tested too.
  (random() % 8 == 0 ? gruve::MutateBytes : gruve::chosen_target->mutate)(bytes, random);
  size = std::min(bytes.size(), max_size);
  std::memcpy(data, bytes.data(), size);
  return size;
}
