// One reader a file format. Each takes any bytes, and gives a graph or an error.

#ifndef GRUVE_IMPORT_READERS_H_
#define GRUVE_IMPORT_READERS_H_

#include <filesystem>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/graph/graph.h"
#include "gruve/import/model_config.h"

namespace gruve {

struct ModelFile {
  std::string_view bytes;
  // Where the files that it names are. If empty, it may name none.
  std::filesystem::path folder;
  ModelConfig config;
  // Gets the files that it names, unless it is null.
  std::vector<std::filesystem::path>* data_files = nullptr;
};

absl::StatusOr<Graph> ReadOnnx(const ModelFile& file);
absl::StatusOr<Graph> ReadSafetensors(const ModelFile& file);
absl::StatusOr<Graph> ReadNpzWeights(const ModelFile& file);
// Either takes both of Keras's formats, since files are often named for the other one.
absl::StatusOr<Graph> ReadKeras(const ModelFile& file);
absl::StatusOr<Graph> ReadKerasH5(const ModelFile& file);

}  // namespace gruve

#endif  // GRUVE_IMPORT_READERS_H_
