#include "gruve/io/zip.h"

#include <cstring>

#include "gruve/testing/checks.h"

namespace gruve {
namespace {

std::string ZipOf(const std::vector<ZipEntry>& entries) { return Must(ToZip(entries)); }

// An archive of one entry, with a field of its directory record overwritten.
template <typename T>
std::string PatchedZip(size_t field, T value) {
  std::string bytes = ZipOf({{"a", "content"}});
  std::memcpy(&bytes[bytes.find("PK\1\2") + field], &value, sizeof(value));
  return bytes;
}

absl::Status ReadEntryA(const std::string& bytes) {
  GRUVE_ASSIGN_OR_RETURN(ZipReader reader, ZipReader::Open(bytes));
  return reader.Read("a").status();
}

TEST(Zip, RoundTripsEntriesAndLeavesOutFolders) {
  const std::string bytes = ZipOf({{"z/größe", "one"}, {"z/", ""}, {"a", ""}});
  ZipReader reader = Must(ZipReader::Open(bytes));
  EXPECT_EQ(reader.names(), (std::vector<std::string>{"z/größe", "a"}));
  EXPECT_EQ(Must(reader.Read("z/größe")), "one");
  EXPECT_EQ(Must(reader.Read("a")), "");
  EXPECT_TRUE(reader.Has("a"));
  EXPECT_FALSE(reader.Has("b"));
  EXPECT_ERROR(reader.Read("b"), kInvalidArgument, "entry \"b\": it is not in the archive");
}

TEST(Zip, RefusesANameThatAppearsTwice) {
  std::string bytes = ZipOf({{"name1", ""}, {"name2", ""}});
  bytes.replace(bytes.rfind("name2"), 5, "name1");
  EXPECT_ERROR(ZipReader::Open(bytes), kInvalidArgument, "two entries called \"name1\"");
  EXPECT_ERROR(ToZip(std::vector<ZipEntry>(2, {"a", ""})), kInvalidArgument, "twice");
}

TEST(Zip, RefusesABombBeforeInflatingIt) {
  EXPECT_ERROR(ZipReader::Open(PatchedZip(24, uint32_t{1} << 30)), kResourceExhausted,
               "inflates past");
}

TEST(Zip, RefusesTooManyEntries) {
  std::vector<ZipEntry> entries;
  for (int i = 0; i <= ZipReader::kMaxEntries; ++i) entries.push_back({std::to_string(i), ""});
  EXPECT_ERROR(ZipReader::Open(ZipOf(entries)), kResourceExhausted, "65537 entries");
}

TEST(Zip, ChecksEachEntry) {
  EXPECT_ERROR(ReadEntryA(PatchedZip(16, uint32_t{1})), kInvalidArgument, "CRC");
  EXPECT_ERROR(ReadEntryA(PatchedZip(24, uint32_t{3})), kInvalidArgument, "damaged");
  EXPECT_ERROR(ReadEntryA(PatchedZip(24, uint32_t{30})), kInvalidArgument, "damaged");
  EXPECT_ERROR(ReadEntryA(PatchedZip(8, uint16_t{1})), kUnimplemented, "encrypted");
  EXPECT_ERROR(ReadEntryA(PatchedZip(10, uint16_t{14})), kUnimplemented, "method 14");
}

}  // namespace
}  // namespace gruve
