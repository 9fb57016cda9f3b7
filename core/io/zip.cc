#include "gruve/io/zip.h"

#include <zip.h>

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

using ZipSource = std::unique_ptr<zip_source_t, void (*)(zip_source_t*)>;
using ZipHandle = std::unique_ptr<zip_t, void (*)(zip_t*)>;

// 1980-01-01, the earliest date that the format holds.
constexpr uint16_t kZipEpochDate = 1 << 5 | 1;

// The result holds a reference of its own to `source`.
absl::StatusOr<ZipHandle> OpenZipSource(const ZipSource& source, int flags) {
  if (source == nullptr) return TooLarge("out of memory for a zip archive");
  zip_error_t error;
  zip_error_init(&error);
  const absl::Cleanup finisher = [&error] { zip_error_fini(&error); };
  ZipHandle archive(zip_open_from_source(source.get(), flags, &error), zip_discard);
  if (archive == nullptr) {
    return Invalid("the zip archive is truncated or damaged: ", zip_error_strerror(&error));
  }
  zip_source_keep(source.get());
  return archive;
}

ZipSource BufferSource(std::string_view bytes) {
  return {zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr), zip_source_free};
}

absl::StatusOr<std::string> InflateEntry(zip_t* archive, const std::string& name,
                                         uint64_t max_bytes) {
  zip_stat_t facts;
  if (zip_stat(archive, name.c_str(), 0, &facts) != 0) return Invalid("it is not in the archive");
  if (facts.size > max_bytes) {
    return TooLarge("it has ", facts.size, " bytes, above the limit of ", max_bytes);
  }
  if (facts.encryption_method != ZIP_EM_NONE) return Unsupported("it is encrypted");
  if (facts.comp_method != ZIP_CM_STORE && facts.comp_method != ZIP_CM_DEFLATE) {
    return Unsupported("it has compression method ", facts.comp_method,
                       ", expected stored or deflated");
  }
  zip_file_t* file = zip_fopen_index(archive, facts.index, 0);
  if (file == nullptr) return Invalid("it is damaged: ", zip_strerror(archive));
  const absl::Cleanup closer = [file] { zip_fclose(file); };
  // Asking for a byte too many reaches the end, where libzip compares the checksum.
  std::string content(facts.size + 1, '\0');
  for (size_t used = 0; used <= facts.size;) {
    const zip_int64_t count = zip_fread(file, &content[used], content.size() - used);
    if (count < 0) return Invalid("it is damaged: ", zip_file_strerror(file));
    if (count == 0 && used < facts.size) break;
    if (count == 0) {
      content.pop_back();
      return content;
    }
    used += count;
  }
  return Invalid("it is damaged: its size is not the declared ", facts.size, " bytes");
}

absl::Status AddZipEntry(zip_t* archive, const ZipEntry& entry) {
  if (entry.name.size() > UINT16_MAX || entry.name.find('\0') != std::string::npos) {
    return Invalid("a zip archive cannot hold this name");
  }
  ZipSource source = BufferSource(entry.content);
  const zip_int64_t index = zip_file_add(archive, entry.name.c_str(), source.get(), 0);
  if (index >= 0) zip_source_keep(source.get());
  if (index < 0 || zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) != 0 ||
      zip_file_set_dostime(archive, index, 0, kZipEpochDate, 0) != 0) {
    const bool twice = zip_error_code_zip(zip_get_error(archive)) == ZIP_ER_EXISTS;
    return Invalid(twice ? "the name appears twice" : zip_strerror(archive));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ContentOf(zip_source_t* source) {
  zip_stat_t facts;
  if (zip_source_stat(source, &facts) == 0 && zip_source_open(source) == 0) {
    std::string bytes(facts.size, '\0');
    const zip_int64_t count = zip_source_read(source, bytes.data(), bytes.size());
    zip_source_close(source);
    if (count == std::ssize(bytes)) return bytes;
  }
  return absl::InternalError(zip_error_strerror(zip_source_error(source)));
}

}  // namespace

bool IsZip(std::string_view bytes) {
  return bytes.starts_with("PK\x03\x04") || bytes.starts_with("PK\x05\x06");
}

absl::StatusOr<ZipReader> ZipReader::Open(std::string_view bytes) {
  if (!IsZip(bytes)) return Invalid("it is not a zip archive");
  ZipReader reader;
  GRUVE_ASSIGN_OR_RETURN(reader.archive_, OpenZipSource(BufferSource(bytes), ZIP_RDONLY));
  zip_t* archive = reader.archive_.get();
  const int64_t count = zip_get_num_entries(archive, 0);
  if (count > kMaxEntries) {
    return TooLarge("the zip archive has ", count, " entries, above the limit of ", kMaxEntries);
  }
  const int64_t limit = std::clamp(std::ssize(bytes) * kMaxInflation, kMinInflatedLimit, kMaxBytes);
  uint64_t room = limit;
  for (int64_t index = 0; index < count; ++index) {
    zip_stat_t facts;
    if (zip_stat_index(archive, index, 0, &facts) != 0) {
      return Invalid("the zip archive is damaged: ", zip_strerror(archive));
    }
    if (facts.size > room) {
      return TooLarge("the zip archive of ", bytes.size(), " bytes inflates past its limit of ",
                      limit, " bytes, at entry ", Quoted(facts.name));
    }
    room -= facts.size;
    if (zip_name_locate(archive, facts.name, 0) != index) {
      return Invalid("the zip archive has two entries called ", Quoted(facts.name));
    }
    if (!std::string_view(facts.name).ends_with('/')) reader.names_.emplace_back(facts.name);
  }
  return reader;
}

bool ZipReader::Has(std::string_view name) const {
  return zip_name_locate(archive_.get(), std::string(name).c_str(), 0) >= 0;
}

absl::StatusOr<std::string> ZipReader::Read(std::string_view name, int64_t max_bytes) {
  absl::StatusOr<std::string> content = InflateEntry(archive_.get(), std::string(name), max_bytes);
  if (!content.ok()) return Within("entry " + Quoted(name), content.status());
  return content;
}

absl::StatusOr<std::string> ToZip(std::span<const ZipEntry> entries) {
  // libzip writes nothing for an empty archive, which is a bare end record.
  if (entries.empty()) return "PK\x05\x06" + std::string(18, '\0');
  const ZipSource target = BufferSource({});
  GRUVE_ASSIGN_OR_RETURN(ZipHandle archive, OpenZipSource(target, ZIP_TRUNCATE));
  for (const ZipEntry& entry : entries) {
    GRUVE_RETURN_IF_ERROR(Within("entry " + Quoted(entry.name), AddZipEntry(archive.get(), entry)));
  }
  // zip_close frees the archive only if it succeeds.
  zip_t* closing = archive.release();
  if (zip_close(closing) != 0) {
    archive.reset(closing);
    return absl::InternalError(zip_strerror(closing));
  }
  return ContentOf(target.get());
}

}  // namespace gruve
