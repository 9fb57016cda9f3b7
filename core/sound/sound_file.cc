#include "gruve/sound/sound_file.h"

#include <sndfile.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "gruve/audio/settings.h"
#include "gruve/base/mutex.h"
#include "gruve/tensor/copy.h"

namespace gruve {

struct SoundHandle {
  SoundHandle() = default;
  SoundHandle(const SoundHandle&) = delete;
  SoundHandle& operator=(const SoundHandle&) = delete;
  ~SoundHandle() {
    if (file != nullptr) sf_close(file);
  }

  std::string_view bytes() const { return written != nullptr ? *written : read; }

  SNDFILE* file = nullptr;
  SF_INFO info{};
  // Why `file` could not be opened.
  std::string error;
  std::optional<int> descriptor;
  // For a file in memory.
  std::string_view read;
  std::string* written = nullptr;
  int64_t offset = 0;
};

namespace {

SoundHandle& HandleAt(void* handle) { return *static_cast<SoundHandle*>(handle); }

SF_VIRTUAL_IO MemoryFunctions() {
  return {.get_filelen = [](void* handle) -> sf_count_t {
            return std::ssize(HandleAt(handle).bytes());
          },
          .seek = [](sf_count_t offset, int whence, void* handle) -> sf_count_t {
            SoundHandle& memory = HandleAt(handle);
            const int64_t base = whence == SEEK_SET   ? 0
                                 : whence == SEEK_CUR ? memory.offset
                                                      : std::ssize(memory.bytes());
            if (offset < -base || offset > Tensor::kMaxBytes - base) return -1;
            return memory.offset = base + offset;
          },
          .read = [](void* to, sf_count_t count, void* handle) -> sf_count_t {
            SoundHandle& memory = HandleAt(handle);
            if (memory.offset >= std::ssize(memory.bytes())) return 0;
            count = static_cast<sf_count_t>(
                memory.bytes().copy(static_cast<char*>(to), count, memory.offset));
            memory.offset += count;
            return count;
          },
          .write = [](const void* from, sf_count_t count, void* handle) -> sf_count_t {
            SoundHandle& memory = HandleAt(handle);
            memory.written->resize(std::max<size_t>(memory.written->size(), memory.offset + count));
            std::copy_n(static_cast<const char*>(from), count,
                        memory.written->data() + memory.offset);
            memory.offset += count;
            return count;
          },
          .tell = [](void* handle) -> sf_count_t { return HandleAt(handle).offset; }};
}

// Without a descriptor, it opens the handle's memory.
void OpenHandle(SoundHandle& handle, int mode, std::optional<int> descriptor) {
  // libsndfile keeps the error of a failed open in a global.
  static Mutex mutex;
  const MutexLock lock(mutex);
  SF_VIRTUAL_IO memory = MemoryFunctions();
  handle.descriptor = descriptor;
  handle.file = descriptor ? sf_open_fd(*descriptor, mode, &handle.info, SF_FALSE)
                           : sf_open_virtual(&memory, mode, &handle.info, &handle);
  if (handle.file == nullptr) handle.error = sf_strerror(nullptr);
}

struct Subtype {
  int code;
  int bytes;
  SampleEncoding encoding;
  int wide_integer_bits = 0;
};

// The first that has an encoding is the one that is written.
constexpr Subtype kSubtypes[] = {{SF_FORMAT_PCM_16, 2, SampleEncoding::kPcm16},
                                 {SF_FORMAT_PCM_24, 3, SampleEncoding::kFloat32, 24},
                                 {SF_FORMAT_PCM_32, 4, SampleEncoding::kFloat32, 32},
                                 {SF_FORMAT_FLOAT, 4, SampleEncoding::kFloat32},
                                 {SF_FORMAT_ULAW, 1, SampleEncoding::kMuLaw},
                                 {SF_FORMAT_ALAW, 1, SampleEncoding::kALaw},
                                 {SF_FORMAT_DOUBLE, 8, SampleEncoding::kFloat32},
                                 {SF_FORMAT_PCM_U8, 1, SampleEncoding::kPcm16}};

// Returns whether it is a WAV file whose samples are not compressed.
bool IsPlainWav(const SF_INFO& info) {
  const int container = info.format & SF_FORMAT_TYPEMASK;
  return (container == SF_FORMAT_WAV || container == SF_FORMAT_WAVEX) &&
         std::ranges::count(kSubtypes, info.format & SF_FORMAT_SUBMASK, &Subtype::code) > 0;
}

// Returns whether the bytes that follow a WAV file's last sample are neither a chunk nor a tag. A
// recorder that was killed leaves samples there, which its header does not count.
bool HasUncountedSamples(const SoundHandle& handle) {
  constexpr size_t kChunkHeaderBytes = 8;
  std::string rest(kChunkHeaderBytes + 1, '\0');
  if (handle.descriptor) {
    rest.resize(std::max<ssize_t>(read(*handle.descriptor, rest.data(), rest.size()), 0));
  } else {
    rest = handle.read.substr(std::min<size_t>(handle.offset, handle.read.size()), rest.size());
  }
  // An odd number of bytes is padded with a zero.
  if (rest.starts_with('\0')) rest.erase(0, 1);
  if (rest.size() < kChunkHeaderBytes || rest.starts_with("ID3") || rest.starts_with("TAG"))
    return false;
  return !std::all_of(rest.begin(), rest.begin() + 4,
                      [](char c) { return absl::ascii_isalnum(c) || c == ' ' || c == '_'; });
}

// A live pipe can outlast any length in its header, at which libsndfile would stop. This returns a
// handle that reads the same samples until the pipe ends.
std::shared_ptr<SoundHandle> ContinueAsRaw(const SoundHandle& wav) {
  auto raw = std::make_shared<SoundHandle>();
  const bool is_big_endian = (wav.info.format & SF_FORMAT_ENDMASK) == SF_ENDIAN_BIG;
  raw->info = {.samplerate = wav.info.samplerate,
               .channels = wav.info.channels,
               .format = SF_FORMAT_RAW | (wav.info.format & SF_FORMAT_SUBMASK) |
                         (is_big_endian ? SF_ENDIAN_BIG : SF_ENDIAN_LITTLE)};
  OpenHandle(*raw, SFM_READ, wav.descriptor);
  return raw;
}

// Returns the samples in each channel that the file's header promises, if it does. libsndfile
// itself shortens a truncated WAV file without an error.
std::optional<int64_t> DeclaredLength(const SoundHandle& handle, const Subtype* subtype) {
  // A program that writes to a pipe cannot go back to the header, and leaves about 2 GiB or more.
  constexpr unsigned kUnknownBytes = 0x7fff0000;
  const int container = handle.info.format & SF_FORMAT_TYPEMASK;
  if (container == SF_FORMAT_FLAC && handle.info.frames != SF_COUNT_MAX) return handle.info.frames;
  if (!IsPlainWav(handle.info)) return std::nullopt;
  SF_CHUNK_INFO data = {.id = "data", .id_size = 4};
  const SF_CHUNK_ITERATOR* chunk = sf_get_chunk_iterator(handle.file, &data);
  if (chunk == nullptr || sf_get_chunk_size(chunk, &data) != 0 || data.datalen >= kUnknownBytes) {
    return std::nullopt;
  }
  return data.datalen / (subtype->bytes * handle.info.channels);
}

absl::Status TruncatedError(int64_t present, int64_t declared) {
  return Invalid("it is truncated: it has ", present, " of the ", declared,
                 " samples that its header gives");
}

std::shared_ptr<SoundHandle> HandleToWrite(SoundWriter::Container container, SoundFormat format) {
  const bool is_flac = container == SoundWriter::Container::kFlac;
  if (is_flac && format.encoding == SampleEncoding::kFloat32) format.wide_integer_bits = 24;
  if (is_flac && format.encoding != SampleEncoding::kFloat32)
    format.encoding = SampleEncoding::kPcm16;
  const Subtype* subtype = std::ranges::find_if(kSubtypes, [&](const Subtype& each) {
    return each.encoding == format.encoding && each.wide_integer_bits == format.wide_integer_bits;
  });
  auto handle = std::make_shared<SoundHandle>();
  handle->info = {.samplerate = format.sample_rate,
                  .channels = format.channels,
                  .format = (is_flac ? SF_FORMAT_FLAC : SF_FORMAT_WAV) | subtype->code};
  return handle;
}

}  // namespace

absl::StatusOr<SoundReader> SoundReader::Open(int descriptor) {
  auto handle = std::make_shared<SoundHandle>();
  OpenHandle(*handle, SFM_READ, descriptor);
  return Check(std::move(handle));
}

absl::StatusOr<SoundReader> SoundReader::Open(std::string_view bytes) {
  auto handle = std::make_shared<SoundHandle>();
  handle->read = bytes;
  OpenHandle(*handle, SFM_READ, std::nullopt);
  return Check(std::move(handle));
}

absl::StatusOr<SoundReader> SoundReader::Check(std::shared_ptr<SoundHandle> handle) {
  if (handle->file == nullptr) {
    return Invalid("it is not a whole WAV or FLAC file: ", handle->error);
  }
  const SF_INFO& info = handle->info;
  GRUVE_RETURN_IF_ERROR(CheckSampleRate(info.samplerate));
  if (info.channels > SoundFormat::kMaxChannels) {
    return TooLarge("it has ", info.channels, " channels, above the limit of ",
                    SoundFormat::kMaxChannels);
  }
  SoundReader reader;
  reader.format_ = {info.samplerate, info.channels};
  const Subtype* subtype =
      std::ranges::find(kSubtypes, info.format & SF_FORMAT_SUBMASK, &Subtype::code);
  if (subtype == std::end(kSubtypes)) {
    subtype = nullptr;
  } else {
    reader.format_.encoding = subtype->encoding;
    reader.format_.wide_integer_bits = subtype->wide_integer_bits;
  }
  reader.length_ = DeclaredLength(*handle, subtype);
  if (reader.length_ > info.frames) return TruncatedError(info.frames, *reader.length_);
  if (IsPlainWav(info) && info.seekable == 0 && reader.length_.value_or(0) == 0) {
    reader.length_.reset();
    handle = ContinueAsRaw(*handle);
    if (handle->file == nullptr) return Invalid("cannot read its samples: ", handle->error);
  }
  reader.handle_ = std::move(handle);
  return reader;
}

absl::StatusOr<Tensor> SoundReader::Read(int64_t most) {
  GRUVE_ASSIGN_OR_RETURN(const Tensor frames,
                         Tensor::Allocate(DataType::kFloat32, {most, format_.channels}));
  // Asked for more, libsndfile would read past the last sample.
  const int64_t left = handle_->info.frames - position_;
  const int64_t count = sf_readf_float(handle_->file, frames.data<float>(),
                                       IsPlainWav(handle_->info) ? std::min(most, left) : most);
  position_ += count;
  if (count < most && length_ > position_) return TruncatedError(position_, *length_);
  if (sf_error(handle_->file) != SF_ERR_NO_ERROR) {
    return Invalid("it is damaged after ", position_, " samples: ", sf_strerror(handle_->file));
  }
  if (count < most && !std::exchange(has_ended_, true) && IsPlainWav(handle_->info) &&
      HasUncountedSamples(*handle_)) {
    return Invalid("more samples follow the ", position_,
                   " that its header gives, as in a recording that was never closed; repair it "
                   "with sox --ignore-length");
  }
  return frames.Slice(0, 0, count).Transposed({1, 0});
}

absl::StatusOr<SoundWriter> SoundWriter::Open(int descriptor, Container container,
                                              const SoundFormat& format) {
  std::shared_ptr<SoundHandle> handle = HandleToWrite(container, format);
  OpenHandle(*handle, SFM_WRITE, descriptor);
  return Check(std::move(handle));
}

absl::StatusOr<SoundWriter> SoundWriter::Open(std::string& bytes, Container container,
                                              const SoundFormat& format) {
  std::shared_ptr<SoundHandle> handle = HandleToWrite(container, format);
  handle->written = &bytes;
  OpenHandle(*handle, SFM_WRITE, std::nullopt);
  return Check(std::move(handle));
}

absl::StatusOr<SoundWriter> SoundWriter::Check(std::shared_ptr<SoundHandle> handle) {
  constexpr int kMaxFlacChannels = 8;
  if (handle->file == nullptr && handle->info.channels > kMaxFlacChannels) {
    return Invalid("the audio has ", handle->info.channels, " channels, and FLAC holds at most ",
                   kMaxFlacChannels);
  }
  if (handle->file == nullptr) return Invalid("cannot write the audio: ", handle->error);
  sf_command(handle->file, SFC_SET_CLIPPING, nullptr, SF_TRUE);
  // A FLAC file without samples would otherwise get no header.
  sf_command(handle->file, SFC_UPDATE_HEADER_NOW, nullptr, 0);
  SoundWriter writer;
  writer.handle_ = std::move(handle);
  return writer;
}

absl::Status SoundWriter::Write(const Tensor& samples) {
  // A WAV file's header counts its bytes in 32 bits.
  constexpr int64_t kMaxWavBytes = 0xfff00000;
  GRUVE_ASSIGN_OR_RETURN(const Tensor frames,
                         Packed(samples.Transposed({1, 0}), DataType::kFloat32));
  SF_INFO& info = handle_->info;
  const Subtype& subtype =
      *std::ranges::find(kSubtypes, info.format & SF_FORMAT_SUBMASK, &Subtype::code);
  info.frames += frames.size(0);
  if ((info.format & SF_FORMAT_TYPEMASK) == SF_FORMAT_WAV &&
      info.frames * info.channels * subtype.bytes > kMaxWavBytes) {
    return TooLarge("a WAV file holds at most 4 GiB, so write FLAC");
  }
  int64_t written = 0;
  if (subtype.encoding == SampleEncoding::kFloat32) {
    written = sf_write_float(handle_->file, frames.data<float>(), frames.element_count());
  } else {
    // libsndfile would round down, and does not clip for G.711.
    std::vector<int16_t> pcm(frames.element_count());
    EncodeSamples(SampleEncoding::kPcm16, frames.values<const float>(),
                  reinterpret_cast<std::byte*>(pcm.data()));
    written = sf_write_short(handle_->file, pcm.data(), std::ssize(pcm));
  }
  if (written == frames.element_count()) return absl::OkStatus();
  return absl::DataLossError(sf_strerror(handle_->file));
}

absl::Status SoundWriter::Close() {
  const int error = sf_close(std::exchange(handle_->file, nullptr));
  return error == 0 ? absl::OkStatus() : absl::DataLossError(sf_error_number(error));
}

}  // namespace gruve
