#include "targets.h"

#include <cstdio>
#include <cstdlib>

#include "gruve/graph/inputs.h"
#include "gruve/graph/stream/owned_stream.h"
#include "gruve/import/import.h"
#include "gruve/import/torch/checkpoint.h"
#include "gruve/io/csv.h"
#include "gruve/io/npy.h"
#include "gruve/io/zip.h"
#include "gruve/testing/paths.h"

namespace gruve {
namespace {

absl::Status LoadAndRun(const std::filesystem::path& file) {
  // Runs as passes of 2 frames and 1.
  constexpr int64_t kFrames = 3;
  // A valid model may be slow, and that is no finding.
  constexpr double kMaxWork = 1e7;
  GRUVE_ASSIGN_OR_RETURN(const auto model, ImportModel(file));
  GRUVE_ASSIGN_OR_RETURN(const NamedTensors inputs, model->RandomInputs(kFrames, /*seed=*/2));
  GRUVE_ASSIGN_OR_RETURN(Inference whole, model->Prepare(inputs));
  if (whole.work() > kMaxWork) return absl::OkStatus();
  Workspace workspace;
  GRUVE_ASSIGN_OR_RETURN(const NamedTensors expected,
                         whole.RunAlone(model->outputs_and_final_states(), workspace));
  if (model->streamer() == nullptr) return absl::OkStatus();

  GRUVE_ASSIGN_OR_RETURN(OwnedStream stream, OwnedStream::Open(*model, *model->streamer()));
  GRUVE_ASSIGN_OR_RETURN(const NamedTensors got, stream.Step(inputs, workspace, /*finishes=*/true));
  if (model->analysis().kind() != SessionKind::kFrames) return absl::OkStatus();
  // Values are not compared: mutated weights magnify rounding without bound.
  for (const auto& [name, streamed] : got) {
    Require(streamed.dims().Conforms(FindTensor(expected, name)->dims()),
            "a streamed output has the shape of the whole one");
  }
  return absl::OkStatus();
}

absl::StatusOr<int64_t> CountRowsInTwoParts(std::string_view bytes, int64_t columns) {
  CsvReader reader(columns);
  GRUVE_RETURN_IF_ERROR(reader.Feed(bytes.substr(0, bytes.size() / 2)));
  GRUVE_RETURN_IF_ERROR(reader.Feed(bytes.substr(bytes.size() / 2)));
  GRUVE_RETURN_IF_ERROR(reader.Finish());
  GRUVE_ASSIGN_OR_RETURN(const Tensor rows, reader.TakeRows());
  return rows.size(0);
}

}  // namespace

void Require(bool holds, const char* what) {
  if (holds) return;
  // The request fuzzers close stderr, where the server logs.
  std::printf("it does not hold that %s\n", what);
  std::fflush(stdout);
  std::abort();
}

void FuzzModelFile(std::string_view name, std::string_view bytes) {
  static const TempDir folder;
  LoadAndRun(folder.Write(name, bytes)).IgnoreError();
}

void FuzzModelFolder(std::string_view zip) {
  absl::StatusOr<ZipReader> reader = ZipReader::Open(zip);
  if (!reader.ok()) return;
  const TempDir folder;
  // The names are fixed, so that an input cannot write outside the folder.
  for (const char* name : {"model.json", "model.onnx.data", "model.onnx", "model.safetensors",
                           "model.pt", "model.pth", "model.ckpt"}) {
    const absl::StatusOr<std::string> content = reader->Read(name);
    if (!content.ok()) continue;
    const std::filesystem::path file = folder.Write(name, *content);
    if (!FormatOf(file).empty()) LoadAndRun(file).IgnoreError();
  }
}

void FuzzPickle(std::string_view bytes) {
  // The older format of torch.save has this many.
  constexpr int kMaxPickles = 5;
  for (int count = 0; count < kMaxPickles; ++count) {
    const absl::StatusOr<Pickle> pickle = Pickle::Consume(bytes);
    if (!pickle.ok()) return;
    const auto views = FindStateDict(*pickle, {}, "model.pt");
    if (!views.ok()) continue;
    for (const auto& [name, view] : *views) {
      if (view.dims.element_count() == 0) continue;
      int64_t last = view.offset;
      for (int axis = 0; axis < view.dims.rank(); ++axis) {
        last += (view.dims.size(axis) - 1) * view.dims.stride(axis);
      }
      Require(view.offset >= 0 && view.offset <= last && last < view.storage.element_count,
              "a tensor lies inside its storage");
    }
  }
}

void FuzzNpy(std::string_view bytes) {
  const absl::StatusOr<Tensor> tensor = FromNpy(bytes);
  if (!tensor.ok()) return;
  const absl::StatusOr<Tensor> again = FromNpy(ToNpy(*tensor).value_or(""));
  Require(again.ok() && again->dims() == tensor->dims() && again->bytes() == tensor->bytes(),
          "an array that is written reads back the same");
}

void FuzzCsv(std::string_view bytes) {
  for (const int64_t columns : {0, 1, 3}) {
    const absl::StatusOr<Tensor> table = FromCsv(bytes, columns);
    const int64_t rows = CountRowsInTwoParts(bytes, columns).value_or(-1);
    if (table.ok()) Require(rows == table->size(0), "a table has the same rows when cut in two");
  }
}

}  // namespace gruve
