// The sources of a stream's steps.

#ifndef GRUVE_CLIENT_COMMAND_CHUNKS_H_
#define GRUVE_CLIENT_COMMAND_CHUNKS_H_

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "gruve/client/command/input_file.h"

namespace gruve::command {

// Takes the inputs of one step, and the times of its frames if the input has any. Both are valid
// until it returns. An error ends the stream.
using StepSink =
    std::function<absl::Status(const NamedTensors& inputs, std::span<const std::string> times)>;
using NoticeSink = std::function<void(std::string notice)>;

// A file's inputs, checked before any step is taken. `model` must outlive it.
class FileChunks {
 public:
  static absl::StatusOr<FileChunks> Read(const Arguments& arguments, const v1::ModelInfo& model);

  // The state inputs, which no step carries.
  const NamedTensors& state() const { return state_; }
  int64_t frames() const { return frames_; }
  const std::vector<std::string>& times() const { return file_.times; }
  const std::vector<std::string>& notices() const { return file_.notices; }

  // The inputs for frames [start, start + count). Those without a time axis come whole.
  absl::StatusOr<NamedTensors> Cut(int64_t start, int64_t count) const;

 private:
  explicit FileChunks(const v1::ModelInfo& model) : model_(&model) {}

  absl::Status CountFrames();

  const v1::ModelInfo* model_;
  InputFile file_;
  NamedTensors state_;
  int64_t frames_ = 1;
};

// Reads CSV rows from stdin, and passes on each `chunk` of them as soon as it is complete.
absl::Status ReadStdinChunks(const v1::ModelInfo& model, CsvOptions options, int64_t chunk,
                             const StepSink& sink, const NoticeSink& notify);

}  // namespace gruve::command

#endif  // GRUVE_CLIENT_COMMAND_CHUNKS_H_
