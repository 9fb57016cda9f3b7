#include "gruve/io/npy.h"

#include "absl/strings/escaping.h"
#include "gruve/io/zip.h"
#include "gruve/tensor/make.h"
#include "layouts.h"

namespace gruve {
namespace {

// numpy.savez_compressed(file, x=numpy.float32([1.5, -2])), with zip64 records forced on.
std::string CompressedNpz() {
  std::string bytes;
  EXPECT_TRUE(absl::Base64Unescape(
      "UEsDBC0AAAAIAAAAIQDWQ0sF//////////8FABQAeC5ucHkBABAAiAAAAAAAAABLAAAAAAAAAJvsF+obEMnIUMZQrZ6S"
      "WpxcpG6loG6TZqKuo6Cell9UUpSYF59flJIKEndLzClOBYoXZyQWpAL5GkY6mjoKtQoUAC4GhgP2DEACAFBLAQItAy0A"
      "AAAIAAAAIQDWQ0sF//////////8FABQAAAAAAAAAAACAAQAAAAB4Lm5weQEAEACIAAAAAAAAAEsAAAAAAAAAUEsGBiwA"
      "AAAAAAAALQAtAAAAAAAAAAAAAQAAAAAAAAABAAAAAAAAAEcAAAAAAAAAggAAAAAAAABQSwYHAAAAAMkAAAAAAAAAAQAA"
      "AFBLBQYAAAAAAQABAEcAAACCAAAAAAA=",
      &bytes));
  return bytes;
}

absl::Status ReadZipAsNpz(const std::vector<ZipEntry>& entries) {
  return FromNpz(Must(ToZip(entries))).status();
}

TEST(FromNpz, ReadsACompressedZip64FileFromNumPy) {
  const NamedTensors tensors = Must(FromNpz(CompressedNpz()));
  ASSERT_EQ(tensors.size(), 1);
  EXPECT_EQ(tensors[0].name, "x");
  EXPECT_TRUE(IsClose(tensors[0].tensor, Must(Create({2}, {1.5, -2})), 0));
}

TEST(FromNpz, NeverMisreadsADamagedFile) {
  const std::string whole = CompressedNpz();
  for (size_t at = 0; at < whole.size(); ++at) {
    EXPECT_FALSE(FromNpz(whole.substr(0, at)).ok()) << at;
    std::string bytes = whole;
    bytes[at] ^= 0x10;
    if (const absl::StatusOr<NamedTensors> tensors = FromNpz(bytes); tensors.ok()) {
      EXPECT_EQ(ValuesOf<float>(tensors->at(0).tensor), (std::vector<float>{1.5, -2})) << at;
    }
  }
}

TEST(FromNpz, NamesWhatIsNotAnArray) {
  const std::string array = Must(ToNpy(Must(Zeros({1}))));
  EXPECT_ERROR(ReadZipAsNpz({{"a.npy", array}, {"a", array}}), kInvalidArgument,
               "two arrays called \"a\"");
  EXPECT_ERROR(ReadZipAsNpz({{"a.csv", "1"}}), kInvalidArgument, "\"a.csv\": it is not an .npy");
  EXPECT_ERROR(ReadZipAsNpz({{"_rels/.rels", ""}, {"xl/workbook.xml", ""}}), kUnimplemented,
               "save the sheet as CSV");
  EXPECT_ERROR(ReadZipAsNpz({{"model/data.pkl", ""}}), kUnimplemented, "PyTorch pickle");
}

TEST(ToNpz, KeepsAnyNameAndTheOrder) {
  const NamedTensors tensors = {{"/gru/out:0", Must(Random({2, 3}, 1))},
                                {"a.npy", Must(CreateInts({}, {7}))},
                                {"音/", Must(Zeros({0}))}};
  const NamedTensors back = Must(FromNpz(Must(ToNpz(tensors))));
  ASSERT_EQ(back.size(), tensors.size());
  for (size_t i = 0; i < back.size(); ++i) {
    EXPECT_EQ(back[i].name, tensors[i].name);
    EXPECT_TRUE(IsClose(back[i].tensor, tensors[i].tensor, 0));
  }
}

TEST(ToNpz, WritesNoTensorsAndUnnamedOnes) {
  EXPECT_TRUE(Must(FromNpz(Must(ToNpz({})))).empty());
  EXPECT_EQ(Must(FromNpz(Must(ToNpz(NamedTensors(2, {"", Must(Zeros({}))})))))[1].name, "arr_1");
}

}  // namespace
}  // namespace gruve
