// The reader of each file format. Each accepts any bytes, and returns a graph or an error. To add a
// format, declare its reader here and list it in kFileFormats in import.cc.

#ifndef GRUVE_IMPORT_READERS_H_
#define GRUVE_IMPORT_READERS_H_

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/graph/graph.h"
#include "gruve/import/model_config.h"

namespace gruve {

struct ModelFile {
  std::string_view bytes;
  // The folder of the data files that the model refers to. If it is empty, none is allowed.
  std::filesystem::path folder;
  ModelConfig config;
  // If this is not null, it receives the paths of those data files.
  std::vector<std::filesystem::path>* data_files = nullptr;
  // The file's name, for errors that show how to convert it.
  std::string name;
};

absl::StatusOr<Graph> ReadOnnx(const ModelFile& file);
absl::StatusOr<Graph> ReadSafetensors(const ModelFile& file);
absl::StatusOr<Graph> ReadNpzWeights(const ModelFile& file);
// Reads what torch.save wrote, in either of its formats, without running any of it.
absl::StatusOr<Graph> ReadTorch(const ModelFile& file);
// Reads both .keras archives and HDF5 files, by content, since their extensions are often mixed up.
absl::StatusOr<Graph> ReadKeras(const ModelFile& file);

}  // namespace gruve

#endif  // GRUVE_IMPORT_READERS_H_
