#include "gruve/io/csv_fields.h"

#include <cmath>

#include "gruve/testing/checks.h"

namespace gruve {
namespace {

TEST(ParseFloat, ReadsANumberWithEitherDecimalMark) {
  const std::pair<const char*, double> numbers[] = {
      {"1", 1},      {"-2.5e1", -25},     {"+.5", 0.5},  {"3.", 3},
      {"1e-999", 0}, {"-Inf", -INFINITY}, {"1,5e2", 150}};
  for (const auto& [text, value] : numbers) EXPECT_EQ(ParseFloat(text), value) << text;
  EXPECT_TRUE(std::isnan(ParseFloat("NaN").value_or(0)));
}

TEST(ParseFloat, RefusesOtherTextAndThousandsMarks) {
  for (const char* bad : {"", "2x", "1e999", "+-1", "0x10", "1 2", "-", "1e", "1,", "1.5,000",
                          "12,345.5", "1.234.567"}) {
    EXPECT_FALSE(ParseFloat(bad)) << bad;
  }
}

TEST(ParseInt, IsExactAndStrict) {
  EXPECT_EQ(ParseInt("9223372036854775807"), INT64_MAX);
  EXPECT_EQ(ParseInt("+2"), 2);
  EXPECT_EQ(ParseInt("-03"), -3);
  EXPECT_FALSE(ParseInt("2.0"));
  EXPECT_FALSE(ParseInt("9223372036854775808"));
}

TEST(SplitFields, KeepsSeparatorsInsideQuotes) {
  EXPECT_EQ(SplitFields(R"("a,""b" , 5" disk,"",)", ','), (Fields{R"(a,""b)", "5\" disk", "", ""}));
  EXPECT_EQ(SplitFields(" 1 \t -2 ", ' '), (Fields{"1", "-2"}));
  EXPECT_EQ(SplitFields("1\t\t 2", '\t'), (Fields{"1", "", "2"}));
}

}  // namespace
}  // namespace gruve
