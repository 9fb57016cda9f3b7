#include "gruve/import/keras/child_process.h"

#include <dlfcn.h>
#include <link.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <memory>

#include "gruve/tensor/status.h"

namespace gruve::keras {
namespace {

// The request and then the answer are in one memory file, which is the child's stdin. Unlike a
// pipe, it needs no reader while it is written. Each holds its parts as a size and bytes, and then
// this trailer, so one that was cut short has none. For an error, the only part is the message.
struct Trailer {
  static constexpr int64_t kRequest = 1;
  static constexpr int64_t kAnswer = 0x72'65'77'73'6e'61;

  int64_t code = 0;
  int64_t mark = 0;
};

bool WriteParts(std::FILE* file, std::span<const std::string_view> parts, const Trailer& trailer) {
  for (const std::string_view part : parts) {
    const int64_t size = std::ssize(part);
    std::fwrite(&size, sizeof size, 1, file);
    std::fwrite(part.data(), 1, part.size(), file);
  }
  if (std::ferror(file) == 0) std::fwrite(&trailer, sizeof trailer, 1, file);
  return std::fflush(file) == 0 && std::ferror(file) == 0;
}

ChildAnswer ReadParts(std::FILE* file, int64_t mark, const absl::Status& if_broken) {
  Trailer trailer;
  if (std::fseek(file, -static_cast<int64_t>(sizeof trailer), SEEK_END) != 0) return if_broken;
  int64_t left = std::ftell(file);
  if (std::fread(&trailer, sizeof trailer, 1, file) != 1 || trailer.mark != mark) return if_broken;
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

void SetLimit(int resource, rlim_t most) {
  const rlimit limit = {most, most};
  setrlimit(resource, &limit);
}

// Returns the folder of the program or the shared library that this code is in.
std::filesystem::path OwnFolder() {
  Dl_info info;
  link_map* object = nullptr;
  dladdr1(reinterpret_cast<void*>(&OwnFolder), &info, reinterpret_cast<void**>(&object),
          RTLD_DL_LINKMAP);
  const bool is_library = object != nullptr && object->l_name[0] != '\0';
  std::error_code ignored;
  // The link is read and not followed, since an upgrade may have replaced the program.
  return (is_library ? std::filesystem::canonical(object->l_name, ignored)
                     : std::filesystem::read_symlink("/proc/self/exe", ignored))
      .parent_path();
}

absl::StatusOr<pid_t> Spawn(const std::string& program, int input) {
  std::string path = OwnFolder() / program;
  if (access(path.c_str(), X_OK) != 0) path = program;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  const std::array<char*, 2> arguments = {path.data(), nullptr};
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, path.c_str(), &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error == 0) return child;
  if (error != ENOENT) return TooLarge("cannot start ", program, ": ", std::strerror(error));
  return absl::FailedPreconditionError(absl::StrCat("reading it needs the program ", program,
                                                    ", which is neither in ",
                                                    Quoted(OwnFolder().string()), " nor on PATH"));
}

}  // namespace

ChildAnswer AskChild(const std::string& program, std::span<const std::string_view> request,
                     const absl::Status& crash_status) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(
      fdopen(memfd_create("gruve", MFD_CLOEXEC), "w+"), std::fclose);
  if (file == nullptr || !WriteParts(file.get(), request, {.mark = Trailer::kRequest})) {
    return TooLarge("cannot start ", program, ": ", std::strerror(errno));
  }
  GRUVE_ASSIGN_OR_RETURN(const pid_t child, Spawn(program, fileno(file.get())));
  while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
  }
  return ReadParts(file.get(), Trailer::kAnswer, crash_status);
}

void AnswerParent(ChildAnswer (*answer_for)(const std::vector<std::string>& request),
                  ChildLimits (*limits_for)(int64_t request_bytes)) noexcept {
  const ChildAnswer request = ReadParts(stdin, Trailer::kRequest, Invalid("no request"));
  if (!request.ok()) {
    std::fputs("gruve starts this program by itself, to read model files\n", stderr);
    _exit(2);
  }
  const ChildLimits limits = limits_for(std::ftell(stdin));
  SetLimit(RLIMIT_CPU, limits.cpu_seconds);
  SetLimit(RLIMIT_CORE, 0);
  if (int64_t pages = 0; std::ifstream("/proc/self/statm") >> pages) {
    SetLimit(RLIMIT_AS, pages * getpagesize() + limits.memory_bytes);
  }
  const ChildAnswer answer = answer_for(*request);
  std::vector<std::string_view> parts = {
      {answer.status().message().data(), answer.status().message().size()}};
  if (answer.ok()) parts.assign(answer->begin(), answer->end());
  std::FILE* file = ftruncate(STDIN_FILENO, 0) == 0 ? fdopen(STDIN_FILENO, "a") : nullptr;
  const Trailer trailer = {static_cast<int64_t>(answer.status().code()), Trailer::kAnswer};
  _exit(file != nullptr && WriteParts(file, parts, trailer) ? 0 : 1);
}

}  // namespace gruve::keras
