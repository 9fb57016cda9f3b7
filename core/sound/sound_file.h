// Reads and writes WAV and FLAC files a piece at a time, through libsndfile.

#ifndef GRUVE_SOUND_SOUND_FILE_H_
#define GRUVE_SOUND_SOUND_FILE_H_

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "gruve/audio/encoding.h"
#include "gruve/tensor/tensor.h"

namespace gruve {

struct SoundFormat {
  static constexpr int kMaxChannels = 64;

  int sample_rate = 0;
  int channels = 1;
  // Integers of over 16 bits count as kFloat32, and set `wide_integer_bits`.
  SampleEncoding encoding = SampleEncoding::kPcm16;
  int wide_integer_bits = 0;
};

// An open libsndfile handle, and the memory that it reads or writes.
struct SoundHandle;

// Only one thread may use it at a time.
class SoundReader {
 public:
  // The descriptor, which may be a pipe, or the bytes must outlive the reader.
  static absl::StatusOr<SoundReader> Open(int descriptor);
  static absl::StatusOr<SoundReader> Open(std::string_view bytes);

  const SoundFormat& format() const { return format_; }
  // The samples in each channel, unless the file was written to a pipe and does not say.
  std::optional<int64_t> length() const { return length_; }

  // Returns the next samples as float32 [channels,count], with `most` in each channel unless the
  // file ends. Fails if it ends before its length, or goes on after it.
  absl::StatusOr<Tensor> Read(int64_t most);

 private:
  static absl::StatusOr<SoundReader> Check(std::shared_ptr<SoundHandle> handle);

  std::shared_ptr<SoundHandle> handle_;
  SoundFormat format_;
  std::optional<int64_t> length_;
  int64_t position_ = 0;
  bool has_ended_ = false;
};

// Only one thread may use it at a time.
class SoundWriter {
 public:
  enum class Container : uint8_t { kWav, kFlac };

  // The descriptor, which must be seekable, or `bytes` must outlive the writer. FLAC holds neither
  // floats nor G.711, and gets 24 or 16 bits for those.
  static absl::StatusOr<SoundWriter> Open(int descriptor, Container container,
                                          const SoundFormat& format);
  static absl::StatusOr<SoundWriter> Open(std::string& bytes, Container container,
                                          const SoundFormat& format);

  // `samples` is float32 [channels,count]. Integers saturate.
  absl::Status Write(const Tensor& samples);
  // Completes the file.
  absl::Status Close();

 private:
  static absl::StatusOr<SoundWriter> Check(std::shared_ptr<SoundHandle> handle);

  std::shared_ptr<SoundHandle> handle_;
};

}  // namespace gruve

#endif  // GRUVE_SOUND_SOUND_FILE_H_
