#include "gruve/io/npy.h"

#include "gruve/tensor/copy.h"
#include "gruve/tensor/make.h"
#include "layouts.h"

namespace gruve {
namespace {

std::string NpyFile(const std::string& header, std::string_view data, char version = 1) {
  std::string bytes = "\x93NUMPY";
  bytes += {version, 0, static_cast<char>(header.size()), 0};
  if (version > 1) bytes.append(2, '\0');
  return bytes + header + std::string(data);
}

std::string NpyDict(const char* descr, const char* shape, const char* fortran = "False") {
  return absl::StrCat("{'descr': ", descr, ", 'fortran_order': ", fortran, ", 'shape': ", shape,
                      ", }");
}

TEST(FromNpy, ReadsEachVersionAndByteOrder) {
  for (const char version : {'\1', '\2', '\3'}) {
    EXPECT_EQ(
        ValuesOf<int16_t>(Must(FromNpy(NpyFile(NpyDict("'<i2'", "(2,)"), "\1\2\3\4", version)))),
        (std::vector<int16_t>{0x201, 0x403}));
    EXPECT_EQ(
        ValuesOf<int16_t>(Must(FromNpy(NpyFile(NpyDict("'>i2'", "(2,)"), "\1\2\3\4", version)))),
        (std::vector<int16_t>{0x102, 0x304}));
  }
}

TEST(FromNpy, PacksFortranOrder) {
  const Tensor tensor = Must(FromNpy(NpyFile(NpyDict("'|u1'", "(2, 3)", "True"), "adbecf")));
  EXPECT_EQ(tensor.Describe(), "uint8 [2,3]");
  EXPECT_EQ(tensor.bytes(), "abcdef");
}

TEST(FromNpy, ReadsHeadersFromOtherWriters) {
  const Tensor tensor =
      Must(FromNpy(NpyFile(R"({"shape":(1L,2L),"fortran_order":False,"descr":"b1"})", "\1\7")));
  EXPECT_EQ(tensor.Describe(), "bool [1,2]");
  EXPECT_EQ(tensor.bytes(), "\1\1");
}

TEST(FromNpy, RefusesOtherKindsOfArrayByName) {
  for (const auto& [descr, name] : {std::pair("'|O'", "objects"),
                                    {"'<U3'", "strings"},
                                    {"'<c8'", "complex"},
                                    {"[('a', '<f4')]", "structured"}}) {
    EXPECT_ERROR(FromNpy(NpyFile(NpyDict(descr, "(1,)"), "")), kUnimplemented, name);
  }
  EXPECT_ERROR(FromNpy(NpyFile(NpyDict("'|u1'", "()"), "a", 4)), kUnimplemented, "version is 4.0");
}

TEST(FromNpy, RefusesSizesThatDoNotFitTheData) {
  for (const auto& [shape, part] : {std::pair("(1,)", "has 2 bytes of data, expected 1"),
                                    {"(99999999999,)", "has 2 bytes"},
                                    {"(-2,)", "negative"},
                                    {"(4294967296, 4294967296)", "overflows"},
                                    {"(2 1)", "damaged"},
                                    {"(99999999999999999999,)", "damaged"}}) {
    EXPECT_ERROR(FromNpy(NpyFile(NpyDict("'|u1'", shape), "ab")), kInvalidArgument, part);
  }
}

TEST(FromNpy, RefusesEveryTruncation) {
  const std::string header = NpyDict("'<i2'", "(2,)");
  const std::string bytes = NpyFile(header, "abcd", 2);
  for (size_t size = 0; size < bytes.size(); ++size)
    EXPECT_FALSE(FromNpy(bytes.substr(0, size)).ok());
  for (size_t size = 0; size < header.size(); ++size) {
    EXPECT_ERROR(FromNpy(NpyFile(header.substr(0, size), "abcd")), kInvalidArgument, "damaged");
  }
}

TEST(ToNpy, WritesWhatNumPyDoes) {
  std::string header = NpyDict("'<i2'", "(2,)");
  header.resize(117, ' ');
  EXPECT_EQ(Must(ToNpy(VectorOf<int16_t>(DataType::kInt16, {0x201, 0x403}))),
            NpyFile(header + "\n", "\1\2\3\4"));
}

TEST(ToNpy, RoundTripsEveryTypeAndLayout) {
  const Tensor cube = Must(Random({2, 3, 4}, 1, 0, 100));
  for (size_t i = 0; i < std::size(kElementBytes); ++i) {
    const Tensor typed = Must(CopyOf(cube, DataType(i)));
    for (const Tensor& view :
         {typed.Transposed({2, 0, 1}), typed.Slice(1, 0, 0), typed.At(1).At(1).At(1)}) {
      const DataType type = view.type() == DataType::kBFloat16 ? DataType::kFloat32 : view.type();
      EXPECT_TRUE(IsClose(Must(FromNpy(Must(ToNpy(view)))), Must(CopyOf(view, type)), 0));
    }
  }
}

}  // namespace
}  // namespace gruve
