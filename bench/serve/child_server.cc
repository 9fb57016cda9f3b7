#include "child_server.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <fstream>
#include <thread>

#include "groups.h"
#include "gruve/tensor/file.h"
#include "gruve/tensor/make.h"

namespace gruve {
namespace {

absl::Status WriteBenchModel(const std::filesystem::path& path, int layers) {
  NamedTensors weights;
  for (int index = 0; index < 2 * layers; ++index) {
    GRUVE_ASSIGN_OR_RETURN(Tensor matrix,
                           Random({3 * kBenchWidth, kBenchWidth}, index + 1, -0.1, 0.1));
    weights.push_back({absl::StrCat(index % 2 == 0 ? "weight_ih_l" : "weight_hh_l", index / 2),
                       std::move(matrix)});
  }
  return ToFile(path, weights);
}

// Removes the last core from this thread's affinity, if it has several, and returns that core.
cpu_set_t ReserveCoreForServer() {
  cpu_set_t mine = {};
  sched_getaffinity(0, sizeof mine, &mine);
  if (CPU_COUNT(&mine) < 2) return mine;
  int last = CPU_SETSIZE - 1;
  while (!CPU_ISSET(last, &mine)) --last;
  CPU_CLR(last, &mine);
  sched_setaffinity(0, sizeof mine, &mine);
  cpu_set_t given = {};
  CPU_SET(last, &given);
  return given;
}

}  // namespace

ChildServer::~ChildServer() {
  if (pid_ > 0) {
    kill(pid_, SIGTERM);
    waitpid(pid_, nullptr, 0);
  }
  std::error_code ignored;
  if (!folder_.empty()) std::filesystem::remove_all(folder_, ignored);
}

absl::Status ChildServer::Start(const std::vector<std::string>& flags, bool own_core,
                                int64_t memory_cap_mib) {
  std::string folder = std::filesystem::temp_directory_path() / "gruve-bench-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return absl::UnavailableError("cannot make " + folder);
  folder_ = folder;
  const std::string model = absl::StrCat(folder, "/", kBenchModel, ".npz");
  const std::string log = folder_ / "log";
  GRUVE_RETURN_IF_ERROR(WriteBenchModel(model, layers_));

  std::vector<std::string> words = {
      std::filesystem::read_symlink("/proc/self/exe").replace_filename("gruve-server"), "--models",
      model, "--listen", "127.0.0.1:0"};
  words.insert(words.end(), flags.begin(), flags.end());
  std::vector<char*> arguments(words.size() + 1);
  for (size_t index = 0; index < words.size(); ++index) arguments[index] = words[index].data();
  const cpu_set_t core = own_core ? ReserveCoreForServer() : cpu_set_t{};
  const auto cap = static_cast<rlim_t>(memory_cap_mib) << 20;
  const rlimit memory = {cap, cap};

  pid_ = fork();
  if (pid_ < 0) return absl::UnavailableError("cannot start gruve-server");
  if (pid_ > 0) return AwaitAddress();
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(open(log.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR), STDERR_FILENO);
  if (own_core) sched_setaffinity(0, sizeof core, &core);
  if (cap == 0 || setrlimit(RLIMIT_DATA, &memory) == 0) execv(arguments[0], arguments.data());
  _exit(1);
}

absl::Status ChildServer::AwaitAddress() {
  constexpr std::string_view kReady = "listening on ";
  while (true) {
    const bool has_ended = waitpid(pid_, nullptr, WNOHANG) != 0;
    const std::string log = ReadFile(folder_ / "log").value_or("");
    if (has_ended) {
      pid_ = -1;
      return absl::UnavailableError("gruve-server did not start: " + log);
    }
    if (const size_t found = log.find(kReady); found != std::string::npos && log.ends_with('\n')) {
      const size_t start = found + kReady.size();
      address_ = log.substr(start, log.find_first_not_of("0123456789.:", start) - start);
      return absl::OkStatus();
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

double ChildServer::StatusMib(const std::string& field) const {
  std::ifstream status(absl::StrCat("/proc/", pid_, "/status"));
  for (std::string word; status >> word && word != field;) {
  }
  double kib = 0;
  status >> kib;
  return kib / 1024;
}

}  // namespace gruve
