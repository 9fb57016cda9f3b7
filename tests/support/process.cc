#include "gruve/testing/process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <stdexcept>
#include <utility>

namespace gruve {
namespace {

// Only a hung child takes this long, even under a sanitizer.
constexpr auto kChildPatience = std::chrono::minutes(3);

struct Pipe {
  Pipe() {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) throw std::runtime_error("cannot create a pipe");
    read_end = ends[0];
    write_end = ends[1];
  }

  int read_end;
  int write_end;
};

std::vector<char*> PointersTo(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

std::filesystem::path ProgramPath(std::string_view name) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path() / name;
}

std::ostream& operator<<(std::ostream& stream, const ProcessResult& result) {
  return stream << "exit code " << result.exit_code << "\nstdout: " << result.out.substr(0, 2000)
                << "\nstderr: " << result.err;
}

Process::Process(std::vector<std::string> arguments, std::vector<std::string> environment) {
  if (access(arguments.at(0).c_str(), X_OK) != 0) {
    throw std::runtime_error("cannot run " + arguments[0]);
  }
  // Of two entries with one name, getenv finds the first.
  for (char** entry = environ; *entry != nullptr; ++entry) environment.emplace_back(*entry);
  const std::vector<char*> argv = PointersTo(arguments);
  const std::vector<char*> envp = PointersTo(environment);
  std::signal(SIGPIPE, SIG_IGN);

  const Pipe in;
  const Pipe out;
  const Pipe err;
  const pid_t parent = getpid();
  pid_ = fork();
  if (pid_ < 0) throw std::runtime_error("cannot fork");
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    std::signal(SIGPIPE, SIG_DFL);
    dup2(in.read_end, STDIN_FILENO);
    dup2(out.write_end, STDOUT_FILENO);
    dup2(err.write_end, STDERR_FILENO);
    if (getppid() == parent) execve(argv[0], argv.data(), envp.data());
    _exit(127);
  }
  for (const int theirs : {in.read_end, out.write_end, err.write_end}) close(theirs);
  input_ = in.write_end;
  collector_ = std::thread(&Process::Collect, this, std::array{out.read_end, err.read_end});
}

Process::~Process() {
  if (input_ >= 0) close(input_);
  Signal(SIGKILL);
  if (pid_ > 0) waitpid(pid_, nullptr, 0);
  collector_.join();
}

// Reading all the time keeps the child from blocking on a full pipe.
void Process::Collect(std::array<int, 2> pipes) {
  std::array<pollfd, 2> open = {{{pipes[0], POLLIN}, {pipes[1], POLLIN}}};
  std::array<char, 65536> buffer{};
  while (open[0].fd >= 0 || open[1].fd >= 0) {
    if (poll(open.data(), open.size(), -1) < 0) continue;
    for (size_t i = 0; i < open.size(); ++i) {
      if (open[i].revents == 0) continue;
      const ssize_t count = read(open[i].fd, buffer.data(), buffer.size());
      if (count <= 0) close(std::exchange(open[i].fd, -1));
      const std::lock_guard lock(mutex_);
      if (count > 0) text_[i].append(buffer.data(), count);
      ended_ = open[0].fd < 0 && open[1].fd < 0;
      changed_.notify_all();
    }
  }
}

void Process::Write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = write(input_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return;
    if (count > 0) bytes.remove_prefix(count);
  }
}

std::string Process::ReadLine(Output output) {
  const size_t start = consumed_[output];
  size_t end = std::string::npos;
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, kChildPatience, [&] {
    end = text_[output].find('\n', start);
    return end != std::string::npos || ended_;
  });
  if (end == std::string::npos) {
    throw std::runtime_error("the process wrote no further line; its stderr: " + text_[kErr]);
  }
  consumed_[output] = end + 1;
  return text_[output].substr(start, end - start);
}

std::string Process::Written(Output output) const {
  const std::lock_guard lock(mutex_);
  return text_[output];
}

void Process::Signal(int signal) const {
  if (pid_ > 0) kill(pid_, signal);
}

ProcessResult Process::Finish() {
  if (pid_ < 0) throw std::runtime_error("the process has already been waited for");
  close(std::exchange(input_, -1));
  std::unique_lock lock(mutex_);
  if (!changed_.wait_for(lock, kChildPatience, [&] { return ended_; })) {
    throw std::runtime_error("the process did not end; its stderr: " + text_[kErr]);
  }
  int status = 0;
  waitpid(std::exchange(pid_, -1), &status, 0);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), text_[kOut],
          text_[kErr]};
}

ProcessResult RunProcess(std::vector<std::string> arguments, std::string_view input) {
  Process process(std::move(arguments));
  process.Write(input);
  return process.Finish();
}

}  // namespace gruve
