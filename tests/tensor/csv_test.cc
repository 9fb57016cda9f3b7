#include "gruve/io/csv.h"

#include <cfloat>
#include <cmath>

#include "gmock/gmock.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/make.h"
#include "layouts.h"

namespace gruve {
namespace {

// The table as "type [rows,columns] values", or the error.
std::string ShownTable(const absl::StatusOr<Tensor>& table) {
  if (!table.ok()) return std::string(table.status().message());
  std::string text = table->Describe();
  for (const double value : ValuesOf<double>(Must(CopyOf(*table, DataType::kFloat64)))) {
    absl::StrAppend(&text, " ", value);
  }
  return text;
}

absl::StatusOr<Tensor> ReadByteByByte(std::string_view text, int64_t columns) {
  CsvReader reader(columns);
  for (const char& byte : text) GRUVE_RETURN_IF_ERROR(reader.Feed({&byte, 1}));
  GRUVE_RETURN_IF_ERROR(reader.Finish());
  return reader.TakeRows();
}

void ExpectTable(std::string_view text, int64_t columns, const std::string& expected) {
  EXPECT_EQ(ShownTable(FromCsv(text, columns)), expected) << Quoted(text);
  EXPECT_EQ(ShownTable(ReadByteByByte(text, columns)), expected) << Quoted(text);
}

void ExpectRefusal(std::string_view text, int64_t columns, std::string_view part) {
  EXPECT_ERROR(FromCsv(text, columns), kInvalidArgument, part) << Quoted(text);
}

TEST(FromCsv, ReadsTablesAsPeopleSaveThem) {
  for (const char* text : {
           "1.5,-2,3\n4,5.25,6",
           "x,y,z\r\n1.5,-2,3\r\n4,5.25,6\r\n",
           "\ufeff1.5,-2,3\r4,5.25,6\r",
           "Walk 7,,\nRate,100\n,,\nx 1,x 2,x 3\n,,\n1.5,-2,3\n\n4,5.25,6\n,,\n",
           "Saved 2024-01-02 10:30\n1.5,-2,3\n4,5.25,6\n",
           "# 1,2,3\n1.5,-2,3\n  # pause\n4,5.25,6\n",
           "x,y,z,\n1.5,-2,3,\n4,5.25,6,,\n",
           "x\ty\tz\n1.5\t-2\t3\t\n4\t5.25\t6\n",
           "1,5\t-2\t3\n4\t5,25\t6\n",
           "  1.500e+00  -2.0e+00 3\n 4 \t5.25   6 \n",
           "1,5 -2 3\n4 5,25 6\n",
           "1.5, -2,\t3\n4 , 5.25 ,\u00a06\n",
           "1.5|-2|3\n4|5.25|6\n",
           "\"a, b\",\"speed\n(m/s)\",\"5\"\"\"\n1.5,-2,3\n4,5.25,6\n",
           "\"1.5\",\"-2\",\"3\"\n4,\"5.25\",6\n\"\",\"\",\"\"\n",
           "\"1,5\",-2,3\n4,\"5,25\",6\n",
           "sep=;\nx;y;z\n1,5;-2;3\n4;5,25;6\n",
           "\xb0;y;z\n1.5;-2;3\n4;5.25;6\n",
           "1.5,\u22122,3\n4,5.25,6\n",
           ",x,y,z\n,1.5,-2,3\n,4,5.25,6\n",
           ",x,y,z\n0,1.5,-2,3\n1,4,5.25,6\n",
           ",x,y,z\n2024-01-02 10:30:00,1.5,-2,3\n2024-01-02 10:31:00,4,5.25,6\n",
           "\"\";\"x\";\"y\";\"z\"\n\"a\";1,5;-2;3\n\"b\";4;5,25;6\n",
       }) {
    for (const int64_t columns : {0, 3})
      ExpectTable(text, columns, "float64 [2,3] 1.5 -2 3 4 5.25 6");
  }
}

TEST(FromCsv, IsInt64OnlyIfEveryValueIsWrittenAsAnInteger) {
  EXPECT_EQ(Must(FromCsv("9007199254740993\n-1")).data<int64_t>()[0], 9007199254740993);
  ExpectTable("1,2\n3,4.0", 0, "float64 [2,2] 1 2 3 4");
  ExpectTable("nan,1\n-inf,99999999999999999999", 0, "float64 [2,2] nan 1 -inf 1e+20");
}

TEST(FromCsv, ReadsOneColumn) {
  ExpectTable("0.0\n0.5\n", 1, "float64 [2,1] 0 0.5");
  ExpectRefusal("0\n0.5\n", 1, "may be column numbers or data");
  ExpectTable("Report\n\"\"\nch01\n1.234\n", 1, "float64 [1,1] 1.234");
  ExpectTable("level\n1\n0,5\n", 1, "float64 [2,1] 1 0.5");
  ExpectTable("sep=;\n0,5\n", 0, "float64 [1,1] 0.5");
  ExpectTable(",level\n0,5\n1,6\n", 1, "int64 [2,1] 5 6");
  ExpectTable("Title\n3,5\n", 2, "int64 [1,2] 3 5");
  ExpectRefusal("3,5\n", 1, "sep=;");
  ExpectRefusal("level\n3,5\n", 0, "sep=;");
}

TEST(FromCsv, NeverTakesADamagedFirstRowForAHeader) {
  for (const std::string row :
       {"1,2x,3", "l,2,3", "1,,3", ",2,3", "1,2,", "a,b,3", "NA,NA,NA", "#N/A,2,3", "####,2,3",
        "1.02.0,3.0", "1 2,3", "1,2", ",0,1", "\"1,2,3", "true,false,true"}) {
    for (const int64_t columns : {0, 3}) {
      EXPECT_FALSE(FromCsv(row + "\n4,5,6\n", columns).ok()) << row;
      EXPECT_FALSE(FromCsv("x,y,z\n" + row + "\n4,5,6\n", columns).ok()) << row;
    }
  }
  for (const std::string cell :
       {"1.2.3", "O.5", "5x", "about 0.5", "n/a", "\"\"", "?", "#DIV/0!"}) {
    ExpectRefusal(cell + "\n4\n", 1, "line 1");
    ExpectRefusal("level\n" + cell + "\n4\n", 1, "line 2");
    ExpectRefusal("4\n" + cell + "\n4\n", 1, "line 2");
  }
}

TEST(FromCsv, NamesTheLineAndTheValue) {
  ExpectRefusal("x,y\n\n1,2\n3,4o\n", 0, "line 4: column 2 is \"4o\", expected a number");
  ExpectRefusal(
      "1,b\n3,4\n", 0,
      "line 1: \"1,b\" is neither a header nor a row of numbers; if the line is not data");
  ExpectRefusal("1\t\t3\n", 0, "line 1: column 2 is empty");
  ExpectRefusal("1,2\n3\n", 0, "line 2: the row has 1 value, expected 2");
  ExpectRefusal("1,2\nTotal,3\n", 0, "line 2: column 1 is \"Total\"");
  ExpectRefusal("t,x\n0,1.5\n", 1, "remove any index");
  ExpectRefusal(",x,y\n0,1,2\n", 3, "2 values, expected 3 after the unnamed column");
  ExpectRefusal("x,y\ncat,1\n", 0, "line 2 is \"cat,1\"");
  ExpectRefusal("\"x,y\n1,2\n", 0, "line 1: a double quote is never closed");
  ExpectRefusal("\n", 0, "empty");
}

TEST(FromCsv, AsksWhetherColumnNumbersAreData) {
  for (const char* text : {"0,1,2\n", "0,1,2\n3,4,5\n", "0,1,2\n1.5,-2.0,3.0\n"}) {
    ExpectRefusal(text, 0, "may be column numbers or data");
  }
  ExpectRefusal(",0,1,2\n0,1.5,-2.0,3.0\n", 3, "line 1: the row has 4 values, expected 3");
  ExpectRefusal(",0,1,2\n0,1.5,-2.0,3.0\n", 0, "line 1: column 1 is empty");
  ExpectTable("0,1\n1,0\n", 0, "int64 [2,2] 0 1 1 0");
  ExpectTable("x,y,z\n0,1,2\n0.5,0.5,0.5\n", 0, "float64 [2,3] 0 1 2 0.5 0.5 0.5");
  ExpectTable("+0,1,2\n7,7,7\n", 0, "int64 [2,3] 0 1 2 7 7 7");
  ExpectRefusal("0,1,2\n7,7,7\n", 0, "line 1: \"0,1,2\" may be column numbers or data");
  ExpectRefusal("0,1\n0.5,0.5\n", 0, "may be column numbers or data");
}

TEST(FromCsv, TellsDecimalMarksFromThousandsOrAsks) {
  ExpectTable("0,25 1,5\n", 0, "float64 [1,2] 0.25 1.5");
  ExpectTable("1,234;2\n", 0, "float64 [1,2] 1.234 2");
  ExpectRefusal("1.234,5;2.345,6\n7;8\n", 0,
                "line 1: column 1 is \"1.234,5\", expected a number without thousands marks");
  ExpectTable("1,234\t2\n0,5\t3\n", 0, "float64 [2,2] 1.234 2 0.5 3");
  ExpectRefusal("\"1,234\",2\n0.5,3\n", 0, "line 1: the mark in \"1,234\"");
  ExpectRefusal("1,234\t2\n5\t3\n", 0, "line 1: the mark in \"1,234\"");
  ExpectRefusal("1.234;2\n5;3\n", 0, "line 1: the mark in \"1.234\"");
  ExpectRefusal("0,5;2\n1.234;3\n", 0, "\"1.234\", expected a number with a decimal comma");
  ExpectRefusal("0,5;2\n1.5;3\n", 0, "expected a number with a decimal comma");
}

// As ShownTable, with the times after it.
std::string ShownWith(const CsvOptions& options, std::string_view text) {
  CsvReader reader(options);
  std::string shown = ShownTable(reader.ReadAll(text));
  for (const std::string& time : reader.TakeTimes()) absl::StrAppend(&shown, " @", time);
  return shown;
}

TEST(CsvReader, MatchesColumnsByName) {
  for (const char* text : {
           "a,b\n1.5,2\n3,4\n",
           "1.5,2\n3,4\n",
           "Readings of a and b\nRate,100\n B ,A\n2,1.5\n4,3\n",
           "b;note;a\n2;one, two;1,5\n4;;3\n",
           "tag,note,b,a\n#1,\"x,\n\"\"y\"\"\",2,1.5\n# pause\n#2,a,4,3\n",
           "x,y,b,a\na,b,2,1.5\nb,a,4,3\n",
           ",b,a\n0,2,1.5\n1,4,3\n",
           "# b a\n2 1.5\n# b a\n4 3\n",
           "b\ta\t\xb0\n-\tkg\tK\n2\t1.5\t\n4\t3\t7\n",
       }) {
    EXPECT_EQ(ShownWith({.names = {"a", "b"}}, text), "float64 [2,2] 1.5 2 3 4") << text;
  }
  EXPECT_THAT(ShownWith({.names = {"a"}}, "a\n-\n1\n"), testing::HasSubstr("line 2"));
  EXPECT_EQ(ShownWith({.names = {"a"}}, "a\n0,5\n"), "float64 [1,1] 0.5");
}

TEST(CsvReader, RefusesAHeaderThatDoesNotFitTheNames) {
  const std::pair<const char*, const char*> failures[] = {
      {"a,c\n1,2\n", R"(line 1: the header has no column "b", only "a", "c")"},
      {"x,y\n1,2\n", R"(no column "a", "b")"},
      {"day,tag,a\nMon,x,2\n", R"(no column "b")"},
      {"# b,c\n1,2\n", R"(no column "a")"},
      {"# a,b\n1,2\n# b,a\n3,4\n", "line 3: this second header orders the columns"},
      {"# x,y\n1,2\n", R"(no column "a", "b")"},
      {"# b, a\n2 1.5\n", "line 2: the row has 1 value, expected 2 as in the header"},
      {"y;x\n1,2\n", R"(line 1: "y;x" does not name the model's features)"},
      {"a,b,A\n1,2,3\n", R"(columns 1 and 3 are both named "a")"},
      {"n,b,a\nx,1,2\nx,y,1,2\n", "line 3: the row has 4 values, expected 3 as in the header"},
      {"time,b,a\n9:30,1,2\nTotal,1,2\n", R"(line 3: "Total" marks a summary)"},
      {"n,b,a\nx,,2\n", "line 2: column 2 is empty"},
      {"n,b,a\nx,1x,2x\n", "line 2: column 3 is \"2x\""},
  };
  for (const auto& [text, cause] : failures) {
    EXPECT_THAT(ShownWith({.names = {"a", "b"}}, text), testing::HasSubstr(cause));
  }
}

TEST(CsvReader, GivesTimesAsTextThatStaysText) {
  EXPECT_EQ(ShownWith({.names = {"a"}}, "Datum;Zeit;n;a\n01.03.2026;10:00;x;1\n"),
            "int64 [1,1] 1 @01.03.2026,10:00,");
  EXPECT_EQ(ShownWith({.names = {"a"}}, "time,a\n-0.5,1\n=1+1,2\n\"x,\"\"y\",3\n\x1b,4\n"),
            R"(int64 [4,1] 1 2 3 4 @-0.5, @'=1+1, @"x,""y", @\x1b,)");
}

TEST(CsvReader, StopsAtAMissingFrameOrSkipsOrRepeats) {
  for (const char* text : {"a,b\n1,2\n,\n3,4\n", "a\tb\n1\t2\n\t\n3\t4\n",
                           "a,b\n1,2\n\"\",\"\"\n3,4\n", ",a,b\n0,1,2\n1,,\n2,3,4\n"}) {
    EXPECT_THAT(ShownWith({}, text), testing::HasSubstr("line 3: the row has no values"));
    EXPECT_EQ(ShownWith({.missing = MissingFrames::kSkip}, text), "int64 [2,2] 1 2 3 4");
    EXPECT_EQ(ShownWith({.missing = MissingFrames::kRepeat}, text), "int64 [3,2] 1 2 1 2 3 4");
  }
  EXPECT_EQ(ShownWith({.missing = MissingFrames::kRepeat}, "a\n1\n\"\"\n2.5\n\"\"\n"),
            "float64 [4,1] 1 1 2.5 2.5");
  EXPECT_EQ(ShownWith({.names = {"a"}, .missing = MissingFrames::kRepeat}, "t,a\n0,7\n1,\n"),
            "int64 [2,1] 7 7 @0, @1,");
  EXPECT_THAT(ShownWith({.missing = MissingFrames::kRepeat}, "a,b\n,\n1,2\n"),
              testing::HasSubstr("line 2: the first frame is missing"));
}

TEST(CsvReader, GivesEachRowWhenItsLineEnds) {
  CsvReader reader;
  ASSERT_OK(reader.Feed("x,y\r\n0,1"));
  EXPECT_EQ(Must(reader.TakeRows()).size(0), 0);
  ASSERT_OK(reader.Feed("\r"));
  EXPECT_EQ(ShownTable(reader.TakeRows()), "int64 [1,2] 0 1");
  ASSERT_OK(reader.Feed("\n2,3.5\n4"));
  EXPECT_EQ(ShownTable(reader.TakeRows()), "float64 [1,2] 2 3.5");
  ASSERT_OK(reader.Feed(",5"));
  ASSERT_OK(reader.Finish());
  EXPECT_EQ(ShownTable(reader.TakeRows()), "float64 [1,2] 4 5");
}

TEST(CsvReader, HoldsRowsBackWhileTheDecimalMarkIsInDoubt) {
  CsvReader reader;
  ASSERT_OK(reader.Feed("1,234\t2\n5\t6\n"));
  EXPECT_EQ(Must(reader.TakeRows()).size(0), 0);
  ASSERT_OK(reader.Feed("0,5\t3\n"));
  EXPECT_EQ(ShownTable(reader.TakeRows()), "float64 [3,2] 1.234 2 5 6 0.5 3");

  CsvReader refused;
  EXPECT_ERROR(refused.Feed("1,234\t2\n0.5\t3\n"), kInvalidArgument, "line 1: the mark in");
  EXPECT_EQ(Must(refused.TakeRows()).size(0), 0);
}

TEST(CsvReader, KeepsTheRowsBeforeAnError) {
  CsvReader reader;
  EXPECT_ERROR(reader.Feed("1,2\n3,x\n5,6\n"), kInvalidArgument, "line 2");
  EXPECT_ERROR(reader.Feed("7,8\n"), kInvalidArgument, "line 2");
  EXPECT_EQ(ShownTable(reader.TakeRows()), "int64 [1,2] 1 2");
}

TEST(CsvReader, DoesNotWaitForever) {
  for (const char* line : {"text\n", "1,234\t5\n", "\"a\n,\"b"}) {
    CsvReader reader;
    int lines = 0;
    while (lines < 2000 && reader.Feed(line).ok()) ++lines;
    EXPECT_LT(lines, 2000) << line;
  }
}

TEST(CsvReader, ReadsRandomTextAlikeInAnyPieces) {
  const char* const words[] = {"0", "1",  "2", "234",  ",",        ",",     ".",
                               ";", "\t", " ", "\n",   "\n",       "\r",    "\"",
                               "x", "#",  "-", "sep=", "\xef\xbc", "\ufeff"};
  std::mt19937 random(6);
  for (int trial = 0; trial < 5000; ++trial) {
    std::string text;
    for (int64_t i = Below(random, 14); i > 0; --i) text += words[Below(random, std::size(words))];
    const int64_t columns = Below(random, 3);
    const absl::StatusOr<Tensor> pieces = ReadByteByByte(text, columns);
    if (pieces.ok() && pieces->size(0) == 0) continue;
    ASSERT_EQ(ShownTable(FromCsv(text, columns)), ShownTable(pieces)) << Quoted(text);
  }
}

TEST(AppendCsvRow, WritesTheFewestDigits) {
  std::string text;
  ASSERT_OK(AppendCsvRow(Must(Create({2, 3}, {0.1F, -2, 1e-7F, FLT_MAX, -NAN, -INFINITY})), text));
  ASSERT_OK(AppendCsvRow(Must(CreateInts({2}, {INT64_MIN, 7})), text));
  EXPECT_EQ(text, "0.1,-2.0,1e-07,3.4028235e+38,nan,-inf\n-9223372036854775808,7\n");
}

TEST(ToCsv, WritesALineAFrame) {
  for (const Shape& sizes : {Shape{2, 2}, Shape{1, 2, 2}, Shape{2, 1, 2}}) {
    EXPECT_EQ(Must(ToCsv(Must(CreateInts(sizes, {1, 2, 3, 4})))), "1,2\n3,4\n");
  }
  EXPECT_EQ(Must(ToCsv(Must(CreateInts({2}, {1, 2})))), "1\n2\n");
  EXPECT_EQ(Must(ToCsv(Must(CreateInts({}, {1})))), "1\n");
  EXPECT_EQ(Must(ToCsv(Must(Zeros({0, 3})))), "");
}

TEST(ToCsv, RoundTripsEveryBit) {
  std::mt19937 random(7);
  std::vector<float> values = {7.038531e-26F, -0.0F, FLT_TRUE_MIN};
  while (values.size() < 3000) {
    const auto value = std::bit_cast<float>(static_cast<uint32_t>(random()));
    if (!std::isnan(value)) values.push_back(value);
  }
  const Tensor tensor = Must(Create({1000, 3}, values));
  const Tensor back = Must(CopyOf(Must(FromCsv(Must(ToCsv(tensor)))), DataType::kFloat32));
  EXPECT_TRUE(back.bytes() == tensor.bytes());
}

}  // namespace
}  // namespace gruve
