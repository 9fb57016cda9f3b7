// Cuts the input of `gruve stream` into steps, from a file or from CSV rows on stdin.

#ifndef GRUVE_CLIENT_COMMAND_CHUNKS_H_
#define GRUVE_CLIENT_COMMAND_CHUNKS_H_

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "gruve/client/command/input_file.h"

namespace gruve::command {

// Takes the inputs of one step, and the timestamps of its frames if there are any. Both are valid
// only during the call. An error ends the stream.
using StepSink =
    std::function<absl::Status(const NamedTensors& inputs, std::span<const std::string> times)>;
using NoticeSink = std::function<void(std::string notice)>;

// A file's inputs, which are validated before any step is taken. `model` must outlive it.
class FileChunks {
 public:
  static absl::StatusOr<FileChunks> Read(const Arguments& arguments, const v1::ModelInfo& model);

  // Returns the inputs that are the session's initial state. No step carries them.
  const NamedTensors& state() const { return state_; }
  // For a model whose state is fed back, an extra first axis counts the calls, and stands for time.
  bool counts_calls() const { return counts_calls_; }
  int64_t frames() const { return frames_; }
  // Returns how many of those a step takes, if the user asks for `chunk`.
  int64_t StepFrames(int64_t chunk) const;
  const std::vector<std::string>& notices() const { return file_.notices; }

  // Returns the inputs for frames [start, start + count). One without a time axis is not cut.
  absl::StatusOr<NamedTensors> Slice(int64_t start, int64_t count) const;
  // Returns the timestamps of those frames, if the file has any.
  std::span<const std::string> Times(int64_t start, int64_t count) const {
    return file_.times.empty() ? std::span(file_.times)
                               : std::span(file_.times).subspan(start, count);
  }

 private:
  explicit FileChunks(const v1::ModelInfo& model) : model_(&model) {}

  absl::Status CountFrames();
  bool HasAxisOfCalls(const NamedTensor& input) const;

  const v1::ModelInfo* model_;
  InputFile file_;
  NamedTensors state_;
  int64_t frames_ = 1;
  bool counts_calls_ = false;
};

// Reads CSV rows from stdin, and passes on each `chunk` of them as soon as it is complete.
absl::Status ReadStdinChunks(const v1::ModelInfo& model, CsvOptions options, int64_t chunk,
                             const StepSink& sink, const NoticeSink& notify);

}  // namespace gruve::command

#endif  // GRUVE_CLIENT_COMMAND_CHUNKS_H_
