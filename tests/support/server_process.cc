#include "gruve/testing/server_process.h"

#include <sys/wait.h>

#include <algorithm>
#include <csignal>

namespace gruve {
namespace {

std::vector<std::string> ServerArguments(const std::filesystem::path& models,
                                         const std::vector<std::string>& flags) {
  std::vector<std::string> arguments = {ProgramPath("gruve-server"), "--models", models};
  if (std::ranges::count(flags, "--listen") == 0) {
    arguments.insert(arguments.end(), {"--listen", "127.0.0.1:0"});
  }
  arguments.insert(arguments.end(), flags.begin(), flags.end());
  return arguments;
}

// Empty if `log` lacks `words`.
std::string AddressAfter(std::string_view words, const std::string& log) {
  const size_t found = log.find(words);
  if (found == std::string::npos) return "";
  const size_t start = found + words.size();
  return log.substr(start, log.find_first_of(" \"\n", start) - start);
}

}  // namespace

ServerProcess::ServerProcess(const std::filesystem::path& models,
                             const std::vector<std::string>& flags,
                             const std::vector<std::string>& environment)
    : process_(ServerArguments(models, flags), environment) {
  constexpr std::string_view kReady = "listening on ";
  address_ = AddressAfter(kReady, WaitForLog(kReady));
  http_address_ = AddressAfter("http on ", log());
}

std::string ServerProcess::WaitForLog(std::string_view text) {
  while (true) {
    std::string line = process_.ReadLine(Process::kErr);
    if (line.find(text) != std::string::npos) return line;
  }
}

ProcessResult ServerProcess::Stop() {
  process_.Signal(SIGTERM);
  return process_.Finish();
}

ProcessResult ServerProcess::Kill() {
  process_.Signal(SIGKILL);
  return process_.Finish();
}

void ServerProcess::Pause() {
  process_.Signal(SIGSTOP);
  siginfo_t ignored;
  waitid(P_PID, process_.pid(), &ignored, WSTOPPED | WEXITED | WNOWAIT);
}

void ServerProcess::Resume() { process_.Signal(SIGCONT); }

}  // namespace gruve
