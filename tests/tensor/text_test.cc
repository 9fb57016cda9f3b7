#include "gruve/io/text.h"

#include <vector>

#include "gruve/testing/checks.h"

namespace gruve {
namespace {

using namespace std::string_view_literals;

absl::StatusOr<std::vector<std::string>> LinesOf(std::string_view bytes, size_t piece) {
  std::vector<std::string> lines;
  const auto keep = [&](std::string_view line, int64_t number) {
    lines.push_back(absl::StrCat(number, ":", Piece(line)));
    return absl::OkStatus();
  };
  TextLines cutter;
  for (size_t at = 0; at < bytes.size(); at += piece) {
    GRUVE_RETURN_IF_ERROR(cutter.Feed(bytes.substr(at, piece), keep));
  }
  GRUVE_RETURN_IF_ERROR(cutter.Finish(keep));
  return lines;
}

TEST(TextLines, EndsLinesInEveryStyleHoweverBytesArrive) {
  for (const size_t piece : {1, 2, 3, 100}) {
    EXPECT_EQ(Must(LinesOf("a\r\nb\rc\n\nd", piece)),
              (std::vector<std::string>{"1:a", "2:b", "3:c", "4:", "5:d"}));
    EXPECT_EQ(Must(LinesOf("7", piece)), std::vector<std::string>{"1:7"});
  }
}

TEST(TextLines, DropsByteOrderMarksAndRefusesUtf16) {
  for (const size_t piece : {1, 3, 100}) {
    EXPECT_EQ(Must(LinesOf("\ufeffé\n\ufeff\xb0", piece)),
              (std::vector<std::string>{"1:é", "2:\xb0"}));
    for (const std::string_view text : {"\xff\xfe\n\0"sv, "\xfe\xff\0x"sv, "x\0y\0"sv}) {
      EXPECT_ERROR(LinesOf(text, piece), kInvalidArgument, "save it as UTF-8");
    }
  }
}

TEST(TextLines, RefusesBinaryDataAndAnEndlessLine) {
  EXPECT_ERROR(LinesOf("ab\nc\0"sv, 9), kInvalidArgument, "line 2: the text is");
  EXPECT_ERROR(LinesOf(std::string(TextLines::kMaxLineBytes + 1, '1'), 1 << 16), kResourceExhausted,
               "line 1 is longer");
}

}  // namespace
}  // namespace gruve
