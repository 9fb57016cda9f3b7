#include "gruve/import/keras/child_process.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <memory>

#include "gruve/tensor/status.h"

namespace gruve::keras {
namespace {

// This is written last, so an answer that was cut short has no trailer.
struct AnswerTrailer {
  static constexpr int64_t kMark = 0x72'65'77'73'6e'61;

  int64_t code = 0;
  int64_t mark = kMark;
};

void SetLimit(int resource, rlim_t most) {
  const rlimit limit = {most, most};
  setrlimit(resource, &limit);
}

// Writes each part of the answer as its size and its bytes. For an error, the part is the message.
[[noreturn]] void AnswerAndExit(const std::function<ChildAnswer()>& work, const ChildLimits& limits,
                                std::FILE* file) noexcept {
  SetLimit(RLIMIT_CPU, limits.cpu_seconds);
  SetLimit(RLIMIT_CORE, 0);
  if (int64_t pages = 0; std::ifstream("/proc/self/statm") >> pages) {
    SetLimit(RLIMIT_AS, pages * getpagesize() + limits.memory_bytes);
  }
  const ChildAnswer answer = work();
  const std::vector<std::string> message = {std::string(answer.status().message())};
  for (const std::string& part : answer.ok() ? *answer : message) {
    const int64_t size = std::ssize(part);
    std::fwrite(&size, sizeof size, 1, file);
    std::fwrite(part.data(), 1, part.size(), file);
  }
  const AnswerTrailer trailer = {.code = static_cast<int64_t>(answer.status().code())};
  if (std::ferror(file) == 0) std::fwrite(&trailer, sizeof trailer, 1, file);
  _exit(std::fflush(file) == 0 ? 0 : 1);
}

ChildAnswer ReadAnswer(std::FILE* file, const absl::Status& if_broken) {
  AnswerTrailer trailer;
  if (std::fseek(file, -static_cast<int64_t>(sizeof trailer), SEEK_END) != 0) return if_broken;
  int64_t left = std::ftell(file);
  if (std::fread(&trailer, sizeof trailer, 1, file) != 1 || trailer.mark != AnswerTrailer::kMark) {
    return if_broken;
  }
  std::rewind(file);
  std::vector<std::string> parts;
  for (int64_t size = 0; left > 0; left -= size + static_cast<int64_t>(sizeof size)) {
    if (std::fread(&size, sizeof size, 1, file) != 1 || size < 0 || size > left) return if_broken;
    std::string& part = parts.emplace_back(size, '\0');
    if (std::fread(part.data(), 1, part.size(), file) != part.size()) return if_broken;
  }
  if (trailer.code == 0) return parts;
  if (parts.size() != 1) return if_broken;
  return absl::Status(static_cast<absl::StatusCode>(trailer.code), parts[0]);
}

}  // namespace

ChildAnswer RunInChild(const std::function<ChildAnswer()>& work, const ChildLimits& limits,
                       const absl::Status& crash_status) {
  // A memory file, unlike a pipe, needs no reader while it is written. Nor can another child that
  // inherits it delay the end of the answer.
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(
      fdopen(memfd_create("gruve", MFD_CLOEXEC), "w+"), std::fclose);
  const pid_t child = file != nullptr ? fork() : -1;
  if (child < 0) return TooLarge("cannot start a process to read it: ", std::strerror(errno));
  if (child == 0) AnswerAndExit(work, limits, file.get());
  while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
  }
  return ReadAnswer(file.get(), crash_status);
}

}  // namespace gruve::keras
