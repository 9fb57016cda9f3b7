#include "gruve/io/parse.h"

#include <cmath>

#include "gruve/testing/checks.h"

namespace gruve {
namespace {

TEST(ParseFloats, ReadsEachField) {
  EXPECT_EQ(Must(ParseFloats(SplitFields(" 1, -2.5e1 ,+.5,3.,1e-999", ','))),
            (std::vector<double>{1, -25, 0.5, 3, 0}));
  EXPECT_EQ(Must(ParseFloats(SplitFields(" 1 \t -Inf ", ' '))),
            (std::vector<double>{1, -INFINITY}));
  EXPECT_TRUE(std::isnan(ParseFloat("NaN").value_or(0)));
}

TEST(ParseFloats, NamesTheBadValue) {
  EXPECT_ERROR(ParseFloats(Fields{"1", "2x"}), kInvalidArgument, "column 2 is \"2x\"");
  EXPECT_ERROR(ParseFloats(Fields{"1", "", "3"}), kInvalidArgument, "column 2 is empty");
  for (const char* bad : {"1e999", "+-1", "0x10", "1 2", "-", "1e"})
    EXPECT_FALSE(ParseFloat(bad)) << bad;
}

TEST(ParseFloat, TakesEitherDecimalMarkAndOnlyRegularThousands) {
  EXPECT_EQ(ParseFloat("-1.234.567,5", ','), -1234567.5);
  EXPECT_EQ(ParseFloat("1,5e2", ','), 150);
  EXPECT_EQ(ParseFloat("12,345.5"), 12345.5);
  for (const char* bad : {"1,5", "0,123", "1234,567", ",123", "1.5,000", "1,"})
    EXPECT_FALSE(ParseFloat(bad)) << bad;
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
  EXPECT_EQ(SplitFields("1\t\t 2", '\t'), (Fields{"1", "", "2"}));
}

}  // namespace
}  // namespace gruve
