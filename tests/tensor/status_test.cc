#include "gruve/tensor/status.h"

#include "gruve/testing/checks.h"

namespace gruve {
namespace {

TEST(Quoted, KeepsTextOnOneLine) { EXPECT_EQ(Quoted("a\"b\\\n\x1b[0m"), R"("a\"b\\\x0a\x1b[0m")"); }

TEST(Quoted, KeepsUtf8AndEscapesOtherBytes) {
  EXPECT_EQ(Quoted("größe 音"), "\"größe 音\"");
  EXPECT_EQ(Quoted("\xff\xc3"), R"("\xff\xc3")");
  EXPECT_EQ(Quoted("\xed\xa0\x80"), R"("\xed\xa0\x80")");
}

TEST(Quoted, EscapesC1ControlsLineSeparatorsAndMarksOfDirection) {
  EXPECT_EQ(Quoted("\xc2\x9b-\xe2\x80\xa8-\xe2\x80\x8f-\xd8\x9c"),
            R"("\xc2\x9b-\xe2\x80\xa8-\xe2\x80\x8f-\xd8\x9c")");
  // Persian needs the zero-width non-joiner.
  EXPECT_EQ(Quoted("a\u200cb"), "\"a\u200cb\"");
}

TEST(Quoted, CutsLongText) { EXPECT_LT(Quoted(std::string(100000, 'x')).size(), 300); }

TEST(Within, AddsContextAndKeepsTheCode) {
  EXPECT_ERROR(Within("model", TooLarge("limit ", 3)), kResourceExhausted, "model: limit 3");
  EXPECT_OK(Within("model", absl::OkStatus()));
}

TEST(WithReason, AddsAReasonThatSurvivesWithin) {
  const absl::Status status = WithReason("OVERLOADED", TooLarge("busy"));
  EXPECT_EQ(status.message(), "busy");
  EXPECT_EQ(ReasonOf(status), "OVERLOADED");
  EXPECT_EQ(ReasonOf(Within("outer", Within("inner", status))), "OVERLOADED");
  EXPECT_EQ(ReasonOf(WithReason("OTHER", status)), "OTHER");
}

TEST(WithReason, ChangesNothingWithoutAReasonOrAnError) {
  EXPECT_EQ(ReasonOf(Invalid("bad")), "");
  EXPECT_EQ(WithReason("", Invalid("bad")), Invalid("bad"));
  EXPECT_EQ(ReasonOf(WithReason("", WithReason("KEPT", Invalid("bad")))), "KEPT");
  EXPECT_EQ(WithReason("OVERLOADED", absl::OkStatus()), absl::OkStatus());
}

}  // namespace
}  // namespace gruve
