// The child of child_process_test.cc. A request's first part says what it does.

#include <sys/mman.h>

#include <csignal>

#include "gruve/import/keras/child_process.h"
#include "gruve/tensor/status.h"

namespace gruve::keras {
namespace {

ChildAnswer Answer(const std::vector<std::string>& request) {
  const volatile bool spins = request[0] == "spin";
  while (spins) {
  }
  if (request[0] == "crash") std::raise(SIGKILL);
  if (request[0] != "reserve") return request;
  const void* place = mmap(nullptr, 128 << 20, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return Unsupported(place == MAP_FAILED ? "refused" : "granted");
}

ChildLimits Limits(int64_t /*request_bytes*/) {
  return {.cpu_seconds = 1, .memory_bytes = 64 << 20};
}

}  // namespace
}  // namespace gruve::keras

int main() { gruve::keras::AnswerParent(gruve::keras::Answer, gruve::keras::Limits); }
