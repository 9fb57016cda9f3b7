#include "gruve/import/keras/child_process.h"

#include "gruve/testing/checks.h"

namespace gruve::keras {
namespace {

ChildAnswer AnswerTo(const std::vector<std::string_view>& request) {
  return AskChild("test-child", request, Invalid("it died"));
}

TEST(ChildProcess, HandsBackItsAnswer) {
  const std::vector<std::string> parts = {"", std::string(1 << 20, '\0'), "end"};
  EXPECT_EQ(Must(AnswerTo({parts.begin(), parts.end()})), parts);
}

TEST(ChildProcess, GetsNoMoreMemoryThanItsLimit) {
  EXPECT_ERROR(AnswerTo({"reserve"}), kUnimplemented, "refused");
}

TEST(ChildProcess, OutlivesACrashAndAnEndlessLoop) {
  EXPECT_ERROR(AnswerTo({"crash"}), kInvalidArgument, "it died");
  EXPECT_ERROR(AnswerTo({"spin"}), kInvalidArgument, "it died");
}

TEST(ChildProcess, NamesAProgramThatIsMissing) {
  EXPECT_ERROR(AskChild("no-such-child", {}, Invalid("it died")), kFailedPrecondition,
               "needs the program no-such-child");
}

}  // namespace
}  // namespace gruve::keras
