#include "gruve/testing/redis_process.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <stdexcept>
#include <utility>

namespace gruve {

int FreePort() {
  const int probe = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof(address);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  const bool found = bind(probe, generic, size) == 0 && getsockname(probe, generic, &size) == 0;
  close(probe);
  if (!found) throw std::runtime_error("there is no free port");
  return ntohs(address.sin_port);
}

RedisProcess::RedisProcess(std::vector<std::string> flags)
    : flags_(std::move(flags)), port_(FreePort()) {
  Start();
}

void RedisProcess::Start() {
  Kill();
  std::vector<std::string> arguments = {"/usr/bin/env", "redis-server"};
  for (const auto& [flag, value] : {std::pair<const char*, std::string>{"--bind", "127.0.0.1"},
                                    {"--port", std::to_string(port_)},
                                    {"--dir", folder_.path()},
                                    {"--save", ""},
                                    {"--appendonly", "yes"},
                                    {"--appendfsync", "always"}}) {
    arguments.insert(arguments.end(), {flag, value});
  }
  arguments.insert(arguments.end(), flags_.begin(), flags_.end());
  process_ = std::make_unique<Process>(std::move(arguments));
  while (process_->ReadLine().find("Ready to accept connections") == std::string::npos) {
  }
}

std::string RedisProcess::Command(const std::vector<std::string>& words) const {
  std::vector<std::string> arguments = {"/usr/bin/env", "redis-cli", "-h",
                                        "127.0.0.1",    "-p",        std::to_string(port_)};
  arguments.insert(arguments.end(), words.begin(), words.end());
  std::string printed = RunProcess(std::move(arguments)).out;
  if (printed.ends_with('\n')) printed.pop_back();
  return printed;
}

}  // namespace gruve
